// The index of a block of frames, which is kept in memory.
//
// Appends do nothing for it. Each of its tables is made by the first lookup that needs it, and a later lookup first
// adds the frames that have been written since, so a stream that is never searched pays nothing.

import { Chunk, type ChunkOrDamage } from "../../block/chunk.js";
import type { Columns } from "../../block/columns/reader.js";
import { INDEXED_KEY_BYTES, type Term } from "../../block/index/term.js";
import type { Span } from "../../block/span.js";
import { detached } from "../../util/detached.js";
import type { Pacer } from "../../util/pacer.js";
import { RangeSet } from "../../util/range-set.js";
import { firstWhere } from "../../util/search.js";
import type { Query } from "../query.js";

/** The block, as far as its index needs it. */
export interface FrameSource {
  readonly lastSeq: number;
  knownSpans(): readonly Span[];
  load(span: Span, streaming: boolean): Promise<ChunkOrDamage[]>;
}

/** What a table lists messages under: their key, their subject, or so many of their subject's first tokens. */
type Field = "key" | "subject" | number;

const NOTHING = new RangeSet();
// A longer prefix is looked up by its first tokens, which bounds the number of tables.
const MAX_PREFIX_TOKENS = 4;

export class ActiveIndex {
  readonly #source: FrameSource;
  readonly #pacer: Pacer;
  readonly #tables = new Map<Field, Table>();

  constructor(source: FrameSource, pacer: Pacer) {
    this.#source = source;
    this.#pacer = pacer;
  }

  /** Sequences among which are all of the query's matches, as of the call. It is undefined if any may match. */
  candidates({ subjects: all, key }: Query): RangeSet | undefined | Promise<RangeSet | undefined> {
    const { lastSeq } = this.#source;
    // A filter that starts with a wildcard has an empty prefix, which rules nothing out.
    const subjects = all.length > 0 && all[0].text === "" ? [] : all;
    const tables = subjects.map((term) => this.#table(fieldOf(term)));
    if (key) tables.push(this.#table("key"));
    if (tables.every((table) => table.lastSeq >= lastSeq)) return this.#find(subjects, key);
    return this.#update(tables, lastSeq).then(() => this.#find(subjects, key));
  }

  /** Exactly the sequences stored on one subject, or undefined if some frames cannot be read. They must not be changed. */
  async seqsOn(subject: Term): Promise<RangeSet | undefined> {
    const table = this.#table("subject");
    await this.#update([table], this.#source.lastSeq);
    return table.isExact ? table.get(subject) : undefined;
  }

  #find(subjects: readonly Term[], key: Term | undefined): RangeSet | undefined {
    const byKey = key && this.#table("key").get(key);
    if (subjects.length === 0) return byKey;
    const bySubject = union(subjects.map((term) => this.#table(fieldOf(term)).get(term)));
    return byKey ? bySubject.intersection(byKey) : bySubject;
  }

  #table(field: Field): Table {
    let table = this.#tables.get(field);
    if (!table) {
      table = new Table(field);
      this.#tables.set(field, table);
    }
    return table;
  }

  /** Lookups may do this at the same time, since a table ignores the messages that it has already. */
  async #update(tables: readonly Table[], lastSeq: number): Promise<void> {
    for (const table of tables) {
      while (table.lastSeq < lastSeq) {
        const spans = this.#source.knownSpans();
        const span = spans[firstWhere(spans.length, (at) => spans[at].lastSeq > table.lastSeq)];
        if (span) table.add(await this.#source.load(span, false));
        table.lastSeq = Math.max(table.lastSeq, span?.lastSeq ?? lastSeq);
        const pause = this.#pacer.spend(1024 + 128 * (span?.messages ?? 0));
        if (pause) await pause;
      }
    }
  }
}

/** The sequences of a block's messages by one field. */
class Table {
  /** Every message up to here has been added. */
  lastSeq = 0;
  readonly #field: Field;
  /** A term that has one message takes only a number. */
  readonly #seqs = new Map<string, number | RangeSet>();
  /** These could not be read, and so may hold any term. */
  readonly #unreadable = new RangeSet();

  constructor(field: Field) {
    this.#field = field;
  }

  get isExact(): boolean {
    return this.#unreadable.isEmpty;
  }

  add(chunks: readonly ChunkOrDamage[]): void {
    for (const chunk of chunks) {
      if (chunk instanceof Chunk) this.#addMessages(chunk.columns);
      else if (chunk.firstSeq <= chunk.lastSeq) this.#unreadable.add(chunk.firstSeq, chunk.lastSeq);
    }
  }

  /** The caller must not change the result. */
  get(term: Term): RangeSet {
    const found = this.#seqs.get(this.#shorten(term.text));
    const seqs = typeof found === "number" ? RangeSet.of([found, found]) : (found ?? NOTHING);
    return this.#unreadable.isEmpty ? seqs : union([seqs, this.#unreadable]);
  }

  #addMessages(columns: Columns): void {
    if (this.#field === "key" && !columns.keys) return;
    for (let i = columns.positionOf(this.lastSeq + 1); i < columns.count; i++) {
      const text = this.#field === "key" ? columns.keyAt(i) : columns.subjectAt(i);
      if (text === undefined) continue;
      const term = this.#shorten(text);
      const seq = columns.seqAt(i);
      const known = this.#seqs.get(term);
      if (known === undefined) this.#seqs.set(term.length < text.length ? detached(term) : term, seq);
      else if (typeof known === "number") this.#seqs.set(term, RangeSet.of([known, known, seq, seq]));
      else known.add(seq);
    }
  }

  /** The part of a subject, prefix or key that the table goes by. */
  #shorten(text: string): string {
    const field = this.#field;
    if (field === "subject") return text;
    if (field === "key") return text.length > INDEXED_KEY_BYTES ? text.slice(0, INDEXED_KEY_BYTES) : text;
    let end = text.indexOf(".");
    for (let tokens = 1; tokens < field && end >= 0; tokens++) end = text.indexOf(".", end + 1);
    return text.slice(0, end + 1);
  }
}

function fieldOf({ isPrefix, text }: Term): Field {
  return isPrefix ? Math.min(MAX_PREFIX_TOKENS, text.split(".").length - 1) : "subject";
}

function union(sets: readonly RangeSet[]): RangeSet {
  if (sets.length === 1) return sets[0];
  const all = new RangeSet();
  for (const set of sets) all.addAll(set);
  return all;
}
