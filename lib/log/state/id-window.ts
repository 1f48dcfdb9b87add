// The ids within a stream's duplicate window. There may be millions, so they are packed into pages of bytes, which
// take a third of the memory that objects would and cost the garbage collector nothing.

import type { IdRecord } from "../../block/control-record.js";
import { writeUtf8 } from "../../util/bytes.js";
import { firstWhere } from "../../util/search.js";
import { firstSeqIn, IdPage, type IdText, PAGE_BITS, PAGE_IDS, type PackedIds, recordIn } from "./id-page.js";

const MIN_BUCKETS = 256;
const IDS_A_BUCKET = 2;
// Ids often come from an application's own clients, who must not be able to choose ids that share a bucket.
const SEED = (Math.random() * 2 ** 32) | 0;

let scratch = Buffer.alloc(0);
let scratchWords = new DataView(scratch.buffer);

/**
 * A hash table over the ids numbered from `first` up to the next table's `first`. A bucket holds its newest id, which
 * leads to the older ones, so forgetting the oldest ids changes no bucket. A full table is followed by a larger one
 * and is never rebuilt, so growth does not hold up the event loop.
 */
interface Table {
  first: number;
  /**
   * The low bits of a bucket hold one more than the distance from `first` to its newest id, or 0 if it is empty. The
   * rest are a Bloom filter of its ids. Most ids are new, and the filter spares their lookups a walk through the pages.
   */
  buckets: Int32Array;
}

/** The ids of a range of sequences, as they stood when the range was taken from the window. It is plain data. */
export interface IdRange {
  readonly type: IdRecord["type"];
  readonly length: number;
  readonly pages: readonly PackedIds[];
  /** The position of the first id in the first page. */
  readonly start: number;
}

/** Decodes the ids of a range whose first sequence is wanted. */
export function idRecords(
  { type, length, pages, start }: IdRange,
  isWanted: (firstSeq: number) => boolean,
): IdRecord[] {
  const records: IdRecord[] = [];
  for (let number = start; number < start + length; number++) {
    const page = pages[number >> PAGE_BITS];
    if (isWanted(firstSeqIn(page.entries, placeOf(number)))) records.push(recordIn(page, placeOf(number), type));
  }
  return records;
}

/**
 * The ids of one kind, oldest first. Neither their sequences nor their times decrease. An id's number is its position
 * counted from the start of the first page.
 */
export class IdWindow {
  /** The bytes that the ids' texts take. */
  textBytes = 0;
  readonly #type: IdRecord["type"];
  #pages: IdPage[] = [];
  #tables: Table[] = [];
  /** These are the numbers of the oldest id that is remembered, and of the next id. */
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
    const hash = hashOf(textOf(id));
    for (let at = this.#tables.length - 1; at >= 0; at--) {
      const { first, buckets } = this.#tables[at];
      const bucket = buckets[hash & (buckets.length - 1)];
      if ((bucket & filterBit(buckets, hash)) === 0) continue;
      let step = bucket & distanceMask(buckets);
      for (let number = first + step - 1; step > 0 && number >= this.#oldest; number -= step) {
        const page = this.#pageOf(number);
        if (page.tag(placeOf(number)) === hash >>> 16) {
          const record = recordIn(page.packed, placeOf(number), this.#type);
          if (record.id === id) return record;
        }
        step = page.older(placeOf(number));
      }
    }
    return undefined;
  }

  add({ id, firstSeq, lastSeq, time }: IdRecord): void {
    this.addText(textOf(id), firstSeq, lastSeq, time);
  }

  /** Adds an id straight from stored bytes, which is how an opening loads a million of them without making strings. */
  addText(text: IdText, firstSeq: number, lastSeq: number, time: number): void {
    this.arrivedBy(time);
    const { first, buckets } = this.#tableWithRoom();
    const number = this.#next++;
    if (placeOf(number) === 0) this.#pages.push(new IdPage(this.#pages.at(-1)?.textBytes ?? 0));
    const page = this.#pageOf(number);
    const hash = hashOf(text);
    const bucket = hash & (buckets.length - 1);
    page.put(placeOf(number), text, firstSeq, lastSeq, time);
    const newest = buckets[bucket] & distanceMask(buckets);
    const distance = number - first + 1;
    page.link(placeOf(number), newest === 0 ? 0 : distance - newest, hash >>> 16);
    buckets[bucket] = (buckets[bucket] & ~distanceMask(buckets)) | filterBit(buckets, hash) | distance;
    this.textBytes += text.length;
  }

  /** Records that every id so far had arrived by this time. One that seems later met a clock that has since gone back. */
  arrivedBy(time: number): void {
    for (let number = this.#next - 1; number >= this.#oldest && this.#timeOf(number) > time; number--)
      this.#pageOf(number).setTime(placeOf(number), time);
  }

  /** Forgets the ids that arrived at or before this time, and frees their memory. */
  forgetUpTo(time: number): void {
    if (this.oldestTime > time) return;
    this.#oldest += firstWhere(this.size, (at) => this.#timeOf(this.#oldest + at) > time);
    if (this.size === 0) {
      [this.#pages, this.#tables] = [[], []];
      this.#oldest = this.#next = this.textBytes = 0;
      return;
    }
    while (this.#tables.length > 1 && this.#tables[1].first <= this.#oldest) this.#tables.shift();
    const spent = this.#pages.splice(0, this.#oldest >> PAGE_BITS);
    for (const { textBytes } of spent) this.textBytes -= textBytes;
    const shift = spent.length * PAGE_IDS;
    this.#oldest -= shift;
    this.#next -= shift;
    for (const table of this.#tables) table.first -= shift;
  }

  /** Returns the ids whose first sequence lies in a range. None is decoded until it is asked for. */
  within(firstSeq: number, lastSeq: number): IdRange {
    const numberFrom = (seq: number): number =>
      this.#oldest + firstWhere(this.size, (at) => this.#firstSeqOf(this.#oldest + at) >= seq);
    const [start, end] = [numberFrom(firstSeq), numberFrom(lastSeq + 1)];
    const pages = this.#pages.slice(start >> PAGE_BITS, (end >> PAGE_BITS) + 1).map((page) => page.packed);
    return { type: this.#type, length: end - start, pages, start: placeOf(start) };
  }

  /** A table that a burst has left far too large is given up too, so that its memory goes when its ids do. */
  #tableWithRoom(): Table {
    const last = this.#tables[this.#tables.length - 1];
    const isFull = !last || this.#next - last.first >= IDS_A_BUCKET * last.buckets.length;
    const length = Math.max(MIN_BUCKETS, 1 << (32 - Math.clz32(this.size)));
    if (!isFull && last.buckets.length <= 8 * length) return last;
    const table = { first: this.#next, buckets: new Int32Array(length) };
    this.#tables.push(table);
    return table;
  }

  #pageOf(number: number): IdPage {
    return this.#pages[number >> PAGE_BITS];
  }

  #timeOf(number: number): number {
    return this.#pageOf(number).time(placeOf(number));
  }

  #firstSeqOf(number: number): number {
    return this.#pageOf(number).firstSeq(placeOf(number));
  }
}

/** The position in its page of the id with this number. */
function placeOf(number: number): number {
  return number & (PAGE_IDS - 1);
}

/** The bits of a bucket that hold a distance, which may be as great as the number of ids in a full table. */
function distanceMask(buckets: Int32Array): number {
  return 2 * IDS_A_BUCKET * buckets.length - 1;
}

/** Picks one of a bucket's other bits, by the top of the hash, which has no part in choosing the bucket. */
function filterBit(buckets: Int32Array, hash: number): number {
  return 1 << (31 - (((hash >>> 24) * Math.clz32(distanceMask(buckets))) >>> 8));
}

/** The text is good only until the next call. */
function textOf(id: string): IdText {
  if (3 * id.length > scratch.length) {
    scratch = Buffer.alloc(3 * id.length);
    scratchWords = new DataView(scratch.buffer, scratch.byteOffset, scratch.length);
  }
  return { words: scratchWords, start: 0, length: writeUtf8(scratch, id, 0) };
}

function hashOf({ words, start, length }: IdText): number {
  let hash = SEED ^ length;
  let at = start;
  for (; at + 4 <= start + length; at += 4) hash = mix(hash ^ words.getInt32(at, true));
  for (; at < start + length; at++) hash = mix(hash ^ words.getUint8(at));
  return hash;
}

/** It takes two rounds for a change in any bit to reach all the others in a way that depends on the seed. */
function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x9e3779b1);
  const twice = Math.imul(once ^ (once >>> 15), 0x85ebca6b);
  return twice ^ (twice >>> 16);
}
