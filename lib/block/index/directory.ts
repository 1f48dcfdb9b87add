// The part of an index that stays in memory: where its pages are, the first term of each, and its Bloom filter.
//
//   | offset of the first page | list of pages: stored length, first term | filter |

import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { firstWhere } from "../../util/search.js";
import { BloomFilters, BUCKET_BYTES } from "./bloom.js";
import type { Term } from "./term.js";

export interface PagePlace {
  offset: number;
  length: number;
}

export function encodeDirectory(pages: readonly (PagePlace & { firstTerm: Uint8Array })[], filter: Uint8Array): Buffer {
  const writer = new ByteWriter(filter.length + 32 * pages.length + 16).varint(pages[0]?.offset ?? 0);
  writer.list(pages, ({ length, firstTerm }) => writer.varint(length).varint(firstTerm.length).bytes(firstTerm));
  return writer.bytes(filter).finish();
}

/** The two parts of a stored directory. They hold no memory in common, so that the cache can drop either. */
export interface DecodedDirectory {
  directory: IndexDirectory;
  filter: BloomFilters;
}

export function decodeDirectory(bytes: Buffer): DecodedDirectory {
  const reader = new ByteReader(bytes);
  const directory = new IndexDirectory(reader);
  const filter = reader.rest();
  if (filter.length === 0 || filter.length % BUCKET_BYTES !== 0) throw impossibleSize();
  return { directory, filter: new BloomFilters(filter) };
}

export class IndexDirectory {
  readonly pages: number;
  readonly #bytes: Uint8Array;
  /** Each page's offset in the file, and then the end of the last. */
  readonly #offsets: Uint32Array;
  /** Where each page's first term starts and ends in `bytes`. */
  readonly #terms: Uint32Array;

  /** `reader` must be at position 0, as its positions are kept for use in a copy of its bytes. It is left at the filter. */
  constructor(reader: ByteReader) {
    let offset = reader.varint();
    this.pages = reader.count();
    this.#offsets = new Uint32Array(this.pages + 1);
    this.#terms = new Uint32Array(2 * this.pages);
    for (let page = 0; page < this.pages; page++) {
      this.#offsets[page] = offset;
      offset += reader.varint();
      this.#terms[2 * page] = reader.skip(reader.varint());
      this.#terms[2 * page + 1] = reader.position;
    }
    this.#offsets[this.pages] = offset;
    if (offset >= 2 ** 32) throw impossibleSize();
    this.#bytes = new Uint8Array(reader.buffer.subarray(0, reader.position));
  }

  /** The bytes of memory that it holds. */
  get weight(): number {
    return 600 + this.#bytes.length + 24 * this.pages;
  }

  /** Where the pages from `first` to `last` lie in the file. */
  placeOf(first: number, last: number = first): PagePlace {
    return { offset: this.#offsets[first], length: this.#offsets[last + 1] - this.#offsets[first] };
  }

  /** The first and last of the pages that may hold entries for the term. If none may, the last is before the first. */
  pagesFor(term: Term): [first: number, last: number] {
    const last = this.lastPageFor(term);
    return [Math.max(0, last >= 0 && term.isPrefix ? this.#lastUpTo(term.bytes, false) : last), last];
  }

  /** The last page that may hold an entry for the term, and the only one unless it is a prefix. It is -1 if none may. */
  lastPageFor(term: Term): number {
    return this.#lastUpTo(term.bytes, term.isPrefix);
  }

  /** The last page whose first term does not sort after these bytes. */
  #lastUpTo(wanted: Uint8Array, asPrefix: boolean): number {
    return firstWhere(this.pages, (page) => this.#compare(page, wanted, asPrefix) > 0) - 1;
  }

  /** Compares a page's first term with these bytes. With `asPrefix`, a term that starts with them counts as equal. */
  #compare(page: number, wanted: Uint8Array, asPrefix: boolean): number {
    const start = this.#terms[2 * page];
    const length = this.#terms[2 * page + 1] - start;
    const common = Math.min(length, wanted.length);
    for (let at = 0; at < common; at++) {
      const difference = this.#bytes[start + at] - wanted[at];
      if (difference !== 0) return difference;
    }
    return asPrefix && length > wanted.length ? 0 : length - wanted.length;
  }
}

function impossibleSize(): Error {
  return malformed("an index's directory has an impossible size");
}
