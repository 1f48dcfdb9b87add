// The side of an open stream that only the writing process has: its commit queue and its maintenance.

import type { StreamConfig } from "../api/config.js";
import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult } from "../api/producer.js";
import { nowForCaller } from "../disk/clock.js";
import { asUncertain } from "../disk/files.js";
import type { BlockWatcher } from "../log/settings.js";
import type { Stamp } from "../log/state/receipts.js";
import type { WritableLog } from "../log/writable-log.js";
import { TimestampTally } from "../policy/timestamps.js";
import type { StreamContext } from "../stream/context.js";
import { BudgetMember } from "../stream/maintenance/budget-member.js";
import { Compactor } from "../stream/maintenance/compactor.js";
import { Cooler } from "../stream/maintenance/cooler.js";
import { MaintenanceOperations } from "../stream/maintenance/operations.js";
import { Reclaimer } from "../stream/maintenance/reclaimer.js";
import { Removals } from "../stream/maintenance/removals.js";
import { MaintenanceScheduler } from "../stream/maintenance/scheduler.js";
import { Admission } from "../stream/write/admission.js";
import type { Arena } from "../stream/write/arena.js";
import { BudgetShare } from "../stream/write/budget-share.js";
import { CommitQueue } from "../stream/write/commit-queue.js";
import { type Append, batchRequest, restoreRequests, runRequest, singleRequest } from "../stream/write/request.js";
import { SpaceManager } from "../stream/write/space.js";
import type { RestoreOptions } from "../stream/write/validate.js";
import type { CurrentConfig } from "./meta/current-config.js";
import type { StoreBudget } from "./store-budget.js";

/** A restore is committed in requests of at most this size. */
const RESTORE_BYTES = 256 * 1024;

/** What the write path needs to know of the stream's consumers. */
export interface ConsumerNeeds {
  /** Whether any consumer would be given a message on this subject. */
  isWanted: (subject: string) => boolean;
  /** The most that the consumers' journals may take on disk. */
  journalBytes: () => number;
}

/** Builds the write path on an open log, and stops it again. Its methods do not check that the stream is open. */
export class StreamWriter {
  readonly queue: CommitQueue;
  readonly maintenance: MaintenanceOperations;
  readonly removals: Removals;
  /** The store's budget and the stream's share of it, if the store has one. */
  readonly budget: StoreBudget | undefined;
  readonly share: BudgetShare | undefined;
  readonly #stream: StreamContext<WritableLog>;
  readonly #config: CurrentConfig;
  readonly #arena: Arena;
  readonly #space: SpaceManager;
  readonly #scheduler: MaintenanceScheduler;
  #blockWatcher: BlockWatcher | undefined;

  constructor(
    stream: StreamContext<WritableLog>,
    config: CurrentConfig,
    consumers: ConsumerNeeds,
    arena: Arena,
    keyMapBytes: number,
    budget: StoreBudget | undefined,
  ) {
    const admission = new Admission(stream, consumers.isWanted);
    const reclaimer = new Reclaimer(stream);
    const share = budget && new BudgetShare(stream, budget, consumers.journalBytes);
    const space = new SpaceManager(stream, reclaimer, consumers.journalBytes, share);
    const queue = new CommitQueue(stream, admission, space, arena);
    const compactor = new Compactor(stream, queue, keyMapBytes);
    if (share) budget.join(new BudgetMember(stream, share, queue, admission, space, reclaimer));
    this.budget = budget;
    this.share = share;
    this.queue = queue;
    // Damage may have cost the records of removals.
    const subjectsMayExceed = (): boolean =>
      config.meta.limitPending || stream.log.catalog.blocks.some(({ damage }) => damage.length > 0);
    this.maintenance = new MaintenanceOperations(
      stream,
      queue,
      admission,
      space,
      compactor,
      reclaimer,
      subjectsMayExceed,
    );
    this.removals = new Removals(stream.log, queue, admission, this.maintenance);
    this.#stream = stream;
    this.#config = config;
    this.#arena = arena;
    this.#space = space;
    this.#scheduler = new MaintenanceScheduler(
      stream,
      queue,
      space,
      compactor,
      reclaimer,
      new Cooler(stream),
      this.maintenance,
    );
  }

  /** Finishes what the last process left undone, and starts background maintenance. */
  async start(): Promise<void> {
    const { log } = this.#stream;
    await this.#config.checkCodecs().catch((error) => log.report(error, "loading the stream's codec"));
    if (!log.hadCleanShutdown) {
      // A crash may have come between a merge and its unlinks, or between a change of config and its removals.
      await log.finishCleanup().catch((error) => log.report(error, "removing leftovers"));
      await this.#enforceLimits().catch((error) => log.report(error, "applying the stream's limits"));
    }
    this.#scheduler.start();
  }

  /** Bad input makes this throw, not reject. */
  append(subject: string, data: Data, options: AppendOptions | undefined, stamp?: Stamp): Promise<AppendResult> {
    const { log, policies } = this.#stream;
    const request = singleRequest(subject, data, options, policies, nowForCaller(log.env.clock), this.#arena);
    return this.queue.append(request.stamped(stamp));
  }

  /** Bad input makes this throw, not reject. */
  appendBatch(messages: NewMessage[], options: BatchOptions | undefined, stamp?: Stamp): Promise<BatchResult> {
    const { log, policies } = this.#stream;
    const request = batchRequest(messages, options, policies, nowForCaller(log.env.clock), this.#arena);
    return this.queue.appendBatch(request.stamped(stamp));
  }

  /**
   * Stores separate appends as one request, which costs far less than one each. It returns undefined, and does
   * nothing, if any of them could be refused without the others.
   */
  appendRun(appends: Append[], stamp: Stamp): Promise<BatchResult> | undefined {
    const { log, policies } = this.#stream;
    if (policies.limits.mayRefuse || policies.diskBudget || this.share) return undefined;
    const request = runRequest(appends, policies, policies.blockSize / 8, nowForCaller(log.env.clock), this.#arena);
    return request && this.queue.appendBatch(request.stamped({ ...stamp, calls: appends.length }));
  }

  /** Appends messages that bring their own sequences and times. All are checked before the first is stored. */
  async restore(messages: RestoredMessage[], { lastSeq, lastTime = 0 }: RestoreOptions, stamp?: Stamp): Promise<void> {
    const { log, policies } = this.#stream;
    const maxBytes = Math.min(RESTORE_BYTES, policies.blockSize / 4);
    const now = nowForCaller(log.env.clock);
    const tally = new TimestampTally(log.catalog.active.lastTime, now);
    try {
      for (const request of restoreRequests(messages, policies, maxBytes, now, this.#arena)) {
        const given = request.rows.map(({ time }) => time);
        await this.queue.appendBatch(request.stamped(stamp));
        for (const [at, { time }] of request.rows.entries()) tally.add(given[at], time);
      }
      if (lastSeq !== undefined) {
        await this.queue.transact((transaction) => {
          transaction.cutFrame();
          transaction.skipTo(lastSeq);
        });
        this.#stream.markers.noteRestoreEnded();
      }
      // A last time that belongs to no message can be stored only in the header of a new block.
      await this.queue.exclusive(() => (lastTime > log.catalog.active.lastTime ? log.rotate(lastTime) : undefined));
      if (lastTime > tally.lastTime) tally.add(lastTime);
    } finally {
      const { raised, future } = tally;
      if (tally.isRemarkable)
        log.env.emit({ type: "timestamps", stream: log.env.name, raised, future, lastTime: tally.lastTime });
    }
  }

  /** Acknowledged appends are written even if the read for their evictions fails, which puts those off. */
  get owesEvictions(): boolean {
    const { log, policies } = this.#stream;
    return !this.maintenance.owesLimits && policies.limits.mustEvict(log.catalog);
  }

  /** Stores a change of config, in its turn among the appends, and brings the stream within its new limits. */
  async reconfigure(fields: StreamConfig): Promise<void> {
    const { log } = this.#stream;
    const isSaved = await this.queue.exclusive(async () => {
      // A raised limit must not undo evictions that were put off.
      if (this.owesEvictions) return false;
      await this.#saveConfig(fields);
      return true;
    });
    if (!isSaved) {
      await this.maintenance.expireAndEvict();
      await this.queue.exclusive(() => this.#saveConfig(fields));
    }
    if (!this.maintenance.owesLimits) return;
    await this.#enforceLimits().catch((error) => {
      // The config is stored by now, and any code but IO would say that it is not.
      throw log.isHalted ? error : asUncertain(error, "applying the new limits");
    });
  }

  async #saveConfig(fields: StreamConfig): Promise<void> {
    const { log } = this.#stream;
    const config = this.#config;
    if (!config.meta.isLost && !config.isChangedBy(fields)) return;
    // If a crash comes before the removals, the next opening must not take the log for up to date.
    await log.invalidateCleanCheckpoint();
    // The new limits may have no room for the zeros.
    await log.giveBackZeros();
    await log.env.reserve.spend(() => config.save(config.merged(fields)));
    this.maintenance.limitsChanged();
    this.#scheduler.wake();
  }

  /** Writes the config in force again, in its turn among the updates. */
  rewriteConfig(): Promise<void> {
    return this.queue.exclusive(() => this.#config.rewrite());
  }

  /** Keeps the stream's files from being replaced until the function that it resolves to is called. */
  pinFiles(): Promise<() => void> {
    return this.#stream.log.pinFiles();
  }

  /** What the log awaits before it replaces or unlinks blocks. */
  get blockWatcher(): BlockWatcher | undefined {
    return this.#blockWatcher;
  }

  /** Sets the one watcher, until the function returned is called. A store makes one backup at a time. */
  beforeReplacing(watcher: BlockWatcher): () => void {
    this.#blockWatcher = watcher;
    return () => {
      this.#blockWatcher = undefined;
    };
  }

  /** Resolves when the seals that are due are done, or have failed. */
  drainSeals(): Promise<void> {
    return this.#scheduler.drainSeals();
  }

  /** How many more bytes the stream may put on disk under `maxDiskBytes`. */
  spareDiskBytes(): number {
    return this.#space.spareDiskBytes();
  }

  hasRoomForMarkers(addedBytes: number): boolean {
    return this.#space.hasRoomForMarkers(addedBytes);
  }

  /** Commits what is queued and stops maintenance. With `discard`, it makes no last sync and writes no checkpoint. */
  async stop(discard: boolean): Promise<void> {
    const { log } = this.#stream;
    try {
      await this.#scheduler.stopRounds();
      await this.queue.stop().finally(() => this.#scheduler.stop());
    } catch (error) {
      if (!discard) throw error;
    }
    if (discard) return;
    await log.sync();
    // The next opening applies the limits unless the checkpoint is clean.
    const isWithinLimits = !this.maintenance.owesLimits && !this.owesEvictions;
    await log.checkpoint(isWithinLimits).catch((error) => log.report(error, "writing the checkpoint"));
  }

  async #enforceLimits(): Promise<void> {
    await this.maintenance.enforceLimits();
    if (!this.#config.meta.limitPending) return;
    // If the mark stays, it costs only time after a crash.
    await this.queue
      .exclusive(() => (this.maintenance.owesLimits ? undefined : this.#config.clearLimitPending()))
      .catch(() => {});
  }
}
