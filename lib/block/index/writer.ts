// Builds a block's index of subjects or of keys. page.ts and directory.ts describe the bytes.

import { ByteWriter } from "../../util/bytes.js";
import type { Pacer } from "../../util/pacer.js";
import { firstWhere } from "../../util/search.js";
import type { Columns } from "../columns/reader.js";
import type { Span } from "../span.js";
import { buildFilter, EMPTY_HASH, hashByte } from "./bloom.js";
import { encodeDirectory, type PagePlace } from "./directory.js";
import { Interner } from "./interner.js";
import { sortTerms } from "./sort.js";
import { INDEXED_KEY_BYTES, sharedBytes } from "./term.js";

// A page is searched from its start, which takes under a microsecond at this size.
const PAGE_BYTES = 1024;
// Beside the decoding of a large chunk, the search of a page of this size costs nothing, and it compresses far better.
const LARGE_PAGE_BYTES = 16 * 1024;
// Ranges may be inexact, so they replace a list only where they are several times fewer, and the list is long.
const LEAST_RANGE_MESSAGES = 16;
const LEAST_MESSAGES_A_RANGE = 4;
const DOT = 0x2e;

export type IndexedField = "subject" | "key";

/** Stores the bytes of a page, which are good only during the call, straight after the last page. */
export type PageSink = (page: Buffer) => PagePlace;

export class IndexWriter {
  readonly #field: IndexedField;
  readonly #firstSeq: number;
  readonly #terms = new Interner();
  /** For each message, in order: its term's number, and its sequence less the block's first. */
  readonly #termOf: number[] = [];
  readonly #seqs: number[] = [];

  constructor(field: IndexedField, firstSeq: number) {
    this.#field = field;
    this.#firstSeq = firstSeq;
  }

  get isEmpty(): boolean {
    return this.#seqs.length === 0;
  }

  /** Takes the next message, and returns the number of its term, or -1 if it has no key. */
  add(columns: Columns, i: number): number {
    const term = this.#field === "subject" ? this.#numberSubject(columns, i) : this.#numberKey(columns, i);
    if (term < 0) return term;
    this.#termOf.push(term);
    this.#seqs.push(columns.seqAt(i) - this.#firstSeq);
    return term;
  }

  /**
   * Gives the pages to `sink`, and returns the directory. Messages of a common term that lie within `nearby` sequences
   * of each other share a range: they would be read together anyway. Given the block's `largeChunks`, it lists only
   * the chunks that hold a term with several messages.
   */
  async finish(nearby: number, sink: PageSink, pacer: Pacer, largeChunks?: readonly Span[]): Promise<Buffer> {
    const pageBytes = largeChunks ? LARGE_PAGE_BYTES : PAGE_BYTES;
    const { bytes } = this.#terms.names;
    const { starts } = this.#terms;
    const { seqs, firsts } = this.#groupByTerm();
    const pages: (PagePlace & { firstTerm: Uint8Array })[] = [];
    const hashes: number[] = [];
    const [page, postings] = [new ByteWriter(2 * PAGE_BYTES), new ByteWriter()];
    let firstTerm = bytes;
    const closePage = (): void => {
      if (page.length > 0) pages.push({ ...sink(page.finish()), firstTerm });
      page.clear();
    };

    let previous = -1;
    for (const term of await sortTerms({ bytes, starts }, pacer)) {
      const start = starts[term];
      const end = starts[term + 1] - 1;
      let shared = previous < 0 ? 0 : sharedBytes(bytes, starts[previous], starts[previous + 1] - 1, start, end);
      previous = term;
      addHashes(hashes, bytes, start, end, this.#field === "subject" ? start + shared : end);
      const from = firsts[term];
      const to = firsts[term + 1];
      const isRanges =
        largeChunks && to - from > 1
          ? writeChunkRanges(postings, seqs.subarray(from, to), largeChunks, this.#firstSeq)
          : writePostings(postings, seqs, from, to, nearby);
      if (page.length + end - start - shared + postings.length > pageBytes) closePage();
      if (page.length === 0) [shared, firstTerm] = [0, bytes.subarray(start, end)];
      page.varint(shared).varint(end - start - shared);
      for (let at = start + shared; at < end; at++) page.u8(bytes[at]);
      page.varint(2 * postings.length + Number(isRanges)).append(postings);
      const pause = pacer.spend(64 + 4 * postings.length);
      if (pause) await pause;
    }
    closePage();
    return encodeDirectory(pages, buildFilter(hashes));
  }

  #numberSubject(columns: Columns, i: number): number {
    const { words, starts } = columns.subjects;
    const position = columns.subjectPosition(i);
    return this.#terms.numberOf(words, starts[position], starts[position + 1] - 1);
  }

  #numberKey({ keys }: Columns, i: number): number {
    if (!keys?.has(i)) return -1;
    const start = keys.start(i);
    return this.#terms.numberOf(keys.words, start, start + Math.min(keys.byteLength(i), INDEXED_KEY_BYTES));
  }

  /** Orders the sequences by term. Those of term `t` are at the positions from `firsts[t]` up to `firsts[t + 1]`. */
  #groupByTerm(): { seqs: Float64Array; firsts: Int32Array } {
    const termOf = this.#termOf;
    const firsts = new Int32Array(this.#terms.count + 2);
    for (const term of termOf) firsts[term + 2]++;
    for (let at = 2; at < firsts.length; at++) firsts[at] += firsts[at - 1];
    const seqs = new Float64Array(termOf.length);
    for (let at = 0; at < termOf.length; at++) seqs[firsts[termOf[at] + 1]++] = this.#seqs[at];
    return { seqs, firsts };
  }
}

/** Adds the hash of a term, and of each prefix of whole tokens whose dot is at or after `newFrom`. */
function addHashes(hashes: number[], bytes: Uint8Array, start: number, end: number, newFrom: number): void {
  let hash = EMPTY_HASH;
  for (let at = start; at < end; at++) {
    hash = hashByte(hash, bytes[at]);
    if (bytes[at] === DOT && at >= newFrom) hashes.push(hash);
  }
  hashes.push(hash);
}

/** Like `writePostings`, with a range for each run of chunks that hold any of the sequences. Many terms share those. */
function writeChunkRanges(writer: ByteWriter, seqs: Float64Array, chunks: readonly Span[], firstSeq: number): true {
  writer.clear();
  writer.varint(seqs.length);
  const chunkOf = (at: number): number => firstWhere(chunks.length, (n) => chunks[n].lastSeq >= firstSeq + seqs[at]);
  for (let at = 0, last = firstSeq - 1; at < seqs.length; ) {
    let chunk = chunkOf(at);
    const first = chunks[chunk].firstSeq;
    for (; at < seqs.length; at++) {
      if (firstSeq + seqs[at] <= chunks[chunk].lastSeq) continue;
      if (firstSeq + seqs[at] > chunks[chunk + 1].lastSeq) break;
      chunk++;
    }
    writer.varint(first - last - 1);
    last = chunks[chunk].lastSeq;
    writer.varint(last - first);
  }
  return true;
}

/** Replaces what the writer holds with the postings of these sequences, and returns whether they are ranges. */
function writePostings(writer: ByteWriter, seqs: Float64Array, from: number, to: number, nearby: number): boolean {
  writer.clear();
  let ranges = 1;
  for (let at = from + 1; at < to; at++) if (seqs[at] - seqs[at - 1] > nearby) ranges++;
  const isRanges = to - from >= Math.max(LEAST_RANGE_MESSAGES, LEAST_MESSAGES_A_RANGE * ranges);
  if (isRanges) writer.varint(to - from);
  for (let at = from, last = -1; at < to; at++) {
    const first = seqs[at];
    writer.varint(first - last - 1);
    while (isRanges && at + 1 < to && seqs[at + 1] - seqs[at] <= nearby) at++;
    last = seqs[at];
    if (isRanges) writer.varint(last - first);
  }
  return isRanges;
}
