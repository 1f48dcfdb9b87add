// The blocks of a log and their live totals. Every change to either goes through a method here.
// `views.ts` describes the public fields.

import type { Damage } from "../../api/stream.js";
import type { RemovalRecord } from "../../block/control-record.js";
import type { Span } from "../../block/span.js";
import type { Pacer } from "../../util/pacer.js";
import { RangeSet } from "../../util/range-set.js";
import { firstWhere } from "../../util/search.js";
import type { ActiveBlock } from "../blocks/active-block.js";
import type { Block } from "../blocks/block.js";
import type { BlockView, CatalogView } from "../views.js";
import { countLive } from "./live-count.js";
import type { SubjectTable } from "./subject-table.js";

/** A number of messages that a commit removes, and their logical bytes. */
export interface Removed {
  messages: number;
  bytes: number;
}

export class Catalog implements CatalogView {
  readonly blocks: Block[];
  floor = 1;
  gapSeq = 0;
  messages = 0;
  bytes = 0;
  oldestTime = 0;
  nextExpiry = Number.POSITIVE_INFINITY;
  subjects: SubjectTable | undefined;
  /** Damage has been found that the live totals do not show yet. */
  totalsAreStale = false;
  /** This rises whenever blocks come or go. */
  revision = 0;
  #removedSince: RangeSet | undefined;

  constructor(blocks: Block[]) {
    this.blocks = blocks;
  }

  get active(): ActiveBlock {
    return this.blocks[this.blocks.length - 1] as ActiveBlock;
  }

  get closed(): Block[] {
    return this.blocks.slice(0, -1);
  }

  get lastSeq(): number {
    return this.active.lastSeq;
  }

  positionOf(seq: number): number {
    return firstWhere(this.blocks.length - 1, (at) => this.blocks[at].lastSeq >= seq);
  }

  blockAt(seq: number): Block {
    return this.blocks[this.positionOf(seq)];
  }

  /** The block behind a view, unless it has left the catalog. */
  resolve(view: BlockView): Block | undefined {
    const block = this.blocks[firstWhere(this.blocks.length, (at) => this.blocks[at].index >= view.index)];
    return block === view ? block : undefined;
  }

  /** Collects removals until the function returned is called. The blocks forget theirs when they are rewritten. */
  trackRemovals(): () => void {
    this.#removedSince = new RangeSet();
    return () => {
      this.#removedSince = undefined;
    };
  }

  wasRemovedSinceTracking(seq: number): boolean {
    return this.#removedSince?.has(seq) ?? false;
  }

  /** Brings the live totals into line with a commit. `removed` is keyed by the first sequence of each block. */
  applyCommit(messages: number, bytes: number, removed: ReadonlyMap<number, Removed>): void {
    for (const [firstSeq, totals] of removed) {
      const block = this.blockAt(firstSeq);
      block.messages -= totals.messages;
      block.bytes -= totals.bytes;
    }
    this.messages = messages;
    this.bytes = bytes;
    this.nextExpiry = Math.min(this.nextExpiry, this.active.nextExpiry);
  }

  /** Applies a removal that was read from a file. It does not say how large the messages were, so totals go stale. */
  applyStoredRemoval(record: RemovalRecord, recordedIn: Block): void {
    const from = this.positionOf(this.floor);
    for (const block of this.markRemoved(record, recordedIn)) block.totalsAreStale = true;
    if (record.floor === 0) return;
    for (const block of this.blocks.slice(from, this.positionOf(this.floor) + 1)) block.totalsAreStale = true;
  }

  /** Records all that is now known to be wrong with a block. Unreadable messages are not counted as live. */
  markDamaged(block: Block, damage: Damage[]): void {
    block.damage = damage;
    block.totalsAreStale = true;
    this.totalsAreStale = true;
    this.subjects = undefined;
  }

  /** Forgets damage that cost no message, now that the file has been mended. */
  markHealed(block: Block): void {
    block.damage = [];
  }

  /** Records when each of a block's spans next has a message expire, after a sweep has looked at them. */
  tightenExpiry(view: BlockView, spans: readonly Span[], soonest: ReadonlyMap<Span, number>): void {
    for (const [span, time] of soonest) span.nextExpiry = time;
    const block = this.resolve(view);
    if (!block) return;
    // The active block may have gained spans since the sweep.
    const live = (block.sealed ? spans : (block.knownSpans() ?? [])).filter(({ lastSeq }) => lastSeq >= this.floor);
    block.nextExpiry = live.reduce((earliest, span) => Math.min(earliest, span.nextExpiry), Number.POSITIVE_INFINITY);
  }

  /** Counts the live messages of every block whose totals are stale. No commit may run meanwhile. */
  async recomputeTotals(pacer: Pacer, onDamaged: (block: Block) => void = () => {}): Promise<void> {
    for (const block of this.blocks.filter((each) => each.totalsAreStale)) {
      const { messages, bytes, storesRemoved, whole } = await countLive(block, this.floor, pacer);
      if (!whole) onDamaged(block);
      // Marks on messages that a rewrite has already left out would keep their removal records alive for nothing.
      if (!storesRemoved && whole) block.dead = new RangeSet();
      block.messages = messages;
      block.bytes = bytes;
      block.totalsAreStale = false;
    }
    this.sumBlocks();
    this.totalsAreStale = this.blocks.some((block) => block.totalsAreStale);
  }

  /** Marks messages as removed, and returns the blocks in which any of them still lived. It changes no total. */
  markRemoved(record: RemovalRecord, recordedIn: Block): Block[] {
    this.floor = Math.max(this.floor, record.floor);
    this.gapSeq = Math.max(this.gapSeq, record.gapSeq);
    this.#removedSince?.addAll(record.removed);
    recordedIn.removals.addAll(record.removed.within(this.floor, recordedIn.firstSeq - 1));
    const touched: Block[] = [];
    this.eachShare(record.removed, (block, share) => {
      const news = share.without(block.dead);
      block.dead.addAll(news);
      if (!news.isEmpty) touched.push(block);
    });
    return touched;
  }

  /** Picks out the removals whose messages are still on disk, and which therefore still need a record. */
  stillStored(removals: RangeSet): RangeSet {
    const needed = new RangeSet();
    this.eachShare(removals, (block, share) => needed.addAll(share.without(share.without(block.dead))));
    return needed;
  }

  /** Visits each block with the sequences that fall in it, above the floor. */
  eachShare(seqs: RangeSet, visit: (block: Block, share: RangeSet) => void): void {
    if (seqs.isEmpty) return;
    for (let at = this.positionOf(seqs.first); at < this.blocks.length && this.blocks[at].firstSeq <= seqs.last; at++) {
      const block = this.blocks[at];
      if (seqs.overlaps(block.firstSeq, block.lastSeq))
        visit(block, seqs.within(Math.max(this.floor, block.firstSeq), block.lastSeq));
    }
  }

  add(block: ActiveBlock): void {
    this.blocks.push(block);
    this.revision++;
  }

  /** Puts one block, or none, in place of neighbouring ones. */
  replace(group: readonly Block[], ...replacement: Block[]): void {
    this.blocks.splice(this.blocks.indexOf(group[0]), group.length, ...replacement);
    this.revision++;
  }

  /** Derives the log's totals from those of its blocks. */
  sumBlocks(): void {
    this.nextExpiry = this.blocks.reduce(
      (soonest, block) => Math.min(soonest, block.nextExpiry),
      Number.POSITIVE_INFINITY,
    );
    this.messages = this.blocks.reduce((sum, block) => sum + block.messages, 0);
    this.bytes = this.blocks.reduce((sum, block) => sum + block.bytes, 0);
  }
}
