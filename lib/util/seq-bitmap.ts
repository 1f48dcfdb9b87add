// A set of sequences that takes one bit for each. Unlike a `RangeSet`, it is as quick to change in the middle as at its
// end, however scattered its members are.

import { type ByteReader, type ByteWriter, malformed } from "./bytes.js";
import { firstWhere } from "./search.js";

const WORD_BITS = 32;
const PAGE_BITS = 1024;
const NONE = Number.POSITIVE_INFINITY;

/** The members from `start` up to the start of the next page. A page is dropped with its last member. */
interface Page {
  readonly start: number;
  readonly words: number[];
  size: number;
}

export class SeqBitmap {
  #pages: Page[] = [];
  #size = 0;
  /** The position that the last search found. Members are mostly visited in order, so it is tried first. */
  #recent = 0;

  static of(seqs: Iterable<number>): SeqBitmap {
    const set = new SeqBitmap();
    for (const seq of seqs) set.add(seq);
    return set;
  }

  /** Adds the members that `write` stored. */
  read(reader: ByteReader): void {
    for (let runs = reader.count(), seq = 0; runs > 0; runs--) {
      seq += reader.varint();
      const length = reader.varint();
      if (length > PAGE_BITS || seq + length > Number.MAX_SAFE_INTEGER)
        throw malformed("a run of sequences is too long");
      for (const end = seq + length; seq < end; ) seq += this.#addFrom(seq, end);
    }
  }

  /** Adds a sequence, or a whole new page of them if it starts one that ends by `end`. Returns how many that covers. */
  #addFrom(seq: number, end: number): number {
    if (seq % PAGE_BITS !== 0 || end - seq < PAGE_BITS || this.#pageOf(seq)) {
      this.add(seq);
      return 1;
    }
    const page = { start: seq, words: new Array(PAGE_BITS / WORD_BITS).fill(-1), size: PAGE_BITS };
    this.#pages.splice(this.#positionOf(seq), 0, page);
    this.#size += PAGE_BITS;
    return PAGE_BITS;
  }

  /** Writes a count of runs, and for each its distance from the end of the run before and its length. */
  write(writer: ByteWriter): void {
    const bounds: number[] = [];
    for (const { start, words } of this.#pages) {
      // A run ends with its page, so that a few stored bytes can never stand for a great deal of memory.
      let inRun = false;
      for (let at = 0; at < words.length; at++) {
        const word = words[at];
        for (let edges = word ^ ((word << 1) | Number(inRun)); edges !== 0; edges &= edges - 1)
          bounds.push(start + at * WORD_BITS + lowestBit(edges));
        inRun = word < 0;
      }
      if (inRun) bounds.push(start + PAGE_BITS);
    }
    writer.varint(bounds.length / 2);
    for (let at = 0; at < bounds.length; at++) writer.varint(bounds[at] - (at > 0 ? bounds[at - 1] : 0));
  }

  get size(): number {
    return this.#size;
  }

  /** The lowest member, or Infinity if the set is empty. */
  get first(): number {
    return this.#size === 0 ? NONE : this.firstFrom(0);
  }

  has(seq: number): boolean {
    const page = this.#size === 0 ? undefined : this.#pageOf(seq);
    return page !== undefined && (page.words[(seq - page.start) >> 5] & bitOf(seq)) !== 0;
  }

  /** Returns whether the sequence was new. */
  add(seq: number): boolean {
    let page = this.#pageOf(seq);
    if (!page) {
      page = { start: seq - (seq % PAGE_BITS), words: new Array(PAGE_BITS / WORD_BITS).fill(0), size: 0 };
      this.#pages.splice(this.#positionOf(seq), 0, page);
    }
    const at = (seq - page.start) >> 5;
    if (page.words[at] & bitOf(seq)) return false;
    page.words[at] |= bitOf(seq);
    page.size++;
    this.#size++;
    return true;
  }

  /** Returns whether the sequence was a member. */
  delete(seq: number): boolean {
    const page = this.#size === 0 ? undefined : this.#pageOf(seq);
    if (!page) return false;
    const at = (seq - page.start) >> 5;
    if (!(page.words[at] & bitOf(seq))) return false;
    page.words[at] &= ~bitOf(seq);
    this.#size--;
    if (--page.size === 0) this.#pages.splice(this.#positionOf(seq), 1);
    return true;
  }

  clear(): void {
    this.#pages = [];
    this.#size = 0;
  }

  /** Returns the lowest member at or after `seq` that is not in `except`, or Infinity if there is none. */
  firstFrom(seq: number, except?: SeqBitmap): number {
    for (let position = this.#positionOf(seq); position < this.#pages.length; position++) {
      const { start, words } = this.#pages[position];
      const excepted = except ? except.#pageOf(start)?.words : undefined;
      const offset = Math.max(0, seq - start);
      for (let at = offset >> 5, mask = -1 << (offset % WORD_BITS); at < words.length; at++, mask = -1) {
        const word = words[at] & mask & ~(excepted?.[at] ?? 0);
        if (word !== 0) return start + at * WORD_BITS + lowestBit(word);
      }
    }
    return NONE;
  }

  /** Visits the members from `first` to `last`. The visitor may change the set. */
  eachWithin(first: number, last: number, visit: (seq: number) => void): void {
    for (let seq = this.firstFrom(first); seq <= last && seq < NONE; seq = this.firstFrom(seq + 1)) visit(seq);
  }

  #pageOf(seq: number): Page | undefined {
    const page = this.#pages[this.#positionOf(seq)];
    return page !== undefined && page.start <= seq ? page : undefined;
  }

  /** Returns the position of the first page that ends after `seq`. */
  #positionOf(seq: number): number {
    const pages = this.#pages;
    const last = pages.length - 1;
    if (last >= 0 && seq >= pages[last].start) return seq < pages[last].start + PAGE_BITS ? last : last + 1;
    const start = this.#recent < last ? pages[this.#recent].start : NONE;
    if (seq < start || seq >= start + PAGE_BITS) this.#recent = searchPages(pages, seq);
    return this.#recent;
  }
}

function searchPages(pages: readonly Page[], seq: number): number {
  return firstWhere(pages.length, (at) => pages[at].start + PAGE_BITS > seq);
}

function bitOf(seq: number): number {
  return 1 << (seq % WORD_BITS);
}

function lowestBit(word: number): number {
  return 31 - Math.clz32(word & -word);
}
