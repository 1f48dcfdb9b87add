// Finds a sealed block's messages by subject and by key.
//
// A block of format 1 has no index, and a damaged index cannot be used. For either, the same index is built in memory
// from the block's chunks, so that the lack costs only the time of one pass over them.

import { Chunk } from "../../block/chunk.js";
import { BloomFilters, BUCKET_BYTES } from "../../block/index/bloom.js";
import { type DecodedDirectory, decodeDirectory, type PagePlace } from "../../block/index/directory.js";
import type { PageCursor } from "../../block/index/page.js";
import type { Term } from "../../block/index/term.js";
import { type IndexedField, IndexWriter } from "../../block/index/writer.js";
import { isCorrupt } from "../../util/bytes.js";
import { RangeSet } from "../../util/range-set.js";
import { LoadingSlot } from "../cache.js";
import type { StreamEnv } from "../environment.js";
import type { Query } from "../query.js";
import type { BlockView } from "../views.js";
import type { BlockFilter } from "./block-filter.js";
import { type IndexPages, PagedIndex } from "./paged-index.js";
import { ReadBuffer } from "./read-buffer.js";

/** The block, as far as its index needs it. */
export interface IndexSource extends IndexPages, Pick<BlockView, "header" | "retired" | "spans" | "read"> {
  readonly subjectFilter: BlockFilter;
  readonly keyFilter: BlockFilter;
  /** The directory in the file: "empty" if no message has this field, and undefined if it is missing or damaged. */
  readDirectory(field: IndexedField): Promise<DecodedDirectory | "empty" | undefined>;
}

/** One subject of a block. */
export interface SubjectEntry {
  subject: string;
  /** How many messages the block stores on it, removed or not. */
  messages: number;
  /** If they were asked for, sequences among which those messages are. If there are as many, they are exactly those. */
  seqs: RangeSet | undefined;
}

interface Loaded {
  /** It is undefined if no message has the field. */
  index: PagedIndex | undefined;
  /** What an index built in memory could not read, and which may therefore hold any term. */
  unreadable: RangeSet | undefined;
  /** An index built in memory holds on to its filter, which cannot be read again from the file. */
  builtFilter?: BloomFilters;
  weight: number;
}

const EMPTY: Loaded = { index: undefined, unreadable: undefined, weight: 100 };
const EMPTY_FILTER = new BloomFilters(new Uint8Array(BUCKET_BYTES));
// With this few candidates by key, reading them is cheaper than asking the index of subjects too.
const FEW_CANDIDATES = 4;

export class SealedIndex {
  readonly #source: IndexSource;
  readonly #env: StreamEnv;
  readonly #subjects: LoadingSlot<Loaded>;
  readonly #keys: LoadingSlot<Loaded>;
  /** The index in the file has turned out to be damaged. */
  #isDamaged = false;

  constructor(source: IndexSource, env: StreamEnv) {
    this.#source = source;
    this.#env = env;
    this.#subjects = new LoadingSlot(env.cache, () => this.#load("subject"), weightOf);
    this.#keys = new LoadingSlot(env.cache, () => this.#load("key"), weightOf);
  }

  /** Sequences among which are all of the query's matches. */
  candidates(query: Query): RangeSet | Promise<RangeSet> {
    if (query.lastFound?.salt === this.#source.header.salt) return query.lastFound.candidates;
    return this.#candidatesNow(query) ?? this.#gather(query);
  }

  /** Answers the usual query, for one subject or for a key with few messages, if that needs no wait. */
  #candidatesNow({ filter, subjects, key }: Query): RangeSet | undefined {
    const term = key ?? (filter?.literal === undefined ? undefined : subjects[0]);
    const loaded = (key ? this.#keys : this.#subjects).get();
    if (!term || !loaded?.index || loaded.unreadable) return undefined;
    if (!this.#filterOf(key ? "key" : "subject").isLoaded) return undefined;
    const bounds = loaded.index.rangesNow(term, this.#source.header.firstSeq);
    const candidates = bounds && RangeSet.of(bounds);
    return key && filter && candidates?.exceeds(FEW_CANDIDATES) ? undefined : candidates;
  }

  async #gather(query: Query): Promise<RangeSet> {
    const { salt, firstSeq } = this.#source.header;
    const { filter, subjects, key } = query;
    const addRanges = (entry: PageCursor, bounds: number[]): void => entry.addRanges(firstSeq, bounds);
    let candidates = key && seqsOf(await this.#search("key", [key], addRanges));
    if (!candidates || (filter && candidates.exceeds(FEW_CANDIDATES))) {
      const addMatching = (entry: PageCursor, bounds: number[]): void => {
        if (!filter?.hasWildcards || filter.matches(entry.text)) addRanges(entry, bounds);
      };
      const bySubject = seqsOf(await this.#search("subject", subjects, addMatching));
      candidates = candidates ? candidates.intersection(bySubject) : bySubject;
    }
    query.lastFound = { salt, candidates };
    return candidates;
  }

  /** The subjects that match, or undefined if some of the block cannot be read. */
  async subjects({ filter, subjects: terms }: Query, withSeqs: boolean): Promise<SubjectEntry[] | undefined> {
    const { found, unreadable } = await this.#search("subject", terms, (entry, entries: SubjectEntry[]) => {
      const subject = entry.text;
      if (filter && !filter.matches(subject)) return;
      const bounds: number[] = [];
      if (withSeqs) entry.addRanges(this.#source.header.firstSeq, bounds);
      entries.push({ subject, messages: entry.messages, seqs: withSeqs ? RangeSet.of(bounds) : undefined });
    });
    return unreadable ? undefined : found;
  }

  /** Drops all that was read or built, so that the next lookup goes to the file again, or to the chunks if `isDamaged`. */
  forget(isDamaged = false): void {
    this.#isDamaged = isDamaged;
    drop(this.#subjects);
    drop(this.#keys);
    this.#source.subjectFilter.forget();
    this.#source.keyFilter.forget();
  }

  /** Collects from the terms' entries. If the index turns out to be damaged, it starts again on one built in memory. */
  async #search<T>(
    field: IndexedField,
    terms: readonly Term[],
    collect: (entry: PageCursor, found: T[]) => void,
  ): Promise<{ found: T[]; unreadable: RangeSet | undefined }> {
    const slot = field === "key" ? this.#keys : this.#subjects;
    const filter = this.#filterOf(field);
    // A filter that has left the cache comes back with its directory.
    if (!filter.isLoaded && slot.value && !slot.value.builtFilter) drop(slot);
    for (let isRebuilt = false; ; isRebuilt = true) {
      const loaded = slot.get() ?? (await slot.load());
      // A filter must not rule out the messages that could not be read.
      if (loaded.builtFilter && !loaded.unreadable && !this.#source.retired) filter.keep(loaded.builtFilter, slot);
      const found: T[] = [];
      try {
        for (const term of terms) {
          if (!filter.lacks(term)) await loaded.index?.search(term, (entry) => collect(entry, found));
        }
        return { found, unreadable: loaded.unreadable };
      } catch (error) {
        if (isRebuilt || !isCorrupt(error)) throw error;
        // Another lookup may have met the same damage, and started to rebuild already.
        if (!this.#isDamaged || slot.value === loaded) drop(slot);
        this.#isDamaged = true;
      }
    }
  }

  #filterOf(field: IndexedField): BlockFilter {
    return field === "key" ? this.#source.keyFilter : this.#source.subjectFilter;
  }

  async #load(field: IndexedField): Promise<Loaded> {
    const stored = this.#isDamaged ? undefined : await this.#source.readDirectory(field);
    if (!stored) return this.#build(field);
    if (!this.#source.retired) this.#filterOf(field).keep(stored === "empty" ? EMPTY_FILTER : stored.filter);
    if (stored === "empty") return EMPTY;
    const index = new PagedIndex(stored.directory, this.#source, this.#env.cache, this.#env.pacer);
    return { index, unreadable: undefined, weight: stored.directory.weight };
  }

  async #build(field: IndexedField): Promise<Loaded> {
    const { cache, pacer } = this.#env;
    const writer = new IndexWriter(field, this.#source.header.firstSeq);
    const [buffer, unreadable] = [new ReadBuffer(), new RangeSet()];
    for (const span of await this.#source.spans()) {
      for (const chunk of await this.#source.read(span, buffer)) {
        if (chunk instanceof Chunk) writer.add(chunk.columns, chunk.columns.positionsFrom(0));
        else if (chunk.firstSeq <= chunk.lastSeq) unreadable.add(chunk.firstSeq, chunk.lastSeq);
      }
      buffer.end();
      await pacer.spend(1024 + 128 * span.messages);
    }
    // A page's number serves as its offset.
    const pages: Buffer[] = [];
    const keep = (page: Buffer): PagePlace => ({ offset: pages.push(Buffer.from(page)) - 1, length: 1 });
    const { directory, filter } = decodeDirectory(await writer.finish(1, keep, pacer));
    const source: IndexPages = {
      readPageNow: ({ offset }) => pages[offset],
      readPage: async ({ offset }) => pages[offset],
    };
    return {
      index: new PagedIndex(directory, source, cache, pacer),
      unreadable: unreadable.isEmpty ? undefined : unreadable,
      builtFilter: filter,
      weight: pages.reduce((sum, page) => sum + 200 + page.length, directory.weight + filter.weight),
    };
  }
}

function weightOf({ weight }: Loaded): number {
  return weight;
}

function drop(slot: LoadingSlot<Loaded>): void {
  slot.value?.index?.forget();
  slot.forget();
}

function seqsOf({ found, unreadable }: { found: number[]; unreadable: RangeSet | undefined }): RangeSet {
  const seqs = RangeSet.of(found);
  if (unreadable) seqs.addAll(unreadable);
  return seqs;
}
