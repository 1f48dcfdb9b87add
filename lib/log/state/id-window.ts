// The ids within a stream's duplicate window. There may be millions, so they are packed into pages of bytes, which
// take a third of the memory that objects would and cost the garbage collector nothing.

import type { IdRecord } from "../../block/control-record.js";
import { ByteReader, ByteWriter } from "../../util/bytes.js";
import { invariant } from "../../util/invariant.js";
import { firstWhere } from "../../util/search.js";

// Ids are numbered in the order in which they are added. Each has an entry of fixed size in its page, and its text
// among the page's texts. `older` is the distance back to the previous id in the same bucket of the hash table, or 0.
// `tag` is the part of the hash that is compared before the text is.
//
//   0          8      16          20      24    26
//   | firstSeq | time | textStart | older | tag |
const [FIRST_SEQ, TIME, TEXT_START, OLDER, TAG, ENTRY_BYTES] = [0, 8, 16, 20, 24, 26];
const PAGE_IDS = 256;
const MIN_BUCKETS = 256;
const IDS_A_BUCKET = 2;
// Ids often come from an application's own clients, who must not be able to choose ids that share a bucket.
const SEED = Math.floor(Math.random() * 2 ** 32);

/**
 * A hash table over the ids numbered from `first` up to the next table's `first`. A bucket holds its newest id, which
 * leads to the older ones, so forgetting the oldest ids changes no bucket. A full table is followed by a larger one
 * and is never rebuilt, so growth does not hold up the event loop.
 */
interface Table {
  first: number;
  /** For each bucket, one more than the distance from `first` to its newest id, or 0 if the bucket is empty. */
  buckets: Uint32Array;
}

/** The ids of a range of sequences, as they stood when the range was taken from the window. */
export interface IdRange {
  readonly type: IdRecord["type"];
  readonly length: number;
  /** Decodes the ids whose first sequence is wanted. */
  records(isWanted: (firstSeq: number) => boolean): IdRecord[];
}

/** The ids of one kind, oldest first. Neither their sequences nor their times decrease. */
export class IdWindow {
  /** The bytes that the ids' texts take. */
  textBytes = 0;
  readonly #type: IdRecord["type"];
  #pages: Page[] = [];
  #tables: Table[] = [];
  /** These are the numbers of the first page's first id, of the oldest id that is remembered, and of the next id. */
  #base = 0;
  #oldest = 0;
  #next = 0;

  constructor(type: IdRecord["type"]) {
    this.#type = type;
  }

  get size(): number {
    return this.#next - this.#oldest;
  }

  /** When the oldest id arrived, or Infinity if there is none. */
  get oldestTime(): number {
    return this.size === 0 ? Number.POSITIVE_INFINITY : this.#timeOf(this.#oldest);
  }

  /** Returns the newest record of an id. */
  get(id: string): IdRecord | undefined {
    if (this.size === 0) return undefined;
    const hash = hashOf(id);
    for (let at = this.#tables.length - 1; at >= 0; at--) {
      const { first, buckets } = this.#tables[at];
      let step = buckets[hash & (buckets.length - 1)];
      for (let number = first + step - 1; step > 0 && number >= this.#oldest; number -= step) {
        const page = this.#pageOf(number);
        const entry = entryOf(number);
        if (page.entries.getUint16(entry + TAG) === hash >>> 16) {
          const record = page.recordAt(entry, this.#type);
          if (record.id === id) return record;
        }
        step = page.entries.getUint32(entry + OLDER);
      }
    }
    return undefined;
  }

  add(record: IdRecord): void {
    this.arrivedBy(record.time);
    const { first, buckets } = this.#tableWithRoom();
    const number = this.#next++;
    if (number % PAGE_IDS === 0) this.#pages.push(new Page());
    const hash = hashOf(record.id);
    const bucket = hash & (buckets.length - 1);
    const older = buckets[bucket] === 0 ? 0 : number - (first + buckets[bucket] - 1);
    buckets[bucket] = number - first + 1;
    this.textBytes += this.#pageOf(number).put(entryOf(number), record, older, hash >>> 16);
  }

  /** Records that every id so far had arrived by this time. One that seems later met a clock that has since gone back. */
  arrivedBy(time: number): void {
    for (let number = this.#next - 1; number >= this.#oldest && this.#timeOf(number) > time; number--)
      this.#pageOf(number).entries.setFloat64(entryOf(number) + TIME, time);
  }

  /** Forgets the ids that arrived at or before this time, and frees their memory. */
  forgetUpTo(time: number): void {
    if (this.oldestTime > time) return;
    this.#oldest += firstWhere(this.size, (at) => this.#timeOf(this.#oldest + at) > time);
    if (this.size === 0) {
      [this.#pages, this.#tables] = [[], []];
      this.#base = this.#oldest = this.#next = this.textBytes = 0;
      return;
    }
    while (this.#tables.length > 1 && this.#tables[1].first <= this.#oldest) this.#tables.shift();
    for (; this.#base + PAGE_IDS <= this.#oldest; this.#base += PAGE_IDS)
      this.textBytes -= this.#pages.shift()?.textBytes ?? 0;
  }

  /** Returns the ids whose first sequence lies in a range. None is decoded until it is asked for. */
  within(firstSeq: number, lastSeq: number): IdRange {
    const numberFrom = (seq: number): number =>
      this.#oldest + firstWhere(this.size, (at) => this.#firstSeqOf(this.#oldest + at) >= seq);
    const [start, end] = [numberFrom(firstSeq), numberFrom(lastSeq + 1)];
    const pages = this.#pages.slice(
      Math.floor((start - this.#base) / PAGE_IDS),
      Math.ceil((end - this.#base) / PAGE_IDS),
    );
    const base = start - (start % PAGE_IDS);
    return {
      type: this.#type,
      length: end - start,
      records: (isWanted) => {
        const records: IdRecord[] = [];
        for (let number = start; number < end; number++) {
          const page = pages[Math.floor((number - base) / PAGE_IDS)];
          const entry = entryOf(number);
          if (isWanted(page.entries.getFloat64(entry + FIRST_SEQ))) records.push(page.recordAt(entry, this.#type));
        }
        return records;
      },
    };
  }

  /** A table that a burst has left far too large is given up too, so that its memory goes when its ids do. */
  #tableWithRoom(): Table {
    const last = this.#tables[this.#tables.length - 1];
    const isFull = !last || this.#next - last.first >= IDS_A_BUCKET * last.buckets.length;
    const length = Math.max(MIN_BUCKETS, 2 ** (32 - Math.clz32(this.size)));
    if (!isFull && last.buckets.length <= 8 * length) return last;
    const table = { first: this.#next, buckets: new Uint32Array(length) };
    this.#tables.push(table);
    return table;
  }

  #pageOf(number: number): Page {
    return this.#pages[Math.floor((number - this.#base) / PAGE_IDS)];
  }

  #timeOf(number: number): number {
    return this.#pageOf(number).entries.getFloat64(entryOf(number) + TIME);
  }

  #firstSeqOf(number: number): number {
    return this.#pageOf(number).entries.getFloat64(entryOf(number) + FIRST_SEQ);
  }
}

/** The entries and texts of neighbouring ids. Each text is the id, and then how many more sequences it stands for. */
class Page {
  readonly entries = new DataView(new ArrayBuffer(PAGE_IDS * ENTRY_BYTES));
  /** This is a writer while the page fills, and then a copy of exactly the right size. */
  #texts: ByteWriter | Uint8Array = new ByteWriter();

  get textBytes(): number {
    return this.#texts.length;
  }

  /** Fills in the next entry, and returns the size of its text. */
  put(entry: number, { id, firstSeq, lastSeq, time }: IdRecord, older: number, tag: number): number {
    const { entries } = this;
    const texts = this.#texts;
    invariant(texts instanceof ByteWriter, "no id is added to a full page");
    const start = texts.length;
    entries.setFloat64(entry + FIRST_SEQ, firstSeq);
    entries.setFloat64(entry + TIME, time);
    entries.setUint32(entry + TEXT_START, start);
    entries.setUint32(entry + OLDER, older);
    entries.setUint16(entry + TAG, tag);
    texts.text(id).varint(lastSeq - firstSeq);
    if (entry + ENTRY_BYTES === entries.byteLength) this.#texts = new Uint8Array(texts.finish());
    return texts.length - start;
  }

  recordAt(entry: number, type: IdRecord["type"]): IdRecord {
    const { entries } = this;
    const texts = this.#texts instanceof ByteWriter ? this.#texts.finish() : this.#texts;
    const reader = new ByteReader(texts.subarray(entries.getUint32(entry + TEXT_START)));
    const [id, firstSeq] = [reader.text(), entries.getFloat64(entry + FIRST_SEQ)];
    return { type, id, firstSeq, lastSeq: firstSeq + reader.varint(), time: entries.getFloat64(entry + TIME) };
  }
}

/** Where in its page the entry of the id with this number starts. */
function entryOf(number: number): number {
  return (number % PAGE_IDS) * ENTRY_BYTES;
}

function hashOf(id: string): number {
  let hash = SEED | 0;
  for (let at = 0; at < id.length; at++) {
    hash = Math.imul(hash ^ id.charCodeAt(at), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return Math.imul(hash, 0x85ebca6b) ^ (hash >>> 13);
}
