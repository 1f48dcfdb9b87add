// Lays the entries of an index out in pages, and gathers what its directory needs.

import { ByteWriter } from "../../util/bytes.js";
import { buildFilter, EMPTY_HASH, hashByte } from "./bloom.js";
import { encodeDirectory, type PagePlace } from "./directory.js";
import { sharedBytes } from "./term.js";

const DOT = 0x2e;

/** Stores the bytes of a page, which are good only during the call, straight after the last page. */
export type PageSink = (page: Buffer) => PagePlace;

export class PageWriter {
  readonly #terms: Uint8Array;
  readonly #pageBytes: number;
  readonly #withPrefixes: boolean;
  readonly #sink: PageSink;
  readonly #page = new ByteWriter(2048);
  readonly #pages: (PagePlace & { firstTerm: Uint8Array })[] = [];
  readonly #hashes: number[] = [];
  /** Where the open page's first term, and the last term added, lie in `terms`. */
  #firstStart = 0;
  #firstEnd = 0;
  #lastStart = 0;
  #lastEnd = 0;

  /** With `withPrefixes`, the filter also holds each term's prefixes of whole tokens. */
  constructor(terms: Uint8Array, pageBytes: number, withPrefixes: boolean, sink: PageSink) {
    this.#terms = terms;
    this.#pageBytes = pageBytes;
    this.#withPrefixes = withPrefixes;
    this.#sink = sink;
  }

  /** Adds the entry of the term that lies between these offsets. Terms must come in sorted order. */
  add(start: number, end: number, postings: ByteWriter, isRanges: boolean): void {
    const page = this.#page;
    let shared = sharedBytes(this.#terms, this.#lastStart, this.#lastEnd, start, end);
    this.#lastStart = start;
    this.#lastEnd = end;
    this.#addHashes(start, end, this.#withPrefixes ? start + shared : end);
    if (page.length + end - start - shared + postings.length > this.#pageBytes) this.#closePage();
    if (page.length === 0) {
      shared = 0;
      this.#firstStart = start;
      this.#firstEnd = end;
    }
    page.varint(shared).varint(end - start - shared);
    page.copy(this.#terms, start + shared, end);
    page.varint(2 * postings.length + (isRanges ? 1 : 0)).append(postings);
  }

  /** Returns the directory. */
  finish(isCold: boolean): Buffer {
    this.#closePage();
    return encodeDirectory(this.#pages, buildFilter(this.#hashes, isCold));
  }

  #closePage(): void {
    if (this.#page.length === 0) return;
    const { offset, length } = this.#sink(this.#page.finish());
    this.#pages.push({ offset, length, firstTerm: this.#terms.subarray(this.#firstStart, this.#firstEnd) });
    this.#page.clear();
  }

  /** Adds the hash of a term, and of each prefix of whole tokens whose dot is at or after `newFrom`. */
  #addHashes(start: number, end: number, newFrom: number): void {
    const terms = this.#terms;
    let hash = EMPTY_HASH;
    for (let at = start; at < end; at++) {
      hash = hashByte(hash, terms[at]);
      if (at >= newFrom && terms[at] === DOT) this.#hashes.push(hash);
    }
    this.#hashes.push(hash);
  }
}
