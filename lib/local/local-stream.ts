// What a stream whose files this process has open does, whether it writes them or only reads them.

import { setMaxListeners } from "node:events";
import type { StreamCompression, StreamSettings } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { Message } from "../api/message.js";
import type { StreamStats } from "../api/store.js";
import type { Damage, Job, ReadOptions, StreamState } from "../api/stream.js";
import type { StreamUsage, UsageOptions } from "../api/usage.js";
import type { ConsumerRegistry } from "../consumer/registry.js";
import { Journals } from "../consumer/state/journal.js";
import type { Clock } from "../disk/clock.js";
import type { Change, Log } from "../log/log.js";
import type { LogConfig } from "../log/settings.js";
import { closedError } from "../message/errors.js";
import { SubjectFilter } from "../message/subjects.js";
import type { Policies } from "../policy/policies.js";
import type { DeletionListener } from "../queue/work-source.js";
import { Timetable } from "../schedule/timetable.js";
import type { StreamContext, WriteQueue } from "../stream/context.js";
import { verifyLog } from "../stream/maintenance/verify.js";
import { ReadCursor } from "../stream/read/cursor.js";
import { Reader } from "../stream/read/reader.js";
import type { KnownRemovals, Leases, LocalStreamBackend } from "./backend.js";
import type { CurrentConfig } from "./meta/current-config.js";
import type { ScheduledStreams } from "./scheduled-streams.js";
import type { StoreSpace } from "./store-space.js";
import { subjectUsage } from "./usage/subject-usage.js";
import { streamUsage } from "./usage/usage.js";

/** The store's settings that reach its streams. */
export interface StreamDefaults {
  compression: StreamCompression;
  keyMapBytes: number;
  /** In a read-only store, this is the budget that the writer last had. */
  maxDiskBytes: number | undefined;
  /** Only a store that writes keeps to it. */
  space: StoreSpace | undefined;
  scheduled: ScheduledStreams;
}

/** Its subclasses complete it as a `LocalStreamBackend`, where the calls are described. */
export abstract class LocalStream<L extends Log = Log, Q extends WriteQueue = WriteQueue> {
  readonly name: string;
  readonly id: string;
  readonly clock: Clock;
  readonly isReadOnly: boolean;
  readonly log: L;
  readonly queue: Q;
  readonly config: CurrentConfig;
  readonly reader: Reader;
  readonly journals: Journals;
  readonly closing: AbortSignal;
  /** Every append checks for a close, and a plain field is faster to read than the signal. */
  closeReason: Error | undefined;
  beforeClose: LocalStreamBackend["beforeClose"];
  /** The consumers need the reader and the queue, so they are loaded as the last step of opening. */
  consumers!: ConsumerRegistry;
  protected readonly timetable: Timetable;
  protected readonly context: StreamContext<L>;
  readonly #closer: AbortController;
  /** The calls that a close has to wait for. */
  readonly #calls = new Set<Promise<unknown>>();
  #clientsClosed: Promise<void> | undefined;

  /** `closer` controls the closing signal of `context`. */
  protected constructor(context: StreamContext<L>, closer: AbortController, config: CurrentConfig, queue: Q) {
    this.name = context.log.env.name;
    this.id = context.log.env.id;
    this.clock = context.log.env.clock;
    this.isReadOnly = context.log.env.readOnly;
    this.log = context.log;
    this.queue = queue;
    this.config = config;
    this.reader = new Reader(context, queue);
    this.journals = new Journals(context.log.env);
    this.closing = context.closing;
    this.timetable = new Timetable(context.log);
    this.context = context;
    this.#closer = closer;
    // Each follower adds a listener, and there may be any number of followers.
    setMaxListeners(0, closer.signal);
  }

  get policies(): Policies {
    return this.config.policies;
  }

  get configInForce(): StreamSettings {
    return this.policies.config;
  }

  get extent(): LocalStreamBackend["extent"] {
    return this.log.catalog;
  }

  /** Makes the catalog show the files as they are, for a report of them. */
  abstract refreshFiles(): Promise<void>;

  async stats(): Promise<StreamStats> {
    const backlogs = await this.track(() => this.consumers.stats());
    const { duplicates, evicted } = this.context.counters;
    return { appended: 0, appendedBytes: 0, duplicates, evicted, syncs: 0, ...backlogs };
  }

  /** Runs a call that a close has to wait for. */
  async track<T>(work: () => Promise<T>): Promise<T> {
    this.closing.throwIfAborted();
    const call = work();
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }

  get(seq: number): Message | Promise<Message | undefined> {
    return this.reader.get(seq);
  }

  last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    return this.reader.last(filterOf(subjectFilter), options?.key);
  }

  cursor(options: ReadOptions | undefined, known?: KnownRemovals): ReadCursor {
    return new ReadCursor(this.reader, options, known);
  }

  subjects(filter?: string): Promise<Map<string, number>> {
    return this.reader.subjects(filterOf(filter));
  }

  state(): Promise<StreamState> {
    return this.reader.state();
  }

  catchUp(): Promise<void> | undefined {
    return this.queue.catchUp();
  }

  watch(listener: (change: Change) => void): () => void {
    return this.log.watch(listener);
  }

  watchDeletions(listener: DeletionListener): () => void {
    return this.context.watchDeletions(listener);
  }

  usage(options?: UsageOptions): Promise<StreamUsage> {
    return this.track(async () => {
      await this.refreshFiles();
      const usage = await streamUsage(this);
      const depth = options?.subjectDepth;
      return depth ? { ...usage, subjects: await subjectUsage(this, depth) } : usage;
    });
  }

  verify(job?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.track(async () => {
      const damage = [...(await this.verifyLogAndConfig(job)), ...(await this.consumers.verify())];
      return { ok: damage.length === 0, damage };
    });
  }

  consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    return this.track(() => this.openConsumer(name, config));
  }

  consumerNames(): Promise<string[]> {
    return this.track(() => this.consumers.names());
  }

  deleteConsumer(name: string): Promise<boolean> {
    return this.track(() => this.consumers.delete(name));
  }

  leasesOf(consumer: string): Leases | undefined {
    return this.consumers.leasesOf(consumer);
  }

  forgetClient(client: string): void {
    this.log.receipts.forget(client);
  }

  /** Ends reads and long jobs. Appends already made still go through. */
  startClosing(reason: Error = closedError()): void {
    this.closeReason ??= reason;
    this.#closer.abort(reason);
  }

  /** Closes the producers and consumers, which may write while they finish, and waits for the calls under way. */
  async finishCalls(): Promise<void> {
    this.startClosing();
    this.#clientsClosed ??= this.#closeClients();
    await Promise.all([this.#clientsClosed, Promise.allSettled(this.#calls)]);
  }

  async close(): Promise<void> {
    await this.finishCalls();
    try {
      await this.stopWriting();
    } finally {
      this.context.counters.close();
      await this.log.close();
    }
  }

  protected async stopWriting(): Promise<void> {}

  protected openConsumer(name: string, config: ConsumerConfig | undefined): Promise<Consumer> {
    return this.consumers.consumer(name, config);
  }

  protected async verifyLogAndConfig(job: Job | undefined): Promise<Damage[]> {
    await this.refreshFiles();
    return [...(await verifyLog(this.context, job)), ...(await this.config.meta.verify())];
  }

  async #closeClients(): Promise<void> {
    await this.beforeClose?.();
    // An ack that failed has already told its own caller, so a failure here is only reported.
    await this.consumers.close().catch((error) => this.log.report(error, "closing consumers"));
  }
}

export function logConfig({ policies }: CurrentConfig): LogConfig {
  const { compression, blockSize, deduplication } = policies;
  return { compression, blockSize, duplicateWindowMs: deduplication.windowMs };
}

function filterOf(filter: string | undefined): SubjectFilter | undefined {
  return filter === undefined || filter === ">" ? undefined : new SubjectFilter(filter);
}
