// The steps of decoding a chunk. The host passes over the messages before the ones it wants, and then builds those.

import { MESSAGE_COLUMN, SUBJECT_COLUMN, Value } from "../format";
import { allocate, check, create } from "../memory";
import { columnAt, readColumns } from "./columns";
import { build } from "./text";
import { beginValues, readValue, zero } from "./values";

/** The address of the next message's subject, which is a u32. */
let subjects: usize = 0;
let at: usize = 0;
let limit: usize = 0;

/** Returns the address at which the `bytes` of the wanted messages will be. */
export function beginDecoding(start: usize, end: usize, firstSubject: usize, bytes: usize): usize {
  beginValues();
  readColumns(start, end, zero);
  subjects = firstSubject;
  // Building writes a little past its end, which must not reach what is allocated next.
  at = allocate(bytes + 128);
  limit = at + bytes;
  return at;
}

export function passMessages(count: u32): void {
  for (; count > 0; count--) readMessage();
}

/** Returns the address at which the messages end. */
export function buildMessages(count: u32): usize {
  for (; count > 0; count--) at = build(readMessage(), at, limit, 0);
  check(at <= limit);
  return at;
}

@inline function readMessage(): Value {
  const column = columnAt(SUBJECT_COLUMN);
  const subject = load<u32>(subjects);
  subjects += 4;
  if (column.latest.bits != subject) {
    column.latest = create<Value>();
    column.latest.form = zero.form;
    column.latest.bits = subject;
  }
  return readValue(columnAt(MESSAGE_COLUMN), 0);
}
