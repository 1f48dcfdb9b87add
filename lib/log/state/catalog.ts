import type { RemovalRecord } from "../../block/control-record.js";
import { RangeSet } from "../../util/range-set.js";
import { firstWhere } from "../../util/search.js";
import type { ActiveBlock } from "../blocks/active-block.js";
import type { Block } from "../blocks/block.js";
import type { SubjectTable } from "./subject-table.js";

/** The blocks of a log, and which of their messages live. Only what has been written is here. */
export class Catalog {
  /** In order. Their sequence ranges meet, except below the floor. The last is always the active block. */
  readonly blocks: Block[];
  /** Every sequence below this is removed. */
  floor = 1;
  /** The highest sequence that limits, a purge or tombstone expiry took. */
  gapSeq = 0;
  messages = 0;
  bytes = 0;
  /** No live message is older. A bound, which expiry tightens. */
  oldestTime = 0;
  /** No `ttlMs` of a live message runs out before this. */
  nextExpiry = Number.POSITIVE_INFINITY;
  /** Built when first needed. */
  subjects: SubjectTable | undefined;
  /** While set, it collects removals: the blocks forget theirs when they are rewritten. */
  removedSince: RangeSet | undefined;
  /** Rises whenever blocks come or go. */
  revision = 0;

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

  /** The position of the first block that reaches `seq`, or of the active block. */
  positionOf(seq: number): number {
    return firstWhere(this.blocks.length - 1, (at) => this.blocks[at].lastSeq >= seq);
  }

  blockAt(seq: number): Block {
    return this.blocks[this.positionOf(seq)];
  }

  /** Marks messages dead, and returns the blocks where that is news. Live totals are the caller's to put right. */
  markRemoved(record: RemovalRecord, recordedIn: Block): Block[] {
    this.floor = Math.max(this.floor, record.floor);
    this.gapSeq = Math.max(this.gapSeq, record.gapSeq);
    this.removedSince?.addAll(record.removed);
    recordedIn.removals.addAll(record.removed.within(this.floor, recordedIn.firstSeq - 1));
    const touched: Block[] = [];
    this.eachShare(record.removed, (block, share) => {
      const news = share.without(block.dead);
      block.dead.addAll(news);
      if (!news.isEmpty) touched.push(block);
    });
    return touched;
  }

  /** Those of the removals whose messages are still on disk, and so still need a record. */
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

  retotal(): void {
    this.nextExpiry = this.blocks.reduce(
      (soonest, block) => Math.min(soonest, block.nextExpiry),
      Number.POSITIVE_INFINITY,
    );
    this.messages = this.blocks.reduce((sum, block) => sum + block.messages, 0);
    this.bytes = this.blocks.reduce((sum, block) => sum + block.bytes, 0);
  }
}
