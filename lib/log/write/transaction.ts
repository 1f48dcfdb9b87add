// The next commit, and a view of the log as it will be after that commit.

import type { Damage } from "../../api/stream.js";
import type { Columns } from "../../block/columns/reader.js";
import { type Entry, expiryOf, type Row } from "../../block/columns/row.js";
import type { ControlRecord } from "../../block/control-record.js";
import type { FrameContents } from "../../block/frame.js";
import type { Compression } from "../../codec/index.js";
import { SubjectFilter } from "../../message/subjects.js";
import { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { countBySubject, listSubjects } from "../count.js";
import { Scanner, type ScanSource } from "../scanner.js";
import type { WaitingConsumers } from "../settings.js";
import type { Catalog, SweptBlock } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import { PendingControlState } from "../state/pending-control-state.js";
import { PendingSubjects } from "../state/pending-subjects.js";
import { type CallId, extendReceipt, type Outcome } from "../state/receipts.js";
import type { SubjectState } from "../state/subject-table.js";
import type { BlockView, CatalogView } from "../views.js";
import { DropCounter } from "./drop-counter.js";
import { PendingRows } from "./pending-rows.js";
import { RemovedTotals } from "./removed-totals.js";

export interface VisitOptions {
  from?: number;
  to?: number;
  reverse?: boolean;
  filter?: SubjectFilter;
  key?: string;
  /** Picks among the stored messages by their columns, which spares building an entry for each of the others. */
  isWanted?: (columns: Columns, i: number) => boolean;
  /** Without this, damage is passed over. */
  onDamage?: (damage: Damage) => void;
}

/** What has to be known of a message to remove it. */
export type Removable = Pick<Entry, "seq" | "subject" | "size">;

/**
 * Policies read and change only a transaction, so a failed write has nothing to undo: the catalog changes once the
 * write is done. `Log.begin` makes it, and sees to it that only one is open at a time.
 */
export class Transaction {
  readonly controlState: PendingControlState;
  readonly subjects: PendingSubjects;
  readonly rows: Row[] = [];
  /** The frames cut so far. */
  readonly frames: FrameContents[] = [];
  lastSeq: number;
  lastTime: number;
  floor: number;
  addedBytes = 0;
  /** When the first `ttlMs` among its own rows runs out. */
  nextExpiry = Number.POSITIVE_INFINITY;
  /** Rises with every change. */
  changes = 0;
  /** The time up to which expired messages have been removed. */
  sweptAt: number | undefined;
  /** Makes the removals that the last rows cause, if those were put off or a read failed. Both commit together. */
  pendingRemovals: (() => Promise<void>) | undefined;
  readonly #source: ScanSource;
  readonly #catalog: Catalog;
  readonly #dropCounter: DropCounter | undefined;
  #pendingRows: PendingRows | undefined;
  #isOpen = true;
  #gapSeq: number;
  #removed = new RangeSet();
  /** What the frames cut so far already say. */
  #cut = { rows: 0, changes: 0, removedTotals: 0, floor: 0, gapSeq: 0, lastSeq: 0, removed: new RangeSet() };
  #records: ControlRecord[] = [];
  readonly #removedTotals: RemovedTotals;
  /** The highest sequence removed since `measureRemovals` was last called. */
  #lastRemovedSeq = 0;
  readonly #afterCommit: (() => void)[] = [];

  constructor(source: ScanSource, controlState: ControlState, consumers: WaitingConsumers | undefined) {
    const { catalog } = source;
    this.#source = source;
    this.#catalog = catalog;
    this.controlState = new PendingControlState(controlState, this.rows);
    this.#dropCounter = consumers && new DropCounter(consumers, this.controlState);
    this.subjects = new PendingSubjects(catalog, this.rows);
    this.lastSeq = this.#cut.lastSeq = catalog.lastSeq;
    this.lastTime = catalog.active.lastTime;
    this.floor = this.#cut.floor = catalog.floor;
    this.#gapSeq = this.#cut.gapSeq = catalog.gapSeq;
    this.#removedTotals = new RemovedTotals(catalog);
  }

  /** The log as it is before this transaction. */
  get catalog(): CatalogView {
    return this.#catalog;
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  get messages(): number {
    return this.#catalog.messages + this.rows.length - this.#removedTotals.messages;
  }

  get bytes(): number {
    return this.#catalog.bytes + this.addedBytes - this.#removedTotals.bytes;
  }

  get removedMessages(): number {
    return this.#removedTotals.messages;
  }

  get removesAny(): boolean {
    return this.#removedTotals.messages > 0 || this.floor > this.#catalog.floor;
  }

  /** The messages that it removes one by one. Those below its floor may be left out. */
  get removedSeqs(): RangeSet {
    return this.#removed;
  }

  /** Whether a message that lived when `Log.trackRemovals` was called lives still. */
  stillLives(seq: number): boolean {
    return seq >= this.floor && !this.#removed.has(seq) && !this.#catalog.wasRemovedSinceTracking(seq);
  }

  /** Adds rows that already have their sequences and times. */
  add(rows: readonly Row[]): void {
    for (const row of rows) {
      this.rows.push(row);
      this.addedBytes += row.size;
      this.nextExpiry = Math.min(this.nextExpiry, expiryOf(row));
    }
    const last = rows[rows.length - 1];
    this.lastSeq = last.seq;
    this.lastTime = last.time;
    this.changes++;
  }

  /** Moves the last sequence forward, with no messages. The open frame must hold no rows. */
  skipTo(lastSeq: number): void {
    if (lastSeq <= this.lastSeq) return;
    this.lastSeq = lastSeq;
    this.changes++;
  }

  /** Uses up a sequence as a gap, so that even a reader at the end of the log learns that it has missed something. */
  appendGap(): void {
    this.cutFrame();
    this.skipTo(this.lastSeq + 1);
    this.#gapSeq = this.lastSeq;
    this.cutFrame();
  }

  addRecord(record: ControlRecord): void {
    this.#records.push(record);
    this.controlState.add(record);
    this.changes++;
  }

  /** Records what a client's call did. It must come before the frame that holds the call's changes is cut. */
  addReceipt(callId: CallId, outcome: Outcome, now: number): void {
    const last = this.#records.at(-1);
    if (last?.type === "receipt" && extendReceipt(last, callId, outcome)) return;
    const { client, call, calls = 1, answered } = callId;
    this.addRecord({ type: "receipt", client, call, calls, answered, time: Math.max(0, now), ...outcome });
  }

  /** Removes a live message. A reader who misses it is told of a gap if `leavesGap`. */
  remove(entry: Removable, leavesGap: boolean): void {
    this.subjects.remove(entry.subject, entry.seq);
    this.#removed.add(entry.seq);
    this.#lastRemovedSeq = Math.max(this.#lastRemovedSeq, entry.seq);
    this.#countRemoved(this.#catalog.blockAt(entry.seq), 1, entry.size);
    if (leavesGap) this.#gapSeq = Math.max(this.#gapSeq, entry.seq);
  }

  /** Removes a message for a limit or for its age. It counts as dropped for each consumer that has yet to settle it. */
  evict(entry: Removable, leavesGap: boolean): void {
    this.#dropCounter?.count(entry);
    this.remove(entry, leavesGap);
  }

  /** Evicts the oldest messages for as long as `goes` says so. */
  evictOldest(goes: (entry: Entry) => boolean): Promise<void> {
    return this.#removeOldest(goes, this.#dropCounter);
  }

  evictBelow(seq: number): Promise<void> {
    return this.#removeBelow(seq, this.#dropCounter);
  }

  removeBelow(seq: number): Promise<void> {
    return this.#removeBelow(seq, undefined);
  }

  async #removeOldest(goes: (entry: Entry) => boolean, dropCounter: DropCounter | undefined): Promise<void> {
    await this.visit({}, (entry) => {
      if (!goes(entry)) return false;
      dropCounter?.count(entry);
      this.remove(entry, true);
      this.floor = entry.seq + 1;
      return true;
    });
  }

  /** Whole blocks go unread, unless the count of drops has to learn what they held. */
  async #removeBelow(seq: number, dropCounter: DropCounter | undefined): Promise<void> {
    const { blocks } = this.#catalog;
    for (let at = this.#catalog.positionOf(this.floor); at < blocks.length; at++) {
      const block = blocks[at];
      if (block.lastSeq >= seq || (block === this.#catalog.active && this.rows.length > 0)) break;
      if (dropCounter?.mayDropUpTo(block.lastSeq)) break;
      // A block with no messages shares its first sequence with the next block, and must not take that block's totals.
      if (block.lastSeq < block.firstSeq) continue;
      const { messages, bytes } = this.#removedTotals.of(block);
      if (block.messages > messages) this.subjects.forget();
      this.#countRemoved(block, block.messages - messages, block.bytes - bytes);
      this.#lastRemovedSeq = Math.max(this.#lastRemovedSeq, block.lastSeq);
      this.floor = Math.max(this.floor, block.lastSeq + 1);
    }
    await this.#removeOldest((entry) => entry.seq < seq, dropCounter);
    if (seq <= this.#cut.floor) return;
    this.floor = Math.max(this.floor, seq);
    this.#gapSeq = Math.max(this.#gapSeq, seq - 1);
    this.changes++;
  }

  /** Visits live messages, stored or pending, until `visitor` returns false. It may remove the one that it is given. */
  async visit(options: VisitOptions, visitor: (entry: Entry) => boolean): Promise<void> {
    const [lowest, highest] = options.reverse ? [options.to, options.from] : [options.from, options.to];
    const low = Math.max(this.floor, lowest ?? 0);
    const high = highest ?? this.lastSeq;
    if (options.reverse && !this.#visitPending(low, high, options, visitor)) return;
    if (
      low <= this.#catalog.lastSeq &&
      !(await this.#visitStored(low, Math.min(high, this.#catalog.lastSeq), options, visitor))
    )
      return;
    if (!options.reverse) this.#visitPending(low, high, options, visitor);
  }

  /** Counts a subject's live messages from the indexes. `subjects.get` knows the subject from then on. */
  async countSubject(subject: string): Promise<SubjectState> {
    const filter = new SubjectFilter(subject);
    let messages = 0;
    let newest: Row | undefined;
    await countBySubject(this.#source, { filter, from: this.floor, removed: this.#removed }, (_, more) => {
      messages += more;
    });
    this.#visitPending(this.floor, this.lastSeq, { filter }, (row) => {
      newest = row;
      return ++messages > 0;
    });
    return this.subjects.learn(subject, messages, newest);
  }

  /** The number of live messages on every subject that has any. */
  async countAllSubjects(): Promise<Map<string, number>> {
    const counts = await listSubjects(this.#source, { from: this.floor, removed: this.#removed });
    this.#visitPending(
      this.floor,
      this.lastSeq,
      {},
      ({ subject }) => counts.set(subject, (counts.get(subject) ?? 0) + 1).size > 0,
    );
    return counts;
  }

  /** Records the time of the oldest live message. It takes effect only once the removals behind it are stored. */
  tightenOldestTime(time: number): void {
    this.#afterCommit.push(() => this.#catalog.setOldestTime(time));
  }

  /** Records the deadlines that a sweep has left in each span that it read. They too take effect after the commit. */
  tightenDeadlines(swept: readonly SweptBlock[]): void {
    this.#afterCommit.push(() => this.#catalog.tightenDeadlines(swept));
  }

  /** Returns a function that tells how many messages have been removed since this call, and the highest sequence. */
  measureRemovals(): () => { messages: number; lastSeq: number } {
    const before = this.removedMessages;
    this.#lastRemovedSeq = 0;
    return () => ({ messages: this.removedMessages - before, lastSeq: this.#lastRemovedSeq });
  }

  /** Runs `update` once the transaction is stored, and never if it is aborted. */
  afterCommit(update: () => void): void {
    this.#afterCommit.push(update);
  }

  /** Ends the transaction without storing it. */
  abort(): void {
    this.#isOpen = false;
  }

  /** Closes a frame round all that has changed since the last. It commits whole or not at all. */
  cutFrame(codec: Compression = "none", level?: number): void {
    const cut = this.#cut;
    if (this.changes === cut.changes) return;
    const drops = this.#dropCounter?.takeRecord();
    if (drops) this.addRecord(drops);
    if (this.#removedTotals.messages > cut.removedTotals || this.lastSeq > cut.lastSeq + this.rows.length - cut.rows)
      this.#raiseFloorOverDeadBlocks();
    if (this.#removed.first < this.floor) this.#removed = this.#removed.within(this.floor);
    const removed = this.#removed.without(cut.removed);
    const floor = this.floor > cut.floor ? this.floor : 0;
    const gapSeq = this.#gapSeq > cut.gapSeq ? this.#gapSeq : 0;
    if (floor > 0 || gapSeq > 0 || !removed.isEmpty) this.#records.push({ type: "removal", floor, gapSeq, removed });
    const rows = this.rows.slice(cut.rows);
    this.frames.push({
      rows,
      lastSeq: this.lastSeq,
      records: this.#records,
      codec: rows.length > 0 ? codec : "none",
      level,
    });
    this.#records = [];
    cut.removed.addAll(removed);
    this.#cut = {
      rows: this.rows.length,
      changes: this.changes,
      removedTotals: this.#removedTotals.messages,
      floor: this.floor,
      gapSeq: this.#gapSeq,
      lastSeq: this.lastSeq,
      removed: cut.removed,
    };
  }

  /** Brings the catalog's totals and subjects into line, once its blocks have the frames. */
  apply(): void {
    const catalog = this.#catalog;
    if (catalog.messages === 0 && this.rows.length > 0 && !catalog.hasLoss) catalog.setOldestTime(this.rows[0].time);
    catalog.applyCommit(this.messages, this.bytes, this.#removedTotals.byBlock, this.subjects.apply());
    this.finish();
  }

  /** Ends the transaction once its removals have been applied. */
  finish(): void {
    this.#isOpen = false;
    for (const update of this.#afterCommit) update();
  }

  /** Visits the stored messages that this transaction has not removed. Returns false if the visitor has stopped it. */
  async #visitStored(
    low: number,
    high: number,
    { reverse, filter, key, isWanted, onDamage }: VisitOptions,
    visitor: (entry: Entry) => boolean,
  ): Promise<boolean> {
    let [from, to] = reverse ? [high, low] : [this.#removed.skip(low), high];
    for (let going = true, stale = true; stale; ) {
      stale = false;
      const meetDamage = (damage: Damage, block: BlockView): boolean => {
        // Limits must not count messages that nobody can read, or sound ones would be evicted in their stead.
        stale = block.totalsAreStale;
        if (!stale) onDamage?.(damage);
        return !stale;
      };

      from = await new Scanner(
        this.#source,
        { from, to, reverse, filter, key, onDamage: meetDamage, streaming: !filter || filter.hasWildcards },
        ({ columns }, i) => {
          going = this.#removed.has(columns.seqAt(i)) || isWanted?.(columns, i) === false || visitor(columns.rowAt(i));
          return going;
        },
      ).run();

      if (!going) return false;
      if (stale) await this.#catalog.recomputeTotals(this.#source.env.pacer);
    }
    return true;
  }

  #visitPending(
    low: number,
    high: number,
    { reverse = false, filter, key }: VisitOptions,
    visitor: (row: Row) => boolean,
  ): boolean {
    if (high <= this.#catalog.lastSeq) return true;
    this.#pendingRows ??= new PendingRows(this.rows);
    return this.#pendingRows.visit(Math.max(low, this.floor), high, reverse, filter?.literal, (row) => {
      const matches = (!filter || filter.matches(row.subject)) && (key === undefined || row.key === key);
      return !matches || this.#removed.has(row.seq) || visitor(row);
    });
  }

  #raiseFloorOverDeadBlocks(): void {
    const { blocks, active } = this.#catalog;
    for (let at = this.#catalog.positionOf(this.floor); at < blocks.length; at++) {
      const block = blocks[at];
      const messages = block.messages + (block === active ? this.rows.length : 0);
      if (messages > this.#removedTotals.of(block).messages || block.hasLoss(this.floor)) return;
      this.floor = Math.max(this.floor, (block === active ? this.lastSeq : block.lastSeq) + 1);
    }
  }

  #countRemoved(block: Block, messages: number, bytes: number): void {
    this.#removedTotals.add(block, messages, bytes);
    if (messages > 0) this.changes++;
  }
}
