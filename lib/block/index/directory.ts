// The part of an index that stays in memory: where its pages are, the first term of each, and its Bloom filter.
//
//   | offset of the first page | list of pages: stored length, first term | filter |

import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { firstWhere } from "../../util/search.js";
import { BloomFilters, BUCKET_BYTES } from "./bloom.js";
import { sharedBytes, type Term } from "./term.js";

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
  /** How many leading bytes those terms all have in common. */
  readonly #shared: number;
  /** The next few bytes of each, as a number. These lie close together, so a search waits for memory less often. */
  readonly #leads: Int32Array;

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
    const [bytes, terms] = [new Uint8Array(reader.buffer.subarray(0, reader.position)), this.#terms];
    const last = terms.length - 2;
    this.#bytes = bytes;
    this.#shared = last < 0 ? 0 : sharedBytes(bytes, terms[0], terms[1], terms[last], terms[last + 1]);
    this.#leads = new Int32Array(this.pages);
    for (let page = 0; page < this.pages; page++)
      this.#leads[page] = leadOf(bytes, terms[2 * page] + this.#shared, terms[2 * page + 1]);
  }

  /** The bytes of memory that it holds. */
  get weight(): number {
    return 600 + this.#bytes.length + 28 * this.pages;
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
    const leads = this.#leads;
    const lead = asPrefix || !this.#startsAlike(wanted) ? undefined : leadOf(wanted, this.#shared, wanted.length);
    const isAfter = (page: number): boolean =>
      lead === undefined || leads[page] === lead ? this.#compare(page, wanted, asPrefix) > 0 : leads[page] > lead;
    return firstWhere(this.pages, isAfter) - 1;
  }

  /** Whether these bytes start with those that the pages' first terms have in common. */
  #startsAlike(wanted: Uint8Array): boolean {
    for (let at = 0; at < this.#shared; at++) if (wanted[at] !== this.#bytes[this.#terms[0] + at]) return false;
    return true;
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

/** The first 30 bits from `start` on, with zeros past `end`. If two leads differ, their terms sort as they do. */
function leadOf(bytes: Uint8Array, start: number, end: number): number {
  let lead = 0;
  for (let at = start; at < start + 4; at++) lead = (lead << 8) | (at < end ? bytes[at] : 0);
  return lead >>> 2;
}

function impossibleSize(): Error {
  return malformed("an index's directory has an impossible size");
}
