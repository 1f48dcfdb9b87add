// Reads the directory of a chunk's columns, and bytes from their streams. Nothing here trusts its input.

import { ALL_FLAGS, CODES, Form, KEYED, MAX_COLUMNS, MESSAGE_COLUMN, STREAMS, Value } from "../format";
import { allocate, check, create, List } from "../memory";
import { tableBits, unzigzag } from "../prediction";

@unmanaged export class Stream {
  at: usize;
  end: usize;

  @inline byte(): u32 {
    check(this.at < this.end);
    return load<u8>(this.at++);
  }

  /** Reads a varint of up to 28 bits. */
  varint(): u32 {
    let value: u32 = 0;
    for (let shift: u32 = 0, byte: u32 = 128; byte >= 128; shift += 7) {
      check(shift < 28);
      byte = this.byte();
      value |= (byte & 127) << shift;
    }
    return value;
  }
}

/** Its streams follow it in memory. */
@unmanaged export class Column {
  flags: u32;
  partner: Column;
  latest: Value;
  /** The values that a code can refer to. It has room for one from each code. */
  remembered: List<Value>;
  forms: List<Form>;
  table: usize;
  tableBits: u32;

  @inline stream(index: u32): Stream {
    return changetype<Stream>(changetype<usize>(this) + offsetof<Column>() + index * offsetof<Stream>());
  }

  /** Reads a varint whose bytes lie in successive streams. */
  @inline varint(stream: u32, last: u32): u64 {
    let byte = this.stream(stream).byte();
    let value = <u64>(byte & 127);
    for (let shift: u64 = 7; byte >= 128; shift += 7) {
      check(shift < 64);
      stream = min(stream + 1, last);
      byte = this.stream(stream).byte();
      value |= <u64>(byte & 127) << shift;
    }
    return value;
  }
}

const COLUMN_BYTES = <u32>offsetof<Column>() + STREAMS * <u32>offsetof<Stream>();

let columns: usize = 0;
let count: u32 = 0;

@inline export function columnAt(id: u32): Column {
  check(id < count);
  return changetype<Column>(columns + id * COLUMN_BYTES);
}

/** Every column starts with `zero` as its latest value. */
export function readColumns(start: usize, end: usize, zero: Value): void {
  const directory = create<Stream>();
  directory.at = start;
  directory.end = end;
  count = directory.varint();
  check(count <= MAX_COLUMNS);
  columns = allocate(count * COLUMN_BYTES);
  for (let id = MESSAGE_COLUMN; id < count; id++) {
    const column = columnAt(id);
    column.flags = directory.varint();
    check(column.flags <= ALL_FLAGS);
    column.partner = columnAt(id - <u32>unzigzag(directory.varint()));
    for (let index: u32 = 0; index < STREAMS; index++) column.stream(index).end = directory.varint();
  }

  let at = directory.at;
  for (let index: u32 = 0; index < STREAMS; index++) {
    for (let id = MESSAGE_COLUMN; id < count; id++) {
      const stream = columnAt(id).stream(index);
      check(stream.end <= end - at);
      stream.at = at;
      stream.end = at += stream.end;
    }
  }
  check(at == end);

  for (let id: u32 = 0; id < count; id++) {
    const column = columnAt(id);
    const values = <u32>(column.stream(CODES).end - column.stream(CODES).at);
    column.latest = zero;
    column.forms = create<List<Form>>();
    column.remembered = create<List<Value>>();
    column.remembered.reserve(values);
    column.tableBits = tableBits(values);
    if (column.flags & KEYED) column.table = allocate(4 << column.tableBits);
  }
}
