import { setMaxListeners } from "node:events";
import type { StreamCompression, StreamConfig } from "../api/config.js";
import { asUncertain } from "../disk/files.js";
import type { StreamHome } from "../log/environment.js";
import type { Log } from "../log/log.js";
import { ReadOnlyLog } from "../log/read-only-log.js";
import type { LogSettings } from "../log/rewriter.js";
import { WritableLog } from "../log/writable-log.js";
import { closedError, readOnlyError } from "../message/errors.js";
import { mergeConfig } from "../policy/config.js";
import { Policies } from "../policy/policies.js";
import { Admission } from "../stream/admission.js";
import { Capacity } from "../stream/capacity.js";
import { Committer } from "../stream/committer.js";
import { Compactor } from "../stream/compactor.js";
import { LocalChanges } from "../stream/local-changes.js";
import { Maintenance, type Workers } from "../stream/maintenance.js";
import type { Changes, StreamParts, WritableParts } from "../stream/parts.js";
import { Reader } from "../stream/reader.js";
import { Reclaimer } from "../stream/reclaimer.js";
import { Upkeep } from "../stream/upkeep.js";
import type { StreamMeta } from "./stream-meta.js";

/** The store's settings that reach its streams. */
export interface StreamDefaults {
  compression: StreamCompression;
  keyMapBytes: number;
}

/** What only the writing process has. */
export interface Writing extends Workers {
  log: WritableLog;
  committer: Committer;
  maintenance: Maintenance;
  upkeep: Upkeep;
}

/** Wires one stream's log, policies and workers together, and takes them apart again. */
export class Engine implements StreamParts {
  readonly meta: StreamMeta;
  readonly reader: Reader;
  policies: Policies;
  log!: Log;
  changes!: Changes;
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

  static async open(home: StreamHome, meta: StreamMeta, defaults: StreamDefaults): Promise<Engine> {
    const engine = new Engine(meta, defaults);
    await (home.readOnly ? engine.#openToRead(home) : engine.#openToWrite(home));
    return engine;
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
    const { log, committer, upkeep, maintenance } = this.writing;
    await committer.exclusive(async () => {
      const next = this.merged(fields);
      if (!this.meta.isLost && JSON.stringify(next) === JSON.stringify(this.policies.config)) return;
      // If a crash comes before the removals, the next opening must not take the log for up to date.
      await log.rewriter.retractCheckpoint();
      await log.home.reserve.spend(() => this.meta.save(next));
      const { compaction, config } = this.policies;
      this.policies = this.#policiesFor(next);
      // A pass under way goes on unless its own settings have changed.
      if (JSON.stringify(config.compaction) === JSON.stringify(next.compaction))
        Object.assign(this.policies, { compaction });
      maintenance.owesLimits = true;
      upkeep.wake();
    });
    if (!maintenance.owesLimits) return;
    // The config is stored by now, and any code but IO would say that it is not.
    await maintenance.enforceLimits().catch((error) => Promise.reject(asUncertain(error, "applying the new limits")));
  }

  /** Makes the catalog show the files as they are, for a report of them. */
  async settleFiles(): Promise<void> {
    if (this.changes instanceof LocalChanges) await this.changes.catchUp(true);
    await this.reader.settle();
    await this.#writing?.upkeep.settled();
  }

  /** Ends reads and long jobs. Appends already made still go through. */
  startClosing(): void {
    this.#closing.abort(closedError());
  }

  /** With `discard`, as when an opening fails half way, it makes no last sync and writes no checkpoint. */
  async close(discard: boolean): Promise<void> {
    this.startClosing();
    if (!this.#writing) return this.log.close();
    const { log, committer, upkeep, maintenance } = this.#writing;
    try {
      await upkeep.stopRounds();
      await committer.stop().finally(() => upkeep.stop());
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

  async #openToRead(home: StreamHome): Promise<void> {
    const log = await ReadOnlyLog.open(home, () => this.#logSettings());
    this.log = log;
    this.changes = new LocalChanges(log, async () => {
      const changed = await this.meta.reload();
      if (changed) this.policies = this.#policiesFor(this.meta.config);
      return changed;
    });
  }

  async #openToWrite(home: StreamHome): Promise<void> {
    const log = await WritableLog.open(home, () => this.#logSettings());
    this.log = log;
    const stream = this as StreamParts as WritableParts;
    const admission = new Admission(stream);
    const reclaimer = new Reclaimer(stream);
    const capacity = new Capacity(stream, reclaimer);
    const workers = { admission, reclaimer, capacity, compactor: new Compactor(stream, this.#defaults.keyMapBytes) };
    const committer = new Committer(stream, admission, capacity);
    this.changes = committer;
    const maintenance = new Maintenance(stream, workers);
    this.#writing = {
      ...workers,
      log,
      committer,
      maintenance,
      upkeep: new Upkeep(stream, workers, maintenance),
    };
    if (!log.wasPristine) {
      // A crash may have come between a merge and its unlinks, or a change of config and its removals.
      await log.rewriter.settle().catch((error) => log.report(error, "removing leftovers"));
      await maintenance.enforceLimits().catch((error) => log.report(error, "applying the stream's limits"));
    }
    this.#writing.upkeep.start();
  }

  #policiesFor(config: StreamConfig): Policies {
    const { compression } = this.#defaults;
    return new Policies(mergeConfig(config, {}, compression), compression);
  }

  #logSettings(): LogSettings {
    const { compression, blockSize, deduplication } = this.policies;
    const spareDiskBytes = (): number => this.#writing?.capacity.spareDiskBytes() ?? Number.POSITIVE_INFINITY;
    return { compression, blockSize, duplicateWindowMs: deduplication.windowMs, spareDiskBytes };
  }
}
