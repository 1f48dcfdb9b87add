// The blocks of one stream, as any process reads them. Other folders reach a log's state only through this class,
// its two subclasses, and the views and transactions that they hand out.

import type { Damage } from "../api/stream.js";
import type { Chunk } from "../block/chunk.js";
import type { Entry } from "../block/columns/row.js";
import type { CompactionRecord, ProducerRecord } from "../block/control-record.js";
import { newHeader } from "../block/header.js";
import { asStoreError, codeOf, StoreError } from "../message/errors.js";
import type { SubjectFilter } from "../message/subjects.js";
import { bugError, invariant } from "../util/invariant.js";
import type { RangeSet } from "../util/range-set.js";
import { sameJson } from "../util/same-json.js";
import { ActiveBlock } from "./blocks/active-block.js";
import type { Block } from "./blocks/block.js";
import { SealedBlock } from "./blocks/sealed-block.js";
import { countBySubject, listSubjects } from "./count.js";
import type { StreamEnv } from "./environment.js";
import { readCheckpoint } from "./recovery/checkpoint.js";
import type { Recovered } from "./recovery/recovery.js";
import { Scanner, type ScanOptions, type ScanSource, type Visitor } from "./scanner.js";
import { type LogConfig, type LogSettings, UNLIMITED_ROOM } from "./settings.js";
import type { Catalog } from "./state/catalog.js";
import type { ControlState } from "./state/control-state.js";
import type { Receipts } from "./state/receipts.js";
import type { BlockView, CatalogView } from "./views.js";
import { Transaction } from "./write/transaction.js";

export interface Change {
  appended: boolean;
  removed: boolean;
  /** What a commit removed: every message below the floor, and these sequences. */
  removal?: { floor: number; seqs: RangeSet };
  /** The messages that a commit added. */
  rows?: readonly Entry[];
}

// An errno name such as ENOSPC. Node's own codes, such as ERR_OUT_OF_RANGE, have underscores, and mean a bug.
const SYSTEM_ERROR_CODE = /^(E[A-Z0-9]+|UNKNOWN)$/;

export abstract class Log {
  readonly env: StreamEnv;
  protected readonly settings: LogSettings;
  /** What scanners read. A read-only log puts a new catalog and control state here when it reloads. */
  protected readonly state: ScanSource & { catalog: Catalog; controlState: ControlState };
  readonly #watchers = new Set<(change: Change) => void>();
  #transaction: Transaction | undefined;
  #bug: Error | undefined;

  constructor(env: StreamEnv, config: LogConfig, { catalog, controlState }: Recovered) {
    this.env = env;
    this.settings = { ...config, room: UNLIMITED_ROOM };
    this.state = {
      env,
      catalog,
      controlState,
      refreshIfReplaced: (block) => this.refreshIfReplaced(block),
      reportDamage: (block, damage) => this.reportDamage(block, damage),
    };
  }

  /** Writes the first block of a new stream. */
  static async create(env: StreamEnv): Promise<void> {
    const header = newHeader("active", env.id, env.protection, { number: 1, lastNumber: 1, firstSeq: 1, floor: 1 });
    const block = new ActiveBlock(env, header, { compression: "none" });
    await env.files.write(block.path, block.emptyFile());
  }

  /** Stores a transaction whose frames are all cut, and ends it. If this fails, the transaction stays open. */
  abstract commit(transaction: Transaction, durable: boolean): Promise<void>;
  /** Whether messages up to `seq`, and every removal so far, would survive a power cut. */
  abstract isDurable(seq: number): boolean;
  abstract sync(): Promise<void>;
  /** Bad bytes may only mean that the file was replaced. If it was, the block is retired by the time this resolves. */
  abstract refreshIfReplaced(block: BlockView): Promise<void>;

  get catalog(): CatalogView {
    return this.state.catalog;
  }

  /** What the calls of a shared store's clients did. */
  /** The newest record of a producer. */
  lastBatchOf(producer: string): Readonly<ProducerRecord> | undefined {
    return this.state.controlState.producer(producer).at(-1);
  }

  get receipts(): Pick<Receipts, "find" | "forget"> {
    return this.state.controlState.receipts;
  }

  /** How far compaction has come. */
  get compactionProgress(): Readonly<CompactionRecord> | undefined {
    return this.state.controlState.compaction;
  }

  /** How many messages were evicted before the consumer with this id had settled them. */
  droppedFor(consumerId: string): number {
    return this.state.controlState.drops?.totals.get(consumerId) ?? 0;
  }

  /** Damage has been found that the live totals do not show yet. */
  get totalsAreStale(): boolean {
    return this.state.catalog.totalsAreStale;
  }

  get isDamaged(): boolean {
    return this.state.catalog.hasLoss;
  }

  /** A bug has been met, so the log takes no more writes. */
  get isHalted(): boolean {
    return this.#bug !== undefined;
  }

  /** Takes in a change of the stream's config. */
  configure(config: LogConfig): void {
    Object.assign(this.settings, config);
    this.settings.room.changed();
  }

  /** Starts the next commit. It must be committed or aborted before another is begun. */
  begin(): Transaction {
    this.checkNotHalted();
    invariant(!this.openTransaction, "a log has one transaction at a time");
    const { consumers } = this.settings;
    this.#transaction = new Transaction(this.state, this.state.controlState, consumers?.size ? consumers : undefined);
    return this.#transaction;
  }

  /** Visits live messages, and returns the sequence to go on from. */
  scan(options: ScanOptions, visitor: Visitor): Promise<number> {
    return new Scanner(this.state, options, visitor).run();
  }

  /**
   * The small chunk that may hold a live message with this sequence, if it can be read without waiting. It is good only
   * until the caller next waits or reads. If this gives none, a scan will tell.
   */
  peek(seq: number): Chunk | undefined {
    const { catalog } = this.state;
    const block = catalog.blockAt(seq);
    return seq < catalog.floor || block.retired || block.dead.has(seq) ? undefined : block.smallChunkNow(seq, 1);
  }

  /** Calls the watcher after every change, until the function returned is called. */
  watch(watcher: (change: Change) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  notify(change: Change): void {
    for (const watcher of this.#watchers) watcher(change);
  }

  /** Lets `Transaction.stillLives` answer for every removal from now until the function returned is called. */
  trackRemovals(): () => void {
    return this.state.catalog.trackRemovals();
  }

  /** Records damage that a read has met, and tells the application once. */
  reportDamage(view: BlockView, damage: Damage): void {
    const block = this.state.catalog.resolve(view);
    const same = (known: Damage): boolean => !known.healable && known.lastSeq === damage.lastSeq;
    if (!block || block.retired || block.damage.some(same)) return;
    this.state.catalog.markDamaged(block, [...block.damage, damage]);
    this.env.emit({ type: "damage", stream: this.env.name, damage });
  }

  /** Checks every byte of a block, and records what is found. It is undefined if the block was replaced meanwhile. */
  async verify(view: BlockView): Promise<Damage[] | undefined> {
    const seen = await view.inspect();
    if (seen.length > 0) await this.refreshIfReplaced(view);
    const { catalog } = this.state;
    const block = catalog.resolve(view);
    if (!block || block.retired) return undefined;
    const damage = block.assess(seen, catalog.floor);
    if (!sameJson(damage, block.damage)) catalog.markDamaged(block, damage);
    return damage;
  }

  async hasDamagedCheckpoint(): Promise<boolean> {
    return (await readCheckpoint(this.env)) === "damaged";
  }

  /** Makes the live totals leave out what has been found unreadable. */
  async recomputeTotals(): Promise<void> {
    invariant(!this.openTransaction, "totals are recomputed between transactions");
    await this.state.catalog.recomputeTotals(this.env.pacer);
  }

  /** The number of live messages on each matching subject. It is exact only if no commit runs meanwhile. */
  subjects(filter: SubjectFilter | undefined): Promise<Map<string, number>> {
    return listSubjects(this.state, { filter });
  }

  /** The number of live matches from a sequence on, among the messages that the log holds at the call. */
  async count(filter: SubjectFilter, from: number): Promise<number> {
    let count = 0;
    await countBySubject(this.state, { filter, from }, (_, messages) => {
      count += messages;
    });
    return count;
  }

  async close(): Promise<void> {
    await this.state.catalog.retire();
  }

  /**
   * The error to give for something thrown while `doing` work on the log. Anything but a `StoreError` or an error of
   * the system's is a bug, after which the state in memory cannot be trusted, so the log takes no more writes.
   */
  failure(error: unknown, doing: string): Error {
    if (error instanceof StoreError || SYSTEM_ERROR_CODE.test(String(codeOf(error)))) return asStoreError(error, doing);
    this.#bug ??= bugError(error, doing);
    return this.#bug;
  }

  /** Tells the application of a failure that no caller is waiting to hear of. */
  report(error: unknown, doing: string): void {
    if (error instanceof StoreError && error.code === "CLOSED") return;
    this.env.emit({ type: "error", stream: this.env.name, error: this.failure(error, doing) });
  }

  protected get openTransaction(): Transaction | undefined {
    // A finished transaction is let go at once, or it would keep all its rows alive.
    if (!this.#transaction?.isOpen) this.#transaction = undefined;
    return this.#transaction;
  }

  protected checkNotHalted(): void {
    if (this.#bug) throw this.#bug;
  }

  /** Reports what is wrong with a block that has joined the catalog, and listens for its healing. */
  protected watchBlock(block: Block): void {
    for (const damage of block.damage) this.env.emit({ type: "damage", stream: this.env.name, damage });
    if (block instanceof SealedBlock) block.onHealed(() => this.healed(block));
  }

  protected healed(block: SealedBlock): void {
    this.env.emit({ type: "healed", stream: this.env.name, file: block.path });
  }
}
