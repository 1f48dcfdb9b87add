// What a stream whose files this process has open does, whether it writes them or only reads them.

import { setMaxListeners } from "node:events";
import type { StreamCompression } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { Producer, ProducerOptions } from "../api/producer.js";
import type { StreamStats } from "../api/store.js";
import type { Damage, Job } from "../api/stream.js";
import type { ConsumerRegistry } from "../consumer/registry.js";
import { Journals } from "../consumer/state/journal.js";
import type { Log } from "../log/log.js";
import type { LogConfig } from "../log/settings.js";
import { closedError } from "../message/errors.js";
import type { Policies } from "../policy/policies.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../producer/index.js";
import type { StreamContext, WriteQueue } from "../stream/context.js";
import { verifyLog } from "../stream/maintenance/verify.js";
import { Reader } from "../stream/read/reader.js";
import { checkMessage, measureRow } from "../stream/write/validate.js";
import type { CurrentConfig } from "./meta/current-config.js";
import type { StoreSpace } from "./store-space.js";

/** The store's settings that reach its streams. */
export interface StreamDefaults {
  compression: StreamCompression;
  keyMapBytes: number;
  /** In a read-only store, this is the budget that the writer last had. */
  maxDiskBytes: number | undefined;
  /** Only a store that writes keeps to it. */
  space: StoreSpace | undefined;
}

export abstract class LocalStream<L extends Log = Log, Q extends WriteQueue = WriteQueue> {
  readonly name: string;
  readonly id: string;
  readonly log: L;
  readonly queue: Q;
  readonly config: CurrentConfig;
  readonly reader: Reader;
  readonly journals: Journals;
  /** Aborts, with `CLOSED`, when the stream starts to close. */
  readonly closing: AbortSignal;
  /** The consumers need the reader and the queue, so they are loaded as the last step of opening. */
  consumers!: ConsumerRegistry;
  protected readonly context: StreamContext<L>;
  readonly #closer: AbortController;
  readonly #producers = new Set<BufferedProducer>();
  /** The calls that a close has to wait for. */
  readonly #calls = new Set<Promise<unknown>>();
  #clientsClosed: Promise<void> | undefined;

  /** `closer` controls the closing signal of `context`. */
  protected constructor(context: StreamContext<L>, closer: AbortController, config: CurrentConfig, queue: Q) {
    this.name = context.log.env.name;
    this.id = context.log.env.id;
    this.log = context.log;
    this.queue = queue;
    this.config = config;
    this.reader = new Reader(context, queue);
    this.journals = new Journals(context.log.env);
    this.closing = context.closing;
    this.context = context;
    this.#closer = closer;
    // Each follower adds a listener, and there may be any number of followers.
    setMaxListeners(0, closer.signal);
  }

  get policies(): Policies {
    return this.config.policies;
  }

  /** Makes the catalog show the files as they are, for a report of them. */
  abstract refreshFiles(): Promise<void>;

  stats(): StreamStats {
    const { duplicates, evicted } = this.context.counters;
    return { appended: 0, appendedBytes: 0, duplicates, evicted, syncs: 0, consumers: this.consumers.stats() };
  }

  /** Makes a close wait for this call, and passes on its outcome. */
  async track<T>(call: Promise<T>): Promise<T> {
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }

  consumer(name: string, config: ConsumerConfig | undefined): Promise<Consumer> {
    return this.consumers.consumer(name, config);
  }

  /** Checks every file of the stream, and returns the damage found. */
  async verify(job: Job | undefined): Promise<Damage[]> {
    return [...(await this.verifyLogAndConfig(job)), ...(await this.consumers.verify())];
  }

  /** Ends reads and long jobs. Appends already made still go through. */
  startClosing(reason: Error = closedError()): void {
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

  protected async openProducer(
    writes: Pick<ProducerHost, "appendBatch" | "claim">,
    options: ProducerOptions | undefined,
  ): Promise<Producer> {
    const host: ProducerHost = {
      ...writes,
      clock: this.log.env.clock,
      checkMessage: (message) => measureRow(checkMessage(message).subject, message.data, message, this.policies).size,
      closed: (producer) => this.#producers.delete(producer),
    };
    const producer = await openProducer(host, options);
    this.#producers.add(producer);
    if (this.#clientsClosed) await producer.abandon(closedError());
    return producer;
  }

  protected async verifyLogAndConfig(job: Job | undefined): Promise<Damage[]> {
    await this.refreshFiles();
    return [...(await verifyLog(this.context, job)), ...(await this.config.meta.verify())];
  }

  async #closeClients(): Promise<void> {
    await Promise.all([...this.#producers].map((producer) => producer.abandon(closedError())));
    // An ack that failed has already told its own caller, so a failure here is only reported.
    await this.consumers.close().catch((error) => this.log.report(error, "closing consumers"));
  }
}

export function logConfig({ policies }: CurrentConfig): LogConfig {
  const { compression, blockSize, deduplication } = policies;
  return { compression, blockSize, duplicateWindowMs: deduplication.windowMs };
}
