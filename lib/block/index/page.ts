// Searches one page of an index, as bytes. A page is a run of entries in the order of their terms:
//
//   | shared | length | the rest of the term | size * 2 + 1 if ranges | postings, of that size |
//
// `shared` is how many bytes the term has in common with the one before it in the page. The postings say where the
// term's messages are. They are either a list, with each sequence as the distance from the one before, or a number of
// messages and then ranges that hold them all, each as the distance from the range before and a width.

import { ByteReader, malformed } from "../../util/bytes.js";
import type { Term } from "./term.js";

/** No subject or indexed key is longer. */
const MAX_TERM_BYTES = 4096;
// Pages are searched one at a time and without waiting, so one buffer serves them all.
const termBytes = Buffer.alloc(MAX_TERM_BYTES);

/**
 * The length of the entries from `start` on that share more than `agreed` bytes with the one before, and so cannot
 * match. A search passes most of a page this way. It stops early at an entry that has a varint of several bytes.
 */
function lengthOfCloserEntries(page: Buffer, start: number, agreed: number): number {
  let at = start;
  while (at + 1 < page.length && page[at] > agreed) {
    const headAt = at + 2 + page[at + 1];
    if (headAt >= page.length || (page[at] | page[at + 1] | page[headAt]) >= 0x80) break;
    at = headAt + 1 + (page[headAt] >> 1);
  }
  return at - start;
}

/** Steps through the entries of a page that a term stands for. Only one may be in use at a time. */
export class PageCursor {
  readonly #page: Buffer;
  readonly #reader: ByteReader;
  readonly #term: Term;
  #length = -1;
  #postingsAt = 0;
  #isRanges = false;

  constructor(page: Buffer, term: Term) {
    this.#page = page;
    this.#reader = new ByteReader(page);
    this.#term = term;
  }

  /** Moves to the next matching entry, and returns false if the page has no more. */
  next(): boolean {
    if (this.#length < 0) return this.#seek();
    if (!this.#term.isPrefix || this.#reader.done) return false;
    const shared = this.#reader.varint();
    if (shared < this.#term.bytes.length) return false;
    if (shared > this.#length) throw malformed("an index entry shares more than there is");
    const length = this.#reader.varint();
    this.#enter(shared, this.#reader.skip(length), length);
    return true;
  }

  /** The entry's term. */
  get text(): string {
    return termBytes.toString("utf8", 0, this.#length);
  }

  /** How many messages the block stores under the entry's term. */
  get messages(): number {
    if (this.#isRanges) return this.#postings().varint();
    let count = 0;
    for (let at = this.#postingsAt; at < this.#reader.position; at++) if (this.#page[at] < 0x80) count++;
    return count;
  }

  /** Adds the first and last sequence of each range that holds the entry's messages. `firstSeq` is the block's. */
  addRanges(firstSeq: number, bounds: number[]): void {
    const postings = this.#postings();
    if (this.#isRanges) postings.varint();
    for (let last = firstSeq - 1; !postings.done; ) {
      const first = last + 1 + postings.varint();
      last = this.#isRanges ? first + postings.varint() : first;
      bounds.push(first, last);
    }
  }

  /** Finds the first match. Terms on the way are not put together: what they share with the last one is enough. */
  #seek(): boolean {
    const page = this.#page;
    const reader = this.#reader;
    const { bytes: wanted, isPrefix } = this.#term;
    // The last term seen sorts before the one wanted, and agrees with it in this many bytes.
    let agreed = 0;
    while (!reader.done) {
      const shared = reader.varint();
      const length = reader.varint();
      const start = reader.skip(length);
      if (shared < agreed) return false;
      if (shared === agreed) {
        let at = 0;
        while (at < length && agreed < wanted.length && page[start + at] === wanted[agreed]) {
          at++;
          agreed++;
        }
        if (agreed === wanted.length) {
          if (at < length && !isPrefix) return false;
          for (let i = 0; i < shared; i++) termBytes[i] = wanted[i];
          this.#enter(shared, start, length);
          return true;
        }
        if (at < length && page[start + at] > wanted[agreed]) return false;
      }
      reader.skip(Math.floor(reader.varint() / 2));
      reader.skip(lengthOfCloserEntries(page, reader.position, agreed));
    }
    return false;
  }

  /** Takes the entry whose term has just been read as the current one, and steps over its postings. */
  #enter(shared: number, start: number, length: number): void {
    if (shared + length > MAX_TERM_BYTES) throw malformed("an index entry is too long");
    for (let at = 0; at < length; at++) termBytes[shared + at] = this.#page[start + at];
    this.#length = shared + length;
    const head = this.#reader.varint();
    this.#isRanges = head % 2 === 1;
    this.#postingsAt = this.#reader.skip(Math.floor(head / 2));
  }

  #postings(): ByteReader {
    return new ByteReader(this.#page, this.#postingsAt, this.#reader.position);
  }
}
