// A page of the duplicate window: the entries and texts of a few hundred neighbouring ids, packed into two buffers.

import type { IdRecord } from "../../block/control-record.js";

// Each id has an entry of fixed size. Its text lies between the previous entry's `textEnd` and its own. `moreSeqs` is
// its last sequence less its first. `older` and `tag` belong to the window's hash table.
//
//   0          8      16        20         24      28    30
//   | firstSeq | time | textEnd | moreSeqs | older | tag |
const [FIRST_SEQ, TIME, TEXT_END, MORE_SEQS, OLDER, TAG, ENTRY_BYTES] = [0, 8, 16, 20, 24, 28, 30];

export const PAGE_BITS = 8;
export const PAGE_IDS = 1 << PAGE_BITS;

/** An id as UTF-8, where it lies in other memory. */
export interface IdText {
  words: DataView;
  start: number;
  length: number;
}

/** All that a page holds, as plain data. */
export interface PackedIds {
  entries: DataView;
  texts: DataView;
}

export class IdPage {
  textBytes = 0;
  readonly #entries = new DataView(new ArrayBuffer(PAGE_IDS * ENTRY_BYTES));
  #texts: DataView;

  constructor(expectedTextBytes: number) {
    this.#texts = new DataView(new ArrayBuffer(expectedTextBytes));
  }

  get packed(): PackedIds {
    return { entries: this.#entries, texts: this.#texts };
  }

  /** Fills in the next entry, apart from its place in the hash table. */
  put(at: number, { words, start, length }: IdText, firstSeq: number, lastSeq: number, time: number): void {
    const offset = this.textBytes;
    const end = offset + length;
    const isLast = at === PAGE_IDS - 1;
    // A full page keeps no spare room.
    if (isLast ? end !== this.#texts.byteLength : end > this.#texts.byteLength) this.#resize(isLast ? end : 2 * end);
    const texts = this.#texts;
    let copied = 0;
    for (; copied + 4 <= length; copied += 4)
      texts.setInt32(offset + copied, words.getInt32(start + copied, true), true);
    for (; copied < length; copied++) texts.setUint8(offset + copied, words.getUint8(start + copied));
    this.textBytes = end;
    this.#entries.setFloat64(at * ENTRY_BYTES + FIRST_SEQ, firstSeq, true);
    this.#entries.setUint32(at * ENTRY_BYTES + TEXT_END, end, true);
    this.#entries.setUint32(at * ENTRY_BYTES + MORE_SEQS, lastSeq - firstSeq, true);
    this.setTime(at, time);
  }

  /** Stores how far back the previous id of the same bucket is, or 0 if there is none, and 16 bits of the hash. */
  link(at: number, older: number, tag: number): void {
    this.#entries.setUint32(at * ENTRY_BYTES + OLDER, older, true);
    this.#entries.setUint16(at * ENTRY_BYTES + TAG, tag, true);
  }

  older(at: number): number {
    return this.#entries.getUint32(at * ENTRY_BYTES + OLDER, true);
  }

  tag(at: number): number {
    return this.#entries.getUint16(at * ENTRY_BYTES + TAG, true);
  }

  firstSeq(at: number): number {
    return firstSeqIn(this.#entries, at);
  }

  time(at: number): number {
    return this.#entries.getFloat64(at * ENTRY_BYTES + TIME, true);
  }

  setTime(at: number, time: number): void {
    this.#entries.setFloat64(at * ENTRY_BYTES + TIME, time, true);
  }

  #resize(bytes: number): void {
    const resized = new Uint8Array(bytes);
    resized.set(new Uint8Array(this.#texts.buffer, 0, this.textBytes));
    this.#texts = new DataView(resized.buffer);
  }
}

export function firstSeqIn(entries: DataView, at: number): number {
  return entries.getFloat64(at * ENTRY_BYTES + FIRST_SEQ, true);
}

export function recordIn({ entries, texts }: PackedIds, at: number, type: IdRecord["type"]): IdRecord {
  const start = at === 0 ? 0 : entries.getUint32((at - 1) * ENTRY_BYTES + TEXT_END, true);
  const id = Buffer.from(texts.buffer).toString("utf8", start, entries.getUint32(at * ENTRY_BYTES + TEXT_END, true));
  const firstSeq = firstSeqIn(entries, at);
  const lastSeq = firstSeq + entries.getUint32(at * ENTRY_BYTES + MORE_SEQS, true);
  return { type, id, firstSeq, lastSeq, time: entries.getFloat64(at * ENTRY_BYTES + TIME, true) };
}
