import { setMaxListeners } from "node:events";
import type { StreamCompression, StreamConfig } from "../api/config.js";
import { asUncertain } from "../disk/files.js";
import type { StreamEnv } from "../log/environment.js";
import type { Log } from "../log/log.js";
import { ReadOnlyLog } from "../log/read-only-log.js";
import { WritableLog } from "../log/writable-log.js";
import type { LogSettings } from "../log/write/rewriter.js";
import { closedError, readOnlyError } from "../message/errors.js";
import { mergeConfig } from "../policy/config.js";
import { Policies } from "../policy/policies.js";
import type { StreamContext, WritableContext, WriteQueue } from "../stream/context.js";
import { Compactor } from "../stream/maintenance/compactor.js";
import { MaintenanceOperations, type Workers } from "../stream/maintenance/operations.js";
import { Reclaimer } from "../stream/maintenance/reclaimer.js";
import { MaintenanceScheduler } from "../stream/maintenance/scheduler.js";
import { ReadOnlyQueue } from "../stream/read/read-only-queue.js";
import { Reader } from "../stream/read/reader.js";
import { Admission } from "../stream/write/admission.js";
import { CommitQueue } from "../stream/write/commit-queue.js";
import { SpaceManager } from "../stream/write/space.js";
import type { StreamMeta } from "./stream-meta.js";

/** The store's settings that reach its streams. */
export interface StreamDefaults {
  compression: StreamCompression;
  keyMapBytes: number;
}

/** What only the writing process has. */
export interface Writing extends Workers {
  log: WritableLog;
  commitQueue: CommitQueue;
  maintenance: MaintenanceOperations;
  scheduler: MaintenanceScheduler;
}

/** Wires one stream's log, policies and workers together, and takes them apart again. */
export class StreamRuntime implements StreamContext {
  readonly meta: StreamMeta;
  readonly reader: Reader;
  policies: Policies;
  log!: Log;
  changes!: WriteQueue;
  /** Until the consumers are loaded, nothing may be dropped for want of one. */
  isWanted: (subject: string) => boolean = () => true;
  journalBytes: () => number = () => 0;
  readonly #defaults: StreamDefaults;
  readonly #closing = new AbortController();
  #writing: Writing | undefined;

  private constructor(meta: StreamMeta, defaults: StreamDefaults) {
    this.meta = meta;
    this.#defaults = defaults;
    this.policies = this.#policiesFor(meta.config);
    this.reader = new Reader(this);
    // One listener a follower, however many there are.
    setMaxListeners(0, this.#closing.signal);
  }

  static async open(env: StreamEnv, meta: StreamMeta, defaults: StreamDefaults): Promise<StreamRuntime> {
    const runtime = new StreamRuntime(meta, defaults);
    await (env.readOnly ? runtime.#openToRead(env) : runtime.#openToWrite(env));
    return runtime;
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  get writing(): Writing {
    if (!this.#writing) throw readOnlyError();
    return this.#writing;
  }

  /** The config as these checked fields would leave it. */
  merged(fields: StreamConfig): Readonly<StreamConfig> {
    return mergeConfig(this.meta.isLost ? undefined : this.policies.config, fields, this.#defaults.compression);
  }

  /** Stores a change of config, in its turn among the appends, and brings the stream within its new limits. */
  async reconfigure(fields: StreamConfig): Promise<void> {
    const { log, commitQueue, scheduler, maintenance } = this.writing;
    await commitQueue.exclusive(async () => {
      const next = this.merged(fields);
      if (!this.meta.isLost && JSON.stringify(next) === JSON.stringify(this.policies.config)) return;
      // If a crash comes before the removals, the next opening must not take the log for up to date.
      await log.rewriter.invalidateCleanCheckpoint();
      await log.env.reserve.spend(() => this.meta.save(next));
      const { compaction, config } = this.policies;
      this.policies = this.#policiesFor(next);
      // A pass under way goes on unless its own settings have changed.
      if (JSON.stringify(config.compaction) === JSON.stringify(next.compaction))
        Object.assign(this.policies, { compaction });
      maintenance.owesLimits = true;
      scheduler.wake();
    });
    if (!maintenance.owesLimits) return;
    // The config is stored by now, and any code but IO would say that it is not.
    await maintenance.enforceLimits().catch((error) => Promise.reject(asUncertain(error, "applying the new limits")));
  }

  /** Makes the catalog show the files as they are, for a report of them. */
  async refreshFiles(): Promise<void> {
    if (this.changes instanceof ReadOnlyQueue) await this.changes.catchUp(true);
    await this.reader.refreshTotals();
    await this.#writing?.scheduler.drainSeals();
  }

  /** Ends reads and long jobs. Appends already made still go through. */
  startClosing(): void {
    this.#closing.abort(closedError());
  }

  /** With `discard`, as when an opening fails half way, it makes no last sync and writes no checkpoint. */
  async close(discard: boolean): Promise<void> {
    this.startClosing();
    if (!this.#writing) return this.log.close();
    const { log, commitQueue, scheduler, maintenance } = this.#writing;
    try {
      await scheduler.stopRounds();
      await commitQueue.stop().finally(() => scheduler.stop());
      if (discard) return;
      await log.sync();
      await log.rewriter
        .checkpoint(!maintenance.owesLimits)
        .catch((error) => log.report(error, "writing the checkpoint"));
    } catch (error) {
      if (!discard) throw error;
    } finally {
      await log.close();
    }
  }

  async #openToRead(env: StreamEnv): Promise<void> {
    const log = await ReadOnlyLog.open(env, () => this.#logSettings());
    this.log = log;
    this.changes = new ReadOnlyQueue(log, async () => {
      const changed = await this.meta.reload();
      if (changed) this.policies = this.#policiesFor(this.meta.config);
      return changed;
    });
  }

  async #openToWrite(env: StreamEnv): Promise<void> {
    const log = await WritableLog.open(env, () => this.#logSettings());
    this.log = log;
    const stream = this as StreamContext as WritableContext;
    const admission = new Admission(stream);
    const reclaimer = new Reclaimer(stream);
    const space = new SpaceManager(stream, reclaimer);
    const workers = { admission, reclaimer, space, compactor: new Compactor(stream, this.#defaults.keyMapBytes) };
    const commitQueue = new CommitQueue(stream, admission, space);
    this.changes = commitQueue;
    const maintenance = new MaintenanceOperations(stream, workers);
    this.#writing = {
      ...workers,
      log,
      commitQueue,
      maintenance,
      scheduler: new MaintenanceScheduler(stream, workers, maintenance),
    };
    if (!log.hadCleanShutdown) {
      // A crash may have come between a merge and its unlinks, or a change of config and its removals.
      await log.rewriter.finishCleanup().catch((error) => log.report(error, "removing leftovers"));
      await maintenance.enforceLimits().catch((error) => log.report(error, "applying the stream's limits"));
    }
    this.#writing.scheduler.start();
  }

  #policiesFor(config: StreamConfig): Policies {
    const { compression } = this.#defaults;
    return new Policies(mergeConfig(config, {}, compression), compression);
  }

  #logSettings(): LogSettings {
    const { compression, blockSize, deduplication } = this.policies;
    const spareDiskBytes = (): number => this.#writing?.space.spareDiskBytes() ?? Number.POSITIVE_INFINITY;
    return { compression, blockSize, duplicateWindowMs: deduplication.windowMs, spareDiskBytes };
  }
}
