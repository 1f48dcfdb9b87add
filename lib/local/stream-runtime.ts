// One open stream. It does the work that spans the log, the config and the consumers, and closes them in order.

import type { StreamConfig } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { NewMessage } from "../api/message.js";
import type { BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import type { StreamStats } from "../api/store.js";
import type { Damage, Job } from "../api/stream.js";
import type { ConsumerRegistry } from "../consumer/registry.js";
import type { Journals } from "../consumer/state/journal.js";
import type { Log } from "../log/log.js";
import { WritableLog } from "../log/writable-log.js";
import { closedError, readOnlyError } from "../message/errors.js";
import type { Policies } from "../policy/policies.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../producer/index.js";
import type { StreamContext, WriteQueue } from "../stream/context.js";
import { verifyLog } from "../stream/maintenance/verify.js";
import type { ReadOnlyQueue } from "../stream/read/read-only-queue.js";
import type { Reader } from "../stream/read/reader.js";
import { checkMessage, measureRow } from "../stream/write/validate.js";
import { journalAllowance } from "./consumer-host.js";
import type { CurrentConfig } from "./meta/current-config.js";
import { StreamWriter } from "./stream-writer.js";

export class StreamRuntime {
  readonly config: CurrentConfig;
  readonly reader: Reader;
  readonly journals: Journals;
  readonly consumers: ConsumerRegistry;
  readonly #stream: StreamContext;
  readonly #closer: AbortController;
  /** The writer in the process that holds the lock, and a queue that only catches up in any other. */
  readonly #access: StreamWriter | ReadOnlyQueue;
  readonly #producers = new Set<BufferedProducer>();
  /** The calls that a close has to wait for. */
  readonly #calls = new Set<Promise<unknown>>();
  #clientsClosed: Promise<void> | undefined;

  /** `closer` controls the closing signal of `stream`. */
  constructor(
    stream: StreamContext,
    closer: AbortController,
    config: CurrentConfig,
    reader: Reader,
    access: StreamWriter | ReadOnlyQueue,
    journals: Journals,
    consumers: ConsumerRegistry,
  ) {
    this.#stream = stream;
    this.#closer = closer;
    this.config = config;
    this.reader = reader;
    this.#access = access;
    this.journals = journals;
    this.consumers = consumers;
  }

  get log(): Log {
    return this.#stream.log;
  }

  get policies(): Policies {
    return this.#stream.policies;
  }

  get closing(): AbortSignal {
    return this.#stream.closing;
  }

  get queue(): WriteQueue {
    return this.#access instanceof StreamWriter ? this.#access.queue : this.#access;
  }

  /** Throws `READ_ONLY` in a read-only store. */
  get writer(): StreamWriter {
    if (this.#access instanceof StreamWriter) return this.#access;
    throw readOnlyError();
  }

  stats(): StreamStats {
    const { duplicates, evicted } = this.#stream.counters;
    const { messages = 0, bytes = 0 } = this.#access instanceof StreamWriter ? this.#access.queue.appended : {};
    const syncs = this.log instanceof WritableLog ? this.log.syncs : 0;
    return { appended: messages, appendedBytes: bytes, duplicates, evicted, syncs, consumers: this.consumers.stats() };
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

  /** It works while the stream closes too, so that producers and consumers can finish. */
  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    try {
      return this.writer.appendBatch(messages, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Makes every append so far durable, with the evictions that it caused. */
  async flush(): Promise<void> {
    await (this.#access instanceof StreamWriter ? this.#access.queue.drain() : this.#access.exclusive(() => {}));
    await this.log.sync();
    if (this.#access instanceof StreamWriter && this.#access.owesEvictions)
      await this.#access.maintenance.expireAndEvict();
  }

  /** Applies checked fields to the config. */
  async update(fields: StreamConfig): Promise<void> {
    const before = this.policies.retention;
    await this.writer.reconfigure(fields);
    if (this.policies.retention !== before) await this.consumers.retentionChanged();
  }

  /** Durably raises a named producer's epoch, which fences its earlier holder. */
  claimProducer(id: string): ReturnType<ProducerHost["claim"]> {
    const { clock } = this.log.env;
    return this.writer.queue.transact((transaction) => this.policies.deduplication.claim(transaction, id, clock.now()));
  }

  async producer(options: ProducerOptions | undefined): Promise<Producer> {
    if (this.log.env.readOnly) throw readOnlyError();
    const { clock } = this.log.env;
    const host: ProducerHost = {
      clock,
      appendBatch: (messages, batchOptions) => this.appendBatch(messages, batchOptions),
      claim: (id) => this.claimProducer(id),
      checkMessage: (message) => measureRow(checkMessage(message).subject, message.data, message, this.policies).size,
      closed: (producer) => this.#producers.delete(producer),
    };
    const producer = await openProducer(host, options);
    this.#producers.add(producer);
    if (this.#clientsClosed) await producer.abandon(closedError());
    return producer;
  }

  /** Opens a consumer. Under a store's budget, room for the journal of a new one is found first. */
  async consumer(name: string, config: ConsumerConfig | undefined): Promise<Consumer> {
    const open = (): Promise<Consumer> => this.consumers.consumer(name, config);
    const budget = this.#access instanceof StreamWriter ? this.#access.budget : undefined;
    if (!budget || (await this.consumers.names()).includes(name)) return open();
    return budget.withRoom(journalAllowance(this.policies, 1), open);
  }

  /** Checks every file of the stream, and returns the damage found. */
  async verify(job: Job | undefined): Promise<Damage[]> {
    return [...(await this.#verifyLogAndConfig(job)), ...(await this.consumers.verify())];
  }

  /** Mends what can be mended, and returns the damage that had to be given up. */
  async repair(job: Job | undefined): Promise<Damage[]> {
    const { writer } = this;
    const found = await this.#verifyLogAndConfig(job);
    if (found.length > 0) {
      await writer.maintenance.repair();
      await writer.rewriteConfig();
    }
    return [...found.filter(({ healable }) => !healable), ...(await this.consumers.repair())];
  }

  /** Makes the catalog show the files as they are, for a report of them. */
  async refreshFiles(): Promise<void> {
    const access = this.#access;
    if (!(access instanceof StreamWriter)) await access.catchUp(true);
    await this.reader.refreshTotals();
    if (access instanceof StreamWriter) await access.drainSeals();
  }

  /** Ends reads and long jobs. Appends already made still go through. */
  startClosing(): void {
    this.#closer.abort(closedError());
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
      if (this.#access instanceof StreamWriter) await this.#access.stop(false);
    } finally {
      this.#stream.counters.close();
      await this.log.close();
    }
  }

  async #verifyLogAndConfig(job: Job | undefined): Promise<Damage[]> {
    await this.refreshFiles();
    return [...(await verifyLog(this.#stream, job)), ...(await this.config.meta.verify())];
  }

  async #closeClients(): Promise<void> {
    await Promise.all([...this.#producers].map((producer) => producer.abandon(closedError())));
    // An ack that failed has already told its own caller, so a failure here is only reported.
    await this.consumers.close().catch((error) => this.log.report(error, "closing consumers"));
  }
}
