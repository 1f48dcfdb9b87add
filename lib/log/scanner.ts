// One pass over the live messages of a log, in either direction. Reads and policies use it, except for a `get`
// whose small chunk can be read without waiting (`Log.peek`).

import type { Damage } from "../api/stream.js";
import { Chunk, type ChunkOrDamage, type DamagedRange } from "../block/chunk.js";
import { hasLargeChunks } from "../block/compression.js";
import type { Span } from "../block/span.js";
import { closedError } from "../message/errors.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { RangeSet } from "../util/range-set.js";
import { firstWhere } from "../util/search.js";
import { BlockSearch } from "./block-search.js";
import type { Block } from "./blocks/block.js";
import { aboveFloor } from "./blocks/damage.js";
import { ReadBuffer } from "./blocks/read-buffer.js";
import type { StreamEnv } from "./environment.js";
import { Query } from "./query.js";
import type { Catalog } from "./state/catalog.js";
import type { BlockView } from "./views.js";

// Up to this many sequences, reading small chunks one by one is cheaper than reading a whole span.
const SHORT_RANGE = 64;
// Up to this many sequences, reading the frames is cheaper than keeping up an index of them.
export const UNINDEXED_RANGE = 256;
// If more than this share of a block's messages are candidates, most chunks have one, and whole spans are read.
const DENSE_SHARE = 1 / 32;

/** Which live messages to visit. */
export interface ScanOptions {
  /** Both are inclusive, and `from` is the higher in reverse. */
  from: number;
  to: number;
  reverse?: boolean;
  filter?: SubjectFilter;
  key?: string;
  /** The scan is one pass over much. It keeps out of the cache, and checks the footers of the blocks that it crosses. */
  streaming?: boolean;
  /** In a forward scan, this is offered each whole run of matches before the visitor. It returns whether it took them. */
  onRun?: (chunk: Chunk, start: number, end: number) => boolean;
  /**
   * This is called after the messages of each read have been visited, and returns whether to go on. The chunks of that
   * read are good until it returns or, if their bodies are packed, until its promise resolves.
   */
  afterRead?: () => boolean | Promise<boolean>;
  /** This returns whether to go on past the damage. Without it, damage is passed over. */
  onDamage?: (damage: Damage, block: BlockView) => boolean;
}

/** Is called with a message's place in its chunk, and returns whether to go on. The chunk's memory is soon reused. */
export type Visitor = (chunk: Chunk, i: number) => boolean;

export interface ScanSource {
  readonly env: StreamEnv;
  readonly catalog: Catalog;
  /** Bad bytes may only mean that the file was replaced. If it was, the block is retired by the time this resolves. */
  refreshIfReplaced(block: BlockView): Promise<void>;
  reportDamage(block: BlockView, damage: Damage): void;
}

/** What a block's index said. It covers the sequences up to `lastSeq`, since an active block may have grown since. */
interface Lookup {
  block: Block;
  lastSeq: number;
  candidates: RangeSet | undefined;
  isDense: boolean;
}

/**
 * A scanner holds a sequence, not a place in a file, so blocks may be replaced under it: after every wait it checks
 * its block, and it decides what lives only between waits.
 */
export class Scanner {
  readonly #source: ScanSource;
  readonly #options: ScanOptions;
  readonly #visitor: Visitor;
  readonly #query: Query | undefined;
  readonly #search: BlockSearch | undefined;
  readonly #step: 1 | -1;
  #position: number;
  #lookup: Lookup | undefined;
  #stopped = false;
  #matched = false;

  constructor(source: ScanSource, options: ScanOptions, visitor: Visitor) {
    this.#source = source;
    this.#options = options;
    this.#visitor = visitor;
    this.#query = Query.of(options.filter, options.key);
    this.#step = options.reverse ? -1 : 1;
    this.#search = this.#query && new BlockSearch(this.#query);
    this.#position = options.from;
  }

  /** Returns the sequence to go on from, which is past `to` if there is no more. */
  async run(): Promise<number> {
    const { pacer } = this.#source.env;
    const query = this.#query;
    const buffer = new ReadBuffer();
    for (let block = this.#nextBlock(); block; block = this.#nextBlock()) {
      if (query && this.#needsLookup(query, block)) {
        const { lastSeq } = block;
        const found = block.candidates(query);
        this.#takeLookup(block, lastSeq, found instanceof Promise ? await found : found);
        continue;
      }
      if (this.#skipToCandidate(block)) continue;

      const from = this.#position;
      const readsLittle = this.#readsLittle(block);
      const atOnce = readsLittle ? block.smallChunkNow(from, this.#step) : undefined;
      const reading = readsLittle && !atOnce ? block.smallChunk(from, this.#step) : undefined;
      const chunk = reading ? await reading : atOnce;
      if (block.retired) continue;
      this.#matched = false;
      if (chunk) {
        this.#visitChunk(chunk, block);
        if (!this.#stopped) this.#leave(chunk.columns.firstSeq, chunk.columns.lastSeq);
      } else if (!(await this.#visitSpan(block, buffer))) continue;

      if (query && !this.#matched) query.isSelective = true;
      const goesOn = this.#options.afterRead?.() ?? true;
      if (!(typeof goesOn === "boolean" ? goesOn : await goesOn)) this.#stopped = true;
      const pause = pacer.spend(2048 + 128 * Math.min(chunk?.columns.count ?? 2048, Math.abs(this.#position - from)));
      if (pause) await pause;
    }
    buffer.end();
    const merging = this.#search?.finish(this.#source.catalog.blocks, pacer);
    if (merging) await merging;
    return this.#position;
  }

  /** Moves on to the next sequence that may live and match, and returns its block. */
  #nextBlock(): Block | undefined {
    const { catalog } = this.#source;
    const step = this.#step;
    while (!this.#stopped && this.#enter(catalog.floor, catalog.lastSeq)) {
      const block = this.#blockLookedUp() ?? this.#firstNotRuledOut(catalog.positionOf(this.#position));
      if (!block) break;
      if (block.retired) throw closedError();
      if (!this.#enter(block.firstSeq, block.lastSeq)) {
        // In reverse, a gap between blocks can only lie below the floor.
        if (step < 0) break;
        continue;
      }
      this.#position = block.dead.skip(this.#position, step);
      const mayHold = block.messages > 0 || block.damage.length > 0 || block.totalsAreStale;
      if (mayHold && this.#enter(Math.max(block.firstSeq, catalog.floor), block.lastSeq)) return block;
      this.#leave(block.firstSeq, block.lastSeq);
    }
    if (!this.#stopped) this.#position = this.#options.to + step;
    return undefined;
  }

  /** The block whose index was last asked, while the position is still within what it said. */
  #blockLookedUp(): Block | undefined {
    const lookup = this.#lookup;
    const position = this.#position;
    return lookup && !lookup.block.retired && position >= lookup.block.firstSeq && position <= lookup.lastSeq
      ? lookup.block
      : undefined;
  }

  /** Goes from a position in the catalog to the first block in the scan's range whose filter may hold the query. */
  #firstNotRuledOut(start: number): Block | undefined {
    const { catalog } = this.#source;
    if (!this.#search) return catalog.blocks[start];
    const end = catalog.positionOf(this.#options.to) + this.#step;
    const at = this.#search.first(catalog.blocks, start, end, this.#step);
    return at === end ? undefined : catalog.blocks[at];
  }

  #needsLookup(query: Query, block: Block): boolean {
    if (!query.isSelective || this.#lookupFor(block)) return false;
    const { to } = this.#options;
    const end = this.#step > 0 ? Math.min(to, block.lastSeq) : Math.max(to, block.firstSeq);
    return block.sealed || Math.abs(end - this.#position) > UNINDEXED_RANGE;
  }

  #takeLookup(block: Block, lastSeq: number, candidates: RangeSet | undefined): void {
    const isDense = candidates?.exceeds(DENSE_SHARE * block.storedMessages) ?? true;
    this.#lookup = { block, lastSeq, candidates, isDense };
  }

  /** What the block's index said, if that covers the position. */
  #lookupFor(block: Block): Lookup | undefined {
    const lookup = this.#lookup;
    return lookup?.block === block && this.#position <= lookup.lastSeq ? lookup : undefined;
  }

  /** Moves to the block's next candidate, or past its last. Returns whether the position has changed. */
  #skipToCandidate(block: Block): boolean {
    const lookup = this.#lookupFor(block);
    const next = lookup?.candidates?.seek(this.#position, this.#step);
    if (!lookup || next === undefined || next === this.#position) return false;
    this.#leave(Math.max(next + 1, block.firstSeq), Math.min(next - 1, lookup.lastSeq));
    return true;
  }

  /** Whether so little is wanted here that a single small chunk should be read. */
  #readsLittle(block: Block): boolean {
    if (!this.#options.streaming || Math.abs(this.#options.to - this.#position) < SHORT_RANGE) return true;
    // Until a wildcard has matched something, it may well match next to nothing.
    return this.#query !== undefined && !(this.#lookupFor(block)?.isDense ?? this.#matched);
  }

  /** Reads the span at the position and visits its messages. Returns false if it has visited none, and must look again. */
  async #visitSpan(block: Block, buffer: ReadBuffer): Promise<boolean> {
    const spans = block.knownSpans() ?? (await block.spans());
    if (block.retired) return false;
    const span = this.#spanAt(spans);
    if (!span) this.#leave(block.firstSeq, block.lastSeq);
    if (!span || !this.#enter(span.firstSeq, span.lastSeq)) return false;

    const streaming = this.#options.streaming === true && this.#lookupFor(block)?.isDense !== false;
    let chunks = block.cached(span);
    // A large chunk takes milliseconds and megabytes to decode, so a crowd of lookups must not all start at once.
    if (block.sealed && hasLargeChunks(block.setting) && (chunks?.some(isPacked) ?? true)) {
      await this.#source.env.pacer.ownTurn();
      if (block.retired) return false;
    }
    chunks ??= await this.#load(block, span, streaming, buffer);
    if (streaming && block.sealed && span === spans[spans.length - 1]) await block.scrub();
    if (block.retired) return false;
    const step = this.#step;
    for (let at = step > 0 ? 0 : chunks.length - 1; at >= 0 && at < chunks.length && !this.#stopped; at += step) {
      const chunk = chunks[at];
      if (chunk instanceof Chunk) this.#visitChunk(chunk, block);
      else this.#meetDamage(chunk, block);
    }
    if (!this.#stopped) this.#leave(span.firstSeq, span.lastSeq);
    return true;
  }

  /** Moves forward into a range, and returns whether that leaves the position in both that range and the scan's. */
  #enter(first: number, last: number): boolean {
    if (this.#step > 0) {
      this.#position = Math.max(this.#position, first);
      return this.#position <= Math.min(last, this.#options.to);
    }
    this.#position = Math.min(this.#position, last);
    return this.#position >= Math.max(first, this.#options.to);
  }

  /** Moves past a range, but no further than just past the scan's end. */
  #leave(first: number, last: number): void {
    const { to } = this.#options;
    if (this.#step > 0) this.#position = Math.max(this.#position, Math.min(last, to) + 1);
    else this.#position = Math.min(this.#position, Math.max(first, to) - 1);
  }

  #spanAt(spans: readonly Span[]): Span | undefined {
    const position = this.#position;
    if (this.#step > 0) return spans[firstWhere(spans.length, (at) => spans[at].lastSeq >= position)];
    return spans[firstWhere(spans.length, (at) => spans[at].firstSeq > position) - 1];
  }

  async #load(block: Block, span: Span, streaming: boolean, buffer: ReadBuffer): Promise<ChunkOrDamage[]> {
    const pause = this.#source.env.pacer.spend(span.bytes / 2);
    if (pause) await pause;
    buffer.end();
    const chunks = await block.load(span, streaming, buffer);
    if (!chunks.every((chunk) => chunk instanceof Chunk)) await this.#source.refreshIfReplaced(block);
    return chunks;
  }

  #visitChunk(chunk: Chunk, block: Block): void {
    const { columns } = chunk;
    const { to, onRun } = this.#options;
    const step = this.#step;
    const low = Math.max(this.#source.catalog.floor, step > 0 ? this.#position : to);
    const start = columns.positionOf(low);
    const end = columns.positionOf((step > 0 ? to : this.#position) + 1);
    const dead = block.dead.overlaps(columns.firstSeq, columns.lastSeq) ? block.dead : undefined;
    if (step > 0 && !this.#query && !dead && start < end && onRun?.(chunk, start, end)) {
      this.#matched = true;
      return;
    }
    const lookup = this.#lookupFor(block);
    const candidates = lookup && columns.lastSeq <= lookup.lastSeq ? lookup.candidates : undefined;
    for (let i = step > 0 ? start : end - 1; i >= start && i < end; i += step) {
      const seq = columns.seqAt(i);
      const next = candidates ? candidates.seek(seq, step) : seq;
      if (next !== seq) {
        if (next < columns.firstSeq || next > columns.lastSeq) return;
        // This lands one step short of the next candidate, since the loop takes that step.
        i = step > 0 ? columns.positionOf(next) - 1 : columns.positionOf(next + 1);
        continue;
      }
      if (dead?.has(seq) || this.#query?.matches(columns, i) === false) continue;
      this.#matched = true;
      if (this.#visitor(chunk, i)) continue;
      this.#position = seq + step;
      this.#stopped = true;
      return;
    }
  }

  #meetDamage(range: DamagedRange, block: Block): void {
    const { floor } = this.#source.catalog;
    const damage = aboveFloor(block.damageAt(range), floor);
    if (block.isLoss(damage, floor)) this.#source.reportDamage(block, damage);
    const [low, high] = this.#step > 0 ? [this.#position, this.#options.to] : [this.#options.to, this.#position];
    const [first, last] = [Math.max(range.firstSeq, floor, low), Math.min(range.lastSeq, high)];
    if (block.dead.skip(first) > last) return;
    // The index shows whether any of what was lost would have matched.
    const lookup = this.#lookupFor(block);
    if (lookup && last <= lookup.lastSeq && lookup.candidates?.overlaps(first, last) === false) return;
    this.#enter(range.firstSeq, range.lastSeq);
    this.#stopped = this.#options.onDamage?.(damage, block) === false;
  }
}

function isPacked(chunk: ChunkOrDamage): boolean {
  return chunk instanceof Chunk && chunk.isPacked;
}
