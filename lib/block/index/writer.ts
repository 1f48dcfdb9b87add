// Builds a block's index of subjects or of keys. page.ts and directory.ts describe the bytes.

import { ByteWriter } from "../../util/bytes.js";
import type { Pacer } from "../../util/pacer.js";
import { withRoom } from "../../util/typed-arrays.js";
import type { Columns } from "../columns/reader.js";
import type { Span } from "../span.js";
import { Interner } from "./interner.js";
import { type PageSink, PageWriter } from "./page-writer.js";
import { writeChunkRanges, writePostings } from "./postings.js";
import { sortTerms } from "./sort.js";
import { INDEXED_KEY_BYTES } from "./term.js";

// A page is searched from its start, which takes under a microsecond at this size.
const PAGE_BYTES = 1024;
// Beside the decoding of a large chunk, the search of a page of this size costs nothing, and it compresses far better.
const LARGE_PAGE_BYTES = 16 * 1024;
// Entries are written in steps of about this much work, as a pacer counts it.
const STEP_BYTES = 32 * 1024;
const NO_TERMS = new Int32Array(0);

export type IndexedField = "subject" | "key";

/** The sequences of the term that sorts to place `n` are at the positions from `firsts[n]` up to `firsts[n + 1]`. */
interface Groups {
  seqs: Float64Array;
  firsts: Int32Array;
}

export class IndexWriter {
  readonly #field: IndexedField;
  readonly #firstSeq: number;
  readonly #terms = new Interner();
  /** For each of the `count` messages, in order: its term's number, and its sequence less the block's first. */
  #termOf = new Int32Array(0);
  #seqs = new Float64Array(0);
  #count = 0;
  /** For each term, the last message that had it, counting from 1. */
  #lastUses = new Int32Array(0);
  /** Where the terms of the messages being added start and end. */
  #bounds = new Int32Array(0);

  constructor(field: IndexedField, firstSeq: number) {
    this.#field = field;
    this.#firstSeq = firstSeq;
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  /** Takes the next messages, and returns the numbers of the terms of those that have one. */
  add(columns: Columns, positions: readonly number[]): Int32Array {
    const before = this.#count;
    const words = this.#field === "subject" ? columns.subjects.words : columns.keys?.words;
    if (!words) return NO_TERMS;
    this.#termOf = withRoom(this.#termOf, before + positions.length);
    this.#seqs = withRoom(this.#seqs, before + positions.length);
    this.#bounds = withRoom(this.#bounds, 2 * positions.length);
    if (this.#field === "subject") this.#addSubjects(columns, positions);
    else this.#addKeys(columns, positions);
    const terms = this.#termOf.subarray(before, this.#count);
    this.#terms.number(words, this.#bounds, terms);
    return terms;
  }

  /**
   * Takes what `add` has just returned, and tells for each message how many messages back its term was last used. For
   * a new term, that reaches past the block's first message.
   */
  distancesOf(terms: Int32Array): Int32Array {
    this.#lastUses = withRoom(this.#lastUses, this.#terms.count);
    const lastUses = this.#lastUses;
    const distances = new Int32Array(terms.length);
    for (let at = 0, message = this.#count - terms.length + 1; at < terms.length; at++, message++) {
      distances[at] = message - lastUses[terms[at]];
      lastUses[terms[at]] = message;
    }
    return distances;
  }

  /**
   * Gives the pages to `sink`, and returns the directory. Messages of a common term that lie within `nearby` sequences
   * of each other share a range: they would be read together anyway. Given the block's `largeChunks`, it lists only
   * the chunks that hold a term with several messages.
   */
  async finish(nearby: number, sink: PageSink, pacer: Pacer, largeChunks?: readonly Span[]): Promise<Buffer> {
    const { count, names, starts } = this.#terms;
    const order = await sortTerms({ count, bytes: names.bytes, starts }, pacer);
    const groups = this.#groupByTerm(order);
    const pages = new PageWriter(
      names.bytes,
      largeChunks ? LARGE_PAGE_BYTES : PAGE_BYTES,
      this.#field === "subject",
      sink,
    );
    for (let at = 0; at < count; ) {
      at = this.#writeEntries(pages, order, at, groups, nearby, largeChunks);
      if (at < count) await pacer.spend(STEP_BYTES);
    }
    return pages.finish(largeChunks !== undefined);
  }

  #addSubjects(columns: Columns, positions: readonly number[]): void {
    const { starts } = columns.subjects;
    for (let at = 0; at < positions.length; at++) {
      const position = columns.subjectPosition(positions[at]);
      this.#push(at, starts[position], columns.subjects.byteLength(position), columns.seqAt(positions[at]));
    }
  }

  #addKeys(columns: Columns, positions: readonly number[]): void {
    const { keys } = columns;
    let at = 0;
    for (const i of positions) {
      if (keys?.has(i))
        this.#push(at++, keys.start(i), Math.min(keys.byteLength(i), INDEXED_KEY_BYTES), columns.seqAt(i));
    }
  }

  #push(at: number, start: number, length: number, seq: number): void {
    this.#bounds[2 * at] = start;
    this.#bounds[2 * at + 1] = start + length;
    this.#seqs[this.#count++] = seq - this.#firstSeq;
  }

  #groupByTerm(order: Int32Array): Groups {
    const [termOf, count] = [this.#termOf, this.#count];
    const groups = { seqs: new Float64Array(count), firsts: new Int32Array(order.length + 2) };
    const { seqs, firsts } = groups;
    const places = new Int32Array(order.length);
    for (let at = 0; at < order.length; at++) places[order[at]] = at;
    for (let at = 0; at < count; at++) firsts[places[termOf[at]] + 2]++;
    for (let at = 2; at < firsts.length; at++) firsts[at] += firsts[at - 1];
    for (let at = 0; at < count; at++) seqs[firsts[places[termOf[at]] + 1]++] = this.#seqs[at];
    return groups;
  }

  /** Writes one step's entries, from this place in `order` on, and returns the place of the next. */
  #writeEntries(
    pages: PageWriter,
    order: Int32Array,
    place: number,
    { seqs, firsts }: Groups,
    nearby: number,
    largeChunks: readonly Span[] | undefined,
  ): number {
    const { starts } = this.#terms;
    const postings = new ByteWriter();
    let at = place;
    for (let work = 0; at < order.length && work < STEP_BYTES; at++) {
      const term = order[at];
      const from = firsts[at];
      const to = firsts[at + 1];
      const isRanges =
        largeChunks && to - from > 1
          ? writeChunkRanges(postings, seqs.subarray(from, to), largeChunks, this.#firstSeq)
          : writePostings(postings, seqs, from, to, nearby);
      pages.add(starts[term], starts[term + 1] - 1, postings, isRanges);
      work += 64 + 4 * postings.length;
    }
    return at;
  }
}
