// A stream in the process that holds the lock. It builds the write path and maintenance on the log, and stops them again.

import type { StreamConfig } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult } from "../api/producer.js";
import type { Schedule } from "../api/schedule.js";
import type { StreamStats } from "../api/store.js";
import type { Damage, Job, PurgeOptions } from "../api/stream.js";
import { ConsumerRegistry } from "../consumer/registry.js";
import { type AppendTo, ConsumerSource } from "../consumer/source.js";
import { nowForCaller } from "../disk/clock.js";
import { asUncertain } from "../disk/files.js";
import { refuseDamage } from "../log/blocks/damage.js";
import type { StreamEnv } from "../log/environment.js";
import type { CallId } from "../log/state/receipts.js";
import { WritableLog } from "../log/writable-log.js";
import { StoreError } from "../message/errors.js";
import { Purge } from "../policy/purge.js";
import { TimestampTally } from "../policy/timestamps.js";
import type { ProducerHost } from "../producer/index.js";
import { Schedules } from "../schedule/schedules.js";
import type { StoredSchedule } from "../schedule/stored.js";
import { Account } from "../space/account.js";
import type { Budget } from "../space/budget.js";
import { journalAllowance, largeMetaBytes } from "../space/costs.js";
import { StreamContext } from "../stream/context.js";
import { ExpiryMarkers } from "../stream/expiry-markers.js";
import { Compactor } from "../stream/maintenance/compactor.js";
import { Evictors } from "../stream/maintenance/evictor.js";
import { MaintenanceOperations } from "../stream/maintenance/operations.js";
import { Reclaimer } from "../stream/maintenance/reclaimer.js";
import { MaintenanceScheduler } from "../stream/maintenance/scheduler.js";
import { Admission, place } from "../stream/write/admission.js";
import type { Arena } from "../stream/write/arena.js";
import { CommitQueue } from "../stream/write/commit-queue.js";
import { earlierOutcome, repeatedBatch } from "../stream/write/once.js";
import { type Append, batchRequest, restoreRequests, runRequest, singleRequest } from "../stream/write/request.js";
import { checkRestoreOptions, type RestoreOptions } from "../stream/write/validate.js";
import type { LocalStreamBackend } from "./backend.js";
import { LocalStream, logConfig, type StreamDefaults } from "./local-stream.js";
import { CurrentConfig } from "./meta/current-config.js";
import type { StreamMeta } from "./meta/stream-meta.js";
import type { ScheduledStreams } from "./scheduled-streams.js";

/** A restore is committed in requests of at most this size. */
const RESTORE_BYTES = 256 * 1024;

export class WritableStream extends LocalStream<WritableLog, CommitQueue> implements LocalStreamBackend {
  readonly #maintenance: MaintenanceOperations;
  readonly #account: Account;
  readonly #storeBudget: Budget | undefined;
  readonly #arena: Arena;
  readonly #scheduler: MaintenanceScheduler;
  readonly #schedules: Schedules;

  private constructor(
    stream: StreamContext<WritableLog>,
    closer: AbortController,
    config: CurrentConfig,
    account: Account,
    isWanted: (subject: string) => boolean,
    arena: Arena,
    { keyMapBytes, space, scheduled }: StreamDefaults,
  ) {
    const admission = new Admission(stream, isWanted);
    const reclaimer = new Reclaimer(stream);
    const queue = new CommitQueue(stream, admission, account, reclaimer, arena);
    super(stream, closer, config, queue);
    const compactor = new Compactor(stream, queue, keyMapBytes);
    const evictors = new Evictors(stream, queue, admission, reclaimer, account);
    account.open(evictors.forStream);
    space?.join(this.name, config, account, evictors.forStore);
    queue.beforeRefusal = async () => {
      if (compactor.hasUnexamined) await compactor.run();
    };
    this.#account = account;
    this.#storeBudget = space?.budget;
    // Damage may have cost the records of removals.
    const subjectsMayExceed = (): boolean =>
      config.meta.limitPending || stream.log.catalog.blocks.some(({ damage }) => damage.length > 0);
    this.#maintenance = new MaintenanceOperations(stream, queue, admission, compactor, reclaimer, subjectsMayExceed);
    this.#arena = arena;
    this.#scheduler = new MaintenanceScheduler(stream, queue, compactor, reclaimer, this.#maintenance);
    this.#schedules = new Schedules({
      log: this.log,
      timetable: this.timetable,
      closing: this.closing,
      policies: () => this.policies,
      stored: () => config.meta.schedules,
      save: (schedules) => this.#saveSchedules(schedules, scheduled),
      appendBatch: (messages, options) => this.appendBatch(messages, options),
      raiseEpoch: (id) => this.raiseEpoch(id),
      retire: (id) =>
        queue.transact((transaction) => this.policies.deduplication.retire(transaction, id, this.clock.now())),
      sync: () => queue.drain(() => this.log.sync()),
    });
  }

  static async open(
    env: StreamEnv,
    meta: StreamMeta,
    defaults: StreamDefaults,
    appendTo: AppendTo,
    arena: Arena,
  ): Promise<WritableStream> {
    const config = new CurrentConfig(meta, defaults.compression, defaults.maxDiskBytes);
    const closer = new AbortController();
    const log = await WritableLog.open(env, logConfig(config));
    // The consumers are loaded last. Until then, no message may be dropped for want of one.
    let consumers: ConsumerRegistry | undefined;
    const isWanted = (subject: string): boolean => consumers?.wants(subject) ?? true;
    const account = new Account(log, config, () => consumers);
    const stream = new StreamContext(log, config, closer.signal, new ExpiryMarkers({ log, account, place }));
    const writer = new WritableStream(stream, closer, config, account, isWanted, arena, defaults);
    const { reader, queue, journals } = writer;
    try {
      await journals.recover();
      consumers = await ConsumerRegistry.open(new ConsumerSource(reader, queue, journals, appendTo));
      writer.consumers = consumers;
      log.setConsumers(consumers.ackStates);
      consumers.onDeleted = () => account.changed();
      journals.onGrown = () => writer.#journalGrew();
      account.changed();
      if (meta.reached > log.catalog.lastSeq) {
        await writer.restore([], { lastSeq: meta.reached });
        await writer.flush();
      }
      // What expired while the store was closed goes now, and the consumers must be there to count it as dropped.
      await writer.#start();
      await consumers.finishRemovals();
      // The stream's folder may have come from another store.
      if (meta.schedules.length > 0)
        await defaults.scheduled
          .add(env.name)
          .catch((error) => log.report(error, "noting that a stream has schedules"));
      writer.#schedules.wake();
      return writer;
    } catch (error) {
      writer.startClosing();
      await consumers?.close().catch(() => {});
      await writer.#stopWork().catch(() => {});
      defaults.space?.leave(env.name);
      await log.close();
      throw error;
    }
  }

  /** Finishes what the last process left undone, and starts background maintenance. */
  async #start(): Promise<void> {
    const { log } = this;
    await this.config.checkCodecs().catch((error) => log.report(error, "loading the stream's codec"));
    if (!log.hadCleanShutdown) {
      // A crash may have come between a merge and its unlinks, or between a change of config and its removals.
      await log.finishCleanup().catch((error) => log.report(error, "removing leftovers"));
      await this.#enforceLimits().catch((error) => log.report(error, "applying the stream's limits"));
    }
    this.#scheduler.start();
  }

  append(subject: string, data: Data, options: AppendOptions | undefined, callId?: CallId): Promise<AppendResult> {
    const { log, policies } = this;
    const done = earlierOutcome(log, callId);
    if (done) return Promise.resolve({ seq: done.firstSeq, duplicate: false });
    const request = singleRequest(subject, data, options, policies, nowForCaller(log.env.clock), this.#arena);
    return this.queue.append(request.withReceipt(callId));
  }

  appendBatch(messages: NewMessage[], options: BatchOptions | undefined, callId?: CallId): Promise<BatchResult> {
    const { log, policies } = this;
    const done = earlierOutcome(log, callId);
    if (done) return Promise.resolve(repeatedBatch(done, messages.length));
    const request = batchRequest(messages, options, policies, nowForCaller(log.env.clock), this.#arena);
    return this.queue.appendBatch(request.withReceipt(callId));
  }

  appendRun(appends: Append[], callId: CallId): Promise<BatchResult> | undefined {
    const { log, policies } = this;
    if (policies.limits.mayRefuse || this.#account.isCapped) return undefined;
    // On a full disk a deletion gets room where the appends beside it do not, so it never shares their fate.
    if (appends.some((append) => append?.data === null)) return undefined;
    const request = runRequest(appends, policies, policies.blockSize / 8, nowForCaller(log.env.clock), this.#arena);
    return request && this.queue.appendBatch(request.withReceipt({ ...callId, calls: appends.length }));
  }

  restore(messages: RestoredMessage[], options?: RestoreOptions, callId?: CallId): Promise<void> {
    checkRestoreOptions(options);
    const done = earlierOutcome(this.log, callId);
    const rest = done ? messages.filter(({ seq }) => seq > done.lastSeq) : messages;
    return this.track(() => this.#restore(rest, options ?? {}, callId));
  }

  /** Appends messages that bring their own sequences and times. All are checked before the first is stored. */
  async #restore(
    messages: RestoredMessage[],
    { lastSeq, lastTime = 0 }: RestoreOptions,
    callId?: CallId,
  ): Promise<void> {
    const { log, policies } = this;
    const maxBytes = Math.min(RESTORE_BYTES, policies.blockSize / 4);
    const now = nowForCaller(log.env.clock);
    const tally = new TimestampTally(log.catalog.active.lastTime, now);
    try {
      for (const request of restoreRequests(messages, policies, maxBytes, now, this.#arena)) {
        const given = request.rows.map(({ time }) => time);
        await this.queue.appendBatch(request.withReceipt(callId));
        for (const [at, { time }] of request.rows.entries()) tally.add(given[at], time);
      }
      if (lastSeq !== undefined) {
        await this.queue.transact((transaction) => {
          transaction.cutFrame();
          transaction.skipTo(lastSeq);
        });
        this.context.markers.noteRestoreEnded();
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

  /** Resolves once the letter is durable, whatever the store's `sync`. Its size was checked by the stream that it left. */
  async appendDeadLetter(letter: NewMessage, makesRoom: boolean): Promise<void> {
    await this.markDeadLetters();
    const rules = { ...this.policies, maxMessageSize: Number.POSITIVE_INFINITY };
    const request = batchRequest([letter], undefined, rules, nowForCaller(this.clock), this.#arena);
    await this.queue.appendBatch(Object.assign(request, { makesRoom }));
    // The sync runs inside the queue, so that a close of the stream waits for it.
    await this.queue.drain(() => this.log.sync());
  }

  /** Records that the stream holds dead letters, which the store's budget must never evict. */
  async markDeadLetters(): Promise<void> {
    const { config, log } = this;
    if (config.meta.holdsDeadLetters) return;
    config.meta.holdsDeadLetters = true;
    this.#account.changed();
    // If the mark cannot be stored, the next opening finds it again from the consumers that name the stream.
    if (!config.meta.isLost)
      await this.queue
        .exclusive(() => log.env.reserve.spend(() => config.rewrite()))
        .catch((error) => log.report(error, "marking dead letters"));
  }

  #journalGrew(): void {
    this.#account.journalGrew();
    if (this.policies.config.maxDiskBytes) this.#scheduler.wake();
  }

  drain(): Promise<void> {
    return this.queue.drain();
  }

  flush(): Promise<void> {
    return this.track(async () => {
      await this.queue.drain();
      await this.log.sync();
      if (this.#owesEvictions) await this.#maintenance.expireAndEvict();
    });
  }

  delete(seq: number, options: { erase?: boolean } | undefined, callId?: CallId): Promise<boolean> {
    return this.track(() => this.#maintenance.delete(seq, options?.erase, callId));
  }

  purge(options: PurgeOptions, callId?: CallId): Promise<number> {
    return this.track(() => this.#maintenance.purge(new Purge(options), options.erase, callId));
  }

  seal(): Promise<void> {
    return this.track(() => this.#maintenance.seal());
  }

  compact(job?: Job): Promise<void> {
    return this.track(() => this.#maintenance.compact(job));
  }

  reclaim(job?: Job): Promise<void> {
    return this.track(() => this.#maintenance.reclaim(job));
  }

  /** This is the stream's part in the store's daily scrub. It returns when there will next be anything to do. */
  scrub(tailsBefore: number): Promise<number> {
    if (this.log.isHalted) return Promise.resolve(Number.POSITIVE_INFINITY);
    return this.track(() => this.#scheduler.scrub(tailsBefore));
  }

  recompress(job?: Job): Promise<void> {
    return this.track(() => this.#maintenance.recompress(job));
  }

  repair(job?: Job): Promise<{ lost: Damage[] }> {
    return this.track(async () => {
      const found = await this.verifyLogAndConfig(job);
      if (found.length > 0) {
        await this.#maintenance.repair();
        // Background work has passed over the damaged blocks.
        this.#scheduler.wake();
        await this.#rewriteConfig();
      }
      return { lost: [...found.filter(({ healable }) => !healable), ...(await this.consumers.repair())] };
    });
  }

  /** Rewrites every file that is still in clear. */
  encrypt(job: Job): Promise<void> {
    return this.track(async () => {
      // A damaged file cannot be rewritten, and must not be left behind in clear.
      for (const damage of [...(await this.config.meta.verify()), ...(await this.consumers.verify())])
        if (!damage.healable) refuseDamage(damage);
      await this.#rewriteConfig();
      await this.consumers.rewriteAll();
      await this.#maintenance.encrypt(job);
    });
  }

  raiseEpoch(id: string): ReturnType<ProducerHost["raiseEpoch"]> {
    return this.track(() =>
      this.queue.transact((transaction) => this.policies.deduplication.raiseEpoch(transaction, id, this.clock.now())),
    );
  }

  schedule(name: string, schedule: Schedule): Promise<void> {
    return this.track(() => this.#schedules.set(name, schedule));
  }

  unschedule(name: string): Promise<boolean> {
    return this.track(() => this.#schedules.delete(name));
  }

  schedules(): ReturnType<LocalStreamBackend["schedules"]> {
    return this.track(() => this.#schedules.whenIdle(() => this.timetable.list(this.config.meta.schedules)));
  }

  /** A longer `meta.json` is paid for first. One that is no longer may use the reserve. */
  async #saveSchedules(schedules: StoredSchedule[], scheduled: ScheduledStreams): Promise<void> {
    const { meta } = this.config;
    if (meta.isLost)
      throw new StoreError(
        "CORRUPT",
        "The stream's config is lost, and its schedules are kept with it. Set it again first.",
      );
    const fileBytes = Buffer.byteLength(meta.format(meta.config, meta.limitPending, schedules));
    const addedBytes = largeMetaBytes(fileBytes) - largeMetaBytes(meta.fileBytes);
    if (addedBytes > 0 && 4 * largeMetaBytes(fileBytes) > (meta.config.maxDiskBytes || Infinity)) {
      const problem = "The schedules would take over a quarter of the stream's maxDiskBytes";
      throw new StoreError("STREAM_FULL", `${problem}. Give them less data, or raise it.`);
    }
    const write = (): Promise<void> => meta.save(meta.config, meta.limitPending, schedules);
    const [{ reserve }, grows] = [this.log.env, fileBytes > meta.fileBytes];
    const save = async (): Promise<void> => {
      if (grows) await reserve.restore();
      if (schedules.length > 0) await scheduled.add(this.name);
      await this.queue.exclusive(() => (grows ? write() : reserve.spend(write)));
      this.#account.changed();
    };
    await (this.#storeBudget && addedBytes > 0 ? this.#storeBudget.withRoom(addedBytes, save) : save());
    // If the reserve cannot grow with the file, the next append reports that.
    if (grows) await reserve.restore().catch(() => {});
    if (schedules.length === 0) await scheduled.remove(this.name);
  }

  override async finishCalls(): Promise<void> {
    await Promise.all([super.finishCalls(), this.#schedules.stop()]);
  }

  /** Under a store's budget, room for the journal of a new consumer is found first. */
  protected override async openConsumer(name: string, config: ConsumerConfig | undefined): Promise<Consumer> {
    const open = (): Promise<Consumer> => super.openConsumer(name, config).finally(() => this.#account.changed());
    if (!this.#storeBudget || this.consumers.has(name)) return open();
    return this.#storeBudget.withRoom(
      journalAllowance(this.policies, 1),
      open,
      this.policies.retention === "workqueue",
    );
  }

  override async stats(): Promise<StreamStats> {
    const stats = await super.stats();
    const { messages, bytes } = this.queue.appended;
    return { ...stats, appended: messages, appendedBytes: bytes, syncs: this.log.syncs };
  }

  async refreshFiles(): Promise<void> {
    await this.reader.refreshTotals();
    await this.#scheduler.drainSeals();
  }

  update(fields: StreamConfig): Promise<void> {
    return this.track(async () => {
      const before = this.policies.retention;
      await this.#reconfigure(fields);
      if (this.policies.retention !== before) await this.consumers.retentionChanged();
    });
  }

  /** Acknowledged appends are written even if the read for their evictions fails, which puts those off. */
  get #owesEvictions(): boolean {
    const { log, policies } = this;
    return !this.#maintenance.owesLimits && policies.limits.mustEvict(log.catalog);
  }

  /** Stores a change of config, in its turn among the appends, and brings the stream within its new limits. */
  async #reconfigure(fields: StreamConfig): Promise<void> {
    const { log } = this;
    const isSaved = await this.queue.exclusive(async () => {
      // A raised limit must not undo evictions that were put off.
      if (this.#owesEvictions) return false;
      await this.#saveConfig(fields);
      return true;
    });
    if (!isSaved) {
      await this.#maintenance.expireAndEvict();
      await this.queue.exclusive(() => this.#saveConfig(fields));
    }
    if (!this.#maintenance.owesLimits) return;
    await this.#enforceLimits().catch((error) => {
      // The config is stored by now, and any code but IO would say that it is not.
      throw log.isHalted ? error : asUncertain(error, "applying the new limits");
    });
  }

  async #saveConfig(fields: StreamConfig): Promise<void> {
    const { log } = this;
    const config = this.config;
    if (!config.meta.isLost && !config.isChangedBy(fields)) return;
    // If a crash comes before the removals, the next opening must not take the log for up to date.
    await log.invalidateCleanCheckpoint();
    // The new limits may have no room for the zeros.
    await log.giveBackZeros();
    await log.env.reserve.spend(() => config.save(config.merged(fields)));
    log.configure(logConfig(config));
    this.#maintenance.limitsChanged();
    this.#scheduler.wake();
  }

  /** Writes the config in force again, in its turn among the updates. */
  #rewriteConfig(): Promise<void> {
    return this.queue.exclusive(() => this.config.rewrite());
  }

  /** Commits what is queued and stops maintenance. */
  async #stopWork(): Promise<void> {
    await this.#scheduler.stopRounds();
    await this.queue.stop().finally(() => this.#scheduler.stop());
  }

  protected override async stopWriting(): Promise<void> {
    const { log } = this;
    await this.#stopWork();
    await log.sync();
    // The next opening applies the limits unless the checkpoint is clean.
    const isWithinLimits = !this.#maintenance.owesLimits && !this.#owesEvictions;
    await log.checkpoint(isWithinLimits).catch((error) => log.report(error, "writing the checkpoint"));
  }

  async #enforceLimits(): Promise<void> {
    await this.#maintenance.enforceLimits();
    if (!this.config.meta.limitPending) return;
    // If the mark stays, it costs only time after a crash.
    await this.queue
      .exclusive(() => (this.#maintenance.owesLimits ? undefined : this.config.clearLimitPending()))
      .catch(() => {});
  }
}
