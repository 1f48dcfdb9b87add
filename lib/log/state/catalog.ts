// The blocks of a log and their live totals. Only its own methods change it. `views.ts` says what each property means.

import type { Damage } from "../../api/stream.js";
import type { RemovalRecord } from "../../block/control-record.js";
import type { Deadlines, Span } from "../../block/span.js";
import type { Pacer } from "../../util/pacer.js";
import { RangeSet } from "../../util/range-set.js";
import { firstWhere } from "../../util/search.js";
import type { ActiveBlock } from "../blocks/active-block.js";
import type { Block } from "../blocks/block.js";
import type { BlockView, CatalogView } from "../views.js";
import { BlockHeap } from "./block-heap.js";
import { type Amount, countLive } from "./live-count.js";
import { SubjectTable } from "./subject-table.js";

/** A block that a sweep has looked at, with the deadlines that it has left in the spans that it read. */
export interface SweptBlock {
  block: BlockView;
  spans: readonly Span[];
  next: ReadonlyMap<Span, Deadlines>;
}

const DEADLINES = ["nextExpiry", "oldestSkewed"] as const;

export class Catalog implements CatalogView {
  readonly #blocks: Block[];
  #unsealed: readonly Block[];
  #floor: number;
  #gapSeq: number;
  #oldestTime: number;
  #messages = 0;
  #bytes = 0;
  readonly #deadlines: Deadlines = { nextExpiry: Number.POSITIVE_INFINITY, oldestSkewed: Number.POSITIVE_INFINITY };
  #subjects = new SubjectTable();
  #totalsAreStale = false;
  #revision = 0;
  #removalCount = 0;
  #removedSince: RangeSet | undefined;
  /** The blocks that have damage, or had it once. */
  #damaged: Block[] = [];
  /** The closed blocks by each of their deadlines. The heaps are built when a sweep first needs them. */
  #heaps: Record<keyof Deadlines, BlockHeap> | undefined;

  constructor(blocks: Block[], { floor, gapSeq, oldestTime }: Pick<CatalogView, "floor" | "gapSeq" | "oldestTime">) {
    this.#floor = floor;
    this.#gapSeq = gapSeq;
    this.#oldestTime = oldestTime;
    this.#blocks = blocks;
    this.#unsealed = this.closed.filter((block) => !block.sealed);
  }

  get blocks(): readonly Block[] {
    return this.#blocks;
  }

  get floor(): number {
    return this.#floor;
  }

  get gapSeq(): number {
    return this.#gapSeq;
  }

  get messages(): number {
    return this.#messages;
  }

  get bytes(): number {
    return this.#bytes;
  }

  get oldestTime(): number {
    return this.#oldestTime;
  }

  get unsealed(): readonly Block[] {
    return this.#unsealed;
  }

  get subjects(): SubjectTable {
    return this.#subjects;
  }

  /** Damage has been found that the live totals do not show yet. */
  get totalsAreStale(): boolean {
    return this.#totalsAreStale;
  }

  get revision(): number {
    return this.#revision;
  }

  get removalCount(): number {
    return this.#removalCount;
  }

  get nextExpiry(): number {
    return this.#deadlines.nextExpiry;
  }

  get oldestSkewed(): number {
    return this.#deadlines.oldestSkewed;
  }

  get active(): ActiveBlock {
    return this.#blocks[this.#blocks.length - 1] as ActiveBlock;
  }

  get closed(): Block[] {
    return this.#blocks.slice(0, -1);
  }

  get lastSeq(): number {
    return this.active.lastSeq;
  }

  /** Whether any block has lost something that was not removed anyway. */
  get hasLoss(): boolean {
    return this.#damaged.some((block) => block.hasLoss(this.#floor));
  }

  positionOf(seq: number): number {
    // Every lookup does this several times, so the search is written out.
    const blocks = this.#blocks;
    let low = 0;
    for (let high = blocks.length - 1; low < high; ) {
      const middle = (low + high) >>> 1;
      if (blocks[middle].lastSeq >= seq) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  blockAt(seq: number): Block {
    return this.#blocks[this.positionOf(seq)];
  }

  blocksDueBy(cutoffs: Deadlines): Block[] {
    const { active } = this;
    const due = new Set<Block>();
    for (const field of DEADLINES) {
      for (const block of this.#heapOf(field).dueBy(cutoffs[field])) due.add(block);
      if (active[field] <= cutoffs[field]) due.add(active);
    }
    return [...due].sort((a, b) => a.number - b.number);
  }

  /** The block behind a view, unless it has left the catalog. */
  resolve(view: BlockView): Block | undefined {
    const block = this.#blocks[this.#positionOfNumber(view.number)];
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
  applyCommit(messages: number, bytes: number, removed: ReadonlyMap<number, Amount>, subjects: SubjectTable): void {
    for (const [firstSeq, amount] of removed) this.blockAt(firstSeq).subtract(amount);
    this.#subjects = subjects;
    this.applyAppends(messages - this.#messages, bytes - this.#bytes);
  }

  /** Brings the live totals into line with frames that the active block has gained. */
  applyAppends(addedMessages: number, addedBytes: number): void {
    this.#messages += addedMessages;
    this.#bytes += addedBytes;
    this.#takeDeadlines(this.active);
  }

  /**
   * Applies a removal that was read from a file. It does not say how large the messages were, so this returns the
   * blocks whose totals have gone stale.
   */
  applyStoredRemoval(record: RemovalRecord, recordedIn: Block): Block[] {
    const { floor } = this;
    const touched = this.markRemoved(record, recordedIn);
    const passed =
      this.#floor > floor ? this.#blocks.slice(this.positionOf(floor), this.positionOf(this.#floor) + 1) : [];
    const stale = [...touched, ...passed];
    for (const block of stale) block.markTotalsStale();
    return stale;
  }

  /** Records all that is now known to be wrong with a block. */
  markDamaged(block: Block, damage: Damage[]): void {
    block.markDamaged(damage);
    if (!this.#damaged.includes(block)) this.#damaged.push(block);
    this.#totalsAreStale = true;
    this.#subjects = new SubjectTable();
  }

  /** Records that no live message has an earlier timestamp. */
  setOldestTime(time: number): void {
    this.#oldestTime = time;
  }

  /** Records the deadlines that a sweep has left, and derives those of the blocks and of the log from them. */
  tightenDeadlines(swept: readonly SweptBlock[]): void {
    for (const { block: view, spans, next } of swept) {
      for (const [span, deadlines] of next) Object.assign(span, deadlines);
      const block = this.resolve(view);
      if (!block) continue;
      let [nextExpiry, oldestSkewed] = [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY];
      // The active block may have gained spans since the sweep.
      for (const span of block.sealed ? spans : (block.knownSpans() ?? [])) {
        if (span.lastSeq < this.#floor) continue;
        nextExpiry = Math.min(nextExpiry, span.nextExpiry);
        oldestSkewed = Math.min(oldestSkewed, span.oldestSkewed);
      }
      block.raiseDeadlines({ nextExpiry, oldestSkewed });
    }
    for (const field of DEADLINES)
      this.#deadlines[field] = Math.min(this.#heapOf(field).earliest(), this.active[field]);
  }

  /** Counts the live messages of every block whose totals are stale. No commit may run meanwhile. */
  async recomputeTotals(pacer: Pacer, onDamaged: (block: Block) => void = () => {}): Promise<void> {
    const stale = this.#blocks.filter((block) => block.totalsAreStale);
    await this.recomputeTotalsOf(stale, pacer, async (block) => void onDamaged(block));
    this.sumBlocks();
    this.#totalsAreStale = this.#blocks.some((block) => block.totalsAreStale);
  }

  /**
   * Does the same for these blocks alone, and looks at no other. It stops and returns false at a block that cannot be
   * read and `mayBeReplaced`. That block stays stale, since reads would pass over it if it counted as empty.
   */
  async recomputeTotalsOf(
    blocks: readonly Block[],
    pacer: Pacer,
    mayBeReplaced: (block: Block) => Promise<boolean | undefined>,
  ): Promise<boolean> {
    for (const block of new Set(blocks)) {
      const count = await countLive(block, this.#floor, pacer);
      if (!count.whole && (await mayBeReplaced(block))) return false;
      this.#messages += count.messages - block.messages;
      this.#bytes += count.bytes - block.bytes;
      block.takeCount(count);
    }
    return true;
  }

  /** Marks messages as removed, and returns the blocks in which any of them still lived. It changes no total. */
  markRemoved(record: RemovalRecord, recordedIn: Block): Block[] {
    this.#removalCount++;
    this.#floor = Math.max(this.#floor, record.floor);
    this.#gapSeq = Math.max(this.#gapSeq, record.gapSeq);
    this.#removedSince?.addAll(record.removed);
    recordedIn.noteRemovals(record.removed.within(this.#floor, recordedIn.firstSeq - 1));
    const touched: Block[] = [];
    this.#eachShare(record.removed, (block, share) => {
      if (block.markRemoved(share)) touched.push(block);
    });
    return touched;
  }

  /** Picks out the removals whose messages are still on disk, and which therefore still need a record. */
  stillStored(removals: RangeSet): RangeSet {
    const needed = new RangeSet();
    this.#eachShare(removals, (block, share) => needed.addAll(share.without(share.without(block.dead))));
    return needed;
  }

  /** Visits each block with the sequences that fall in it, above the floor. */
  #eachShare(seqs: RangeSet, visit: (block: Block, share: RangeSet) => void): void {
    let next = this.#floor;
    // The runs lead from block to block, so the blocks between two runs cost nothing.
    seqs.eachRun((first, last) => {
      for (let from = Math.max(first, next); from <= Math.min(last, this.lastSeq); from = next) {
        const block = this.blockAt(from);
        const share = seqs.within(Math.max(this.#floor, block.firstSeq), block.lastSeq);
        if (!share.isEmpty) visit(block, share);
        next = block.lastSeq + 1;
      }
    });
  }

  /** Closes the active block, and makes this one the active block. A read-only log may find sealed ones `between`. */
  add(block: ActiveBlock, between: readonly Block[] = []): void {
    const full = this.active;
    this.#unsealed = [...this.#unsealed, full];
    this.#joinHeaps(full);
    for (const sealed of between) {
      this.#blocks.push(sealed);
      this.#messages += sealed.messages;
      this.#bytes += sealed.bytes;
      this.#takeDeadlines(sealed);
      this.#joinHeaps(sealed);
    }
    this.#blocks.push(block);
    this.#revision++;
  }

  /** Puts a sealed block, or none, in place of neighbouring closed ones. */
  replace(group: readonly Block[], replacement?: Block): void {
    this.#blocks.splice(this.#positionOfNumber(group[0].number), group.length, ...(replacement ? [replacement] : []));
    this.#unsealed = this.#unsealed.filter((block) => this.resolve(block));
    this.#damaged = this.#damaged.filter((block) => this.resolve(block));
    if (replacement) this.#joinHeaps(replacement);
    this.#revision++;
  }

  /** Closes every block, when the log closes or a read-only log has loaded a newer catalog. */
  async retire(): Promise<void> {
    this.#revision++;
    await Promise.all(this.#blocks.map((block) => block.retire()));
  }

  /** Derives the log's totals from those of its blocks, after recovery or `recomputeTotalsOf` has changed them. */
  sumBlocks(): void {
    for (const field of DEADLINES)
      this.#deadlines[field] = this.#blocks.reduce(
        (soonest, block) => Math.min(soonest, block[field]),
        Number.POSITIVE_INFINITY,
      );
    this.#messages = this.#blocks.reduce((sum, block) => sum + block.messages, 0);
    this.#bytes = this.#blocks.reduce((sum, block) => sum + block.bytes, 0);
    this.#damaged = this.#blocks.filter((block) => block.damage.length > 0);
    this.#heaps = undefined;
  }

  #takeDeadlines({ nextExpiry, oldestSkewed }: Deadlines): void {
    this.#deadlines.nextExpiry = Math.min(this.#deadlines.nextExpiry, nextExpiry);
    this.#deadlines.oldestSkewed = Math.min(this.#deadlines.oldestSkewed, oldestSkewed);
  }

  #positionOfNumber(number: number): number {
    return firstWhere(this.#blocks.length, (at) => this.#blocks[at].number >= number);
  }

  #heapOf(field: keyof Deadlines): BlockHeap {
    const isListed = (block: Block): boolean => this.resolve(block) !== undefined;
    this.#heaps ??= {
      nextExpiry: new BlockHeap("nextExpiry", this.closed, isListed),
      oldestSkewed: new BlockHeap("oldestSkewed", this.closed, isListed),
    };
    return this.#heaps[field];
  }

  /** Once most of a heap is blocks that have left, the heaps are dropped, so that they do not keep those in memory. */
  #joinHeaps(block: Block): void {
    for (const heap of Object.values(this.#heaps ?? {})) {
      heap.add(block);
      if (heap.size > 2 * this.#blocks.length) this.#heaps = undefined;
    }
  }
}
