// The steps of decoding a chunk. The host passes over the messages before the ones it wants, and then builds those.

import { MESSAGE_COLUMN, SUBJECT_COLUMN, Value } from "../format";
import { allocate, check, create } from "../memory";
import { columnAt, readColumns } from "./columns";
import { build } from "./text";
import { beginValues, readValue, zero } from "./values";

let at: usize = 0;
let limit: usize = 0;

/** Returns the address at which the `bytes` of the wanted messages will be. */
export function beginDecoding(start: usize, end: usize, bytes: usize): usize {
  beginValues();
  readColumns(start, end, zero);
  // Building writes a little past its end, which must not reach what is allocated next.
  at = allocate(bytes + 128);
  limit = at + bytes;
  return at;
}

export function passMessage(subject: u32): Value {
  const subjects = columnAt(SUBJECT_COLUMN);
  if (subjects.latest.bits != subject) {
    subjects.latest = create<Value>();
    subjects.latest.form = zero.form;
    subjects.latest.bits = subject;
  }
  return readValue(columnAt(MESSAGE_COLUMN), 0);
}

/** Returns the address at which the message ends. */
export function buildMessage(subject: u32): usize {
  at = build(passMessage(subject), at, limit, 0);
  check(at <= limit);
  return at;
}
