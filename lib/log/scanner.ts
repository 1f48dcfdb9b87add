// One pass over the live messages of a log, in either direction. Every read and every policy goes through it.

import type { Damage } from "../api/stream.js";
import { Chunk, type ChunkOrDamage, type DamagedRange } from "../block/chunk.js";
import { WEIGHT_PER_MESSAGE } from "../block/columns/reader.js";
import type { Span } from "../block/span.js";
import { closedError } from "../message/errors.js";
import type { SubjectFilter } from "../message/subjects.js";
import { firstWhere } from "../util/search.js";
import type { Block } from "./blocks/block.js";
import { aboveFloor } from "./blocks/damage.js";
import type { ReadBuffer } from "./blocks/read-buffer.js";
import type { StreamEnv } from "./environment.js";
import type { Catalog } from "./state/catalog.js";
import type { BlockView } from "./views.js";

/** Which live messages to visit. */
export interface ScanOptions {
  /** Inclusive, and `from` is the higher in reverse. */
  from: number;
  to: number;
  reverse?: boolean;
  filter?: SubjectFilter;
  /** One pass over much: keeps out of the cache, and checks the footers of the blocks that it crosses. */
  streaming?: boolean;
  /** Ends after the first span that had a match. */
  oneSpan?: boolean;
  /** Spans that will not be cached are read into this, so a chunk is good only until the next. The caller ends it. */
  buffer?: ReadBuffer;
  /** In a forward scan, this is offered each whole run of matches before the visitor. It returns whether it took them. */
  onRun?: (chunk: Chunk, start: number, end: number, block: BlockView) => boolean;
  /** Returns whether to go on past it. Without this, damage is passed over. */
  onDamage?: (damage: Damage, block: BlockView) => boolean;
}

/** Called with a message's place in its chunk. Returns whether to go on. */
export type Visitor = (chunk: Chunk, i: number, block: BlockView) => boolean;

export interface ScanSource {
  readonly env: StreamEnv;
  readonly catalog: Catalog;
  /** Bad bytes may only mean that the file was replaced. Resolves with the block retired if so. */
  refreshIfReplaced(block: Block): Promise<void>;
  reportDamage(block: Block, damage: Damage): void;
}

/**
 * A scanner holds a sequence, not a place in a file, so blocks may be replaced under it:
 * after every wait it checks its block, and it decides what lives only between waits.
 */
export class Scanner {
  readonly #source: ScanSource;
  readonly #options: ScanOptions;
  readonly #visitor: Visitor;
  readonly #step: 1 | -1;
  #position: number;
  #stopped = false;
  #matched = false;
  /** A footer's list of subjects costs more than a chunk, so it is consulted only after a chunk had no match. */
  #consultFooters = false;

  constructor(source: ScanSource, options: ScanOptions, visitor: Visitor) {
    this.#source = source;
    this.#options = options;
    this.#visitor = visitor;
    this.#step = options.reverse ? -1 : 1;
    this.#position = options.from;
  }

  /** Returns the sequence to go on from, which is past `to` if there is no more. */
  async run(): Promise<number> {
    const { env } = this.#source;
    const { filter, streaming, oneSpan } = this.#options;
    for (let block = this.#nextBlock(); block; block = this.#nextBlock()) {
      const spans = block.knownSpans() ?? (await block.spans());
      if (filter && this.#consultFooters) {
        const [first, last] = await block.seqsMatching(filter);
        if (block.retired) continue;
        if (!this.#enter(first, last)) {
          this.#leave(block);
          continue;
        }
      }
      if (block.retired) continue;
      const span = this.#spanAt(spans);
      if (!span) {
        this.#leave(block);
        continue;
      }
      if (!this.#enter(span.firstSeq, span.lastSeq)) continue;

      // The totals leave out what is bad on disk, so a scan must not find it in the cache.
      const cached = block.damage.length === 0 ? env.cache.get<ChunkOrDamage[]>(span) : undefined;
      const parts = cached ?? (await this.#load(block, span));
      if (streaming && block.sealed && span === spans.at(-1)) await block.scrub();
      if (block.retired) continue;
      if (filter && !this.#consultFooters && !(parts[0] instanceof Chunk) && block.sealed) {
        this.#consultFooters = true;
        continue;
      }
      const from = this.#position;
      this.#matched = false;
      for (let at = this.#step > 0 ? 0 : parts.length - 1; parts[at] && !this.#stopped; at += this.#step) {
        const part = parts[at];
        if (part instanceof Chunk) this.#visitChunk(part, block);
        else this.#meetDamage(part, block);
      }
      if (!this.#stopped) this.#leave(span);
      this.#consultFooters = !this.#matched;
      this.#stopped ||= oneSpan === true && this.#matched;
      const pause = env.pacer.spend(1024 + 128 * Math.min(span.messages, Math.abs(this.#position - from)));
      if (pause) await pause;
    }
    return this.#position;
  }

  /** Moves on to the next sequence that may live, and returns its block. */
  #nextBlock(): Block | undefined {
    const { catalog } = this.#source;
    const step = this.#step;
    while (!this.#stopped && this.#enter(catalog.floor, catalog.lastSeq)) {
      const block = catalog.blockAt(this.#position);
      if (block.retired) throw closedError();
      if (!this.#enter(block.firstSeq, block.lastSeq)) {
        // In reverse, a gap between blocks can only lie below the floor.
        if (step < 0) break;
        continue;
      }
      this.#position = block.dead.skip(this.#position, step);
      const mayHold = block.messages > 0 || block.damage.length > 0 || block.totalsAreStale;
      if (mayHold && this.#enter(Math.max(block.firstSeq, catalog.floor), block.lastSeq)) return block;
      this.#leave(block);
    }
    if (!this.#stopped) this.#position = this.#options.to + step;
    return undefined;
  }

  /** Moves forward into a range, and returns whether that leaves it in both the range and the route. */
  #enter(first: number, last: number): boolean {
    if (this.#step > 0) {
      this.#position = Math.max(this.#position, first);
      return this.#position <= Math.min(last, this.#options.to);
    }
    this.#position = Math.min(this.#position, last);
    return this.#position >= Math.max(first, this.#options.to);
  }

  #leave({ firstSeq, lastSeq }: { firstSeq: number; lastSeq: number }): void {
    const { to } = this.#options;
    if (this.#step > 0) this.#position = Math.max(this.#position, Math.min(lastSeq, to) + 1);
    else this.#position = Math.min(this.#position, Math.max(firstSeq, to) - 1);
  }

  #spanAt(spans: readonly Span[]): Span | undefined {
    const position = this.#position;
    if (this.#step > 0) return spans[firstWhere(spans.length, (at) => spans[at].lastSeq >= position)];
    return spans[firstWhere(spans.length, (at) => spans[at].firstSeq > position) - 1];
  }

  async #load(block: Block, span: Span): Promise<ChunkOrDamage[]> {
    const { env } = this.#source;
    const pause = env.pacer.spend(span.bytes / 2);
    if (pause) await pause;
    const { streaming, buffer } = this.#options;
    const isKept = env.cache.wants(span, span.bytes + WEIGHT_PER_MESSAGE * span.messages, !streaming);
    const parts = await block.read(span, isKept ? undefined : buffer?.renewFor(span));
    let weight = 0;
    for (const part of parts) weight += part instanceof Chunk ? part.weight : Number.NaN;
    if (Number.isNaN(weight)) await this.#source.refreshIfReplaced(block);
    else if (isKept && !block.retired) env.cache.set(span, parts, weight);
    return parts;
  }

  #visitChunk(chunk: Chunk, block: Block): void {
    const { columns } = chunk;
    const { filter, to, onRun } = this.#options;
    const step = this.#step;
    if (filter?.literal !== undefined && !columns.subjects.mayHave(filter.literal)) return;
    const low = Math.max(this.#source.catalog.floor, step > 0 ? this.#position : to);
    const start = columns.positionOf(low);
    const end = columns.positionOf((step > 0 ? to : this.#position) + 1);
    const dead = block.dead.overlaps(columns.firstSeq, columns.lastSeq) ? block.dead : undefined;
    if (step > 0 && !filter && !dead && start < end && onRun?.(chunk, start, end, block)) {
      this.#matched = true;
      return;
    }
    for (let i = step > 0 ? start : end - 1; i >= start && i < end; i += step) {
      if (dead?.has(columns.seqAt(i)) || (filter && !filter.matches(columns.subjectAt(i)))) continue;
      this.#matched = true;
      if (this.#visitor(chunk, i, block)) continue;
      this.#position = columns.seqAt(i) + step;
      this.#stopped = true;
      return;
    }
  }

  #meetDamage(range: DamagedRange, block: Block): void {
    const { floor } = this.#source.catalog;
    const damage = aboveFloor(block.damageAt(range), floor);
    if (block.isLoss(damage, floor)) this.#source.reportDamage(block, damage);
    const [low, high] = this.#step > 0 ? [this.#position, this.#options.to] : [this.#options.to, this.#position];
    if (block.dead.skip(Math.max(range.firstSeq, floor, low)) > Math.min(range.lastSeq, high)) return;
    this.#enter(range.firstSeq, range.lastSeq);
    this.#stopped = this.#options.onDamage?.(damage, block) === false;
  }
}
