import type { StreamConfig } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import type { Damage, Job, MessageReader, PurgeOptions, ReadOptions, Stream, StreamState } from "../api/stream.js";
import type { StreamUsage } from "../api/usage.js";
import { refuseDamage } from "../log/blocks/damage.js";
import { closedError } from "../message/errors.js";
import { boolean, checkOptions, checkValue, integer, string } from "../message/options.js";
import { SubjectFilter } from "../message/subjects.js";
import { checkConfig } from "../policy/config.js";
import { Purge } from "../policy/purge.js";
import { verifyLog } from "../stream/maintenance/verify.js";
import { messageReader } from "../stream/read/iterator.js";
import { checkRestoreOptions, loneRequest, restoreRequests } from "../stream/write/request.js";
import { checkJob } from "../util/job.js";
import type { Clients } from "./clients.js";
import type { StreamRuntime } from "./stream-runtime.js";
import { streamUsage } from "./usage.js";

const SEQUENCE = integer(0);
const RESTORE_BYTES = 256 * 1024;

/** The public face of a stream: it checks arguments, and hands the work to the runtime. */
export class FileStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #runtime: StreamRuntime;
  readonly #clients: Clients;
  /** Calls that a close has to wait for. */
  readonly #calls: Set<Promise<unknown>>;
  #refusing = false;

  constructor(runtime: StreamRuntime, clients: Clients, calls: Set<Promise<unknown>>) {
    this.name = runtime.log.env.name;
    this.id = runtime.log.env.id;
    this.#runtime = runtime;
    this.#clients = clients;
    this.#calls = calls;
    // A plain field, since every append reads it.
    runtime.closing.addEventListener("abort", () => {
      this.#refusing = true;
    });
  }

  get config(): Readonly<StreamConfig> {
    return this.#runtime.policies.config;
  }

  update(config: StreamConfig): Promise<void> {
    return this.#call(async () => {
      const before = this.#runtime.policies.retention;
      await this.#runtime.reconfigure(checkConfig(config));
      if (this.#runtime.policies.retention !== before) await this.#clients.consumers.retentionChanged();
    });
  }

  // Not async, here and in appendBatch: a second promise an append is a cost that shows.
  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    try {
      this.#checkOpen();
      const { writing, policies, log } = this.#runtime;
      return writing.commitQueue.append(
        loneRequest(subject, data, options, policies, log.env.clock.now()),
      ) as Promise<AppendResult>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    return this.#refusing ? Promise.reject(closedError()) : this.#clients.appendBatch(messages, options);
  }

  restore(messages: RestoredMessage[], options?: { lastSeq?: number; lastTime?: number }): Promise<void> {
    return this.#call(async () => {
      const { writing, policies, log } = this.#runtime;
      checkRestoreOptions(options);
      const { lastSeq, lastTime = 0 } = options ?? {};
      for (const request of restoreRequests(
        messages,
        policies,
        Math.min(RESTORE_BYTES, policies.blockSize / 4),
        log.env.clock.now(),
      )) {
        await writing.commitQueue.append(request);
      }
      if (lastSeq !== undefined) await writing.commitQueue.transact((transaction) => transaction.skipTo(lastSeq));
      // A time with no message has nowhere to stand but a block's header.
      await writing.commitQueue.exclusive(() =>
        lastTime > log.catalog.active.lastTime ? writing.log.rotate(lastTime) : undefined,
      );
    });
  }

  flush(): Promise<void> {
    return this.#call(async () => {
      await this.#runtime.changes.exclusive(() => {});
      await this.#runtime.log.sync();
    });
  }

  async get(seq: number): Promise<Message | undefined> {
    this.#checkOpen();
    checkValue(seq, SEQUENCE, "sequence");
    return this.#runtime.reader.get(seq);
  }

  async last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    this.#checkOpen();
    checkOptions(options, { key: string }, "the options of last");
    return this.#runtime.reader.last(filterOf(subjectFilter), options?.key);
  }

  read(options?: ReadOptions): MessageReader {
    return messageReader(this.#runtime.reader, options);
  }

  async subjects(filter?: string): Promise<Map<string, number>> {
    this.#checkOpen();
    return this.#runtime.reader.subjects(filterOf(filter));
  }

  async state(): Promise<StreamState> {
    this.#checkOpen();
    return this.#runtime.reader.state();
  }

  usage(): Promise<StreamUsage> {
    return this.#call(async () => {
      await this.#runtime.refreshFiles();
      return streamUsage(this.#runtime);
    });
  }

  delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    return this.#call(async () => {
      checkValue(seq, SEQUENCE, "sequence");
      checkOptions(options, { erase: boolean }, "the options of delete");
      const { commitQueue, admission, maintenance, log } = this.#runtime.writing;
      const erase = options?.erase;
      commitQueue.checkBacklog();
      const removed = await commitQueue.transact(async (transaction) => {
        await admission.enforce(transaction, log.env.clock.now());
        const before = transaction.removedMessages;
        await transaction.visit({ from: seq, to: seq, onDamage: refuseDamage }, (entry) => {
          transaction.remove(entry, false);
          return false;
        });
        return transaction.removedMessages > before;
      });
      if (erase) await maintenance.erase(seq, seq);
      return removed;
    });
  }

  purge(options: PurgeOptions): Promise<number> {
    return this.#call(async () => {
      const purge = new Purge(options);
      const { commitQueue, admission, maintenance, log } = this.#runtime.writing;
      const { erase } = options;
      commitQueue.checkBacklog();
      const removed = await commitQueue.transact(async (transaction) => {
        purge.checkAgainst(transaction);
        await admission.enforce(transaction, log.env.clock.now());
        return purge.carryOut(transaction);
      });
      if (erase) await maintenance.erase(0, purge.lastSeq, purge.filter);
      // Whoever purges a full disk wants the room now.
      else await maintenance.dropRemoved().catch((error) => log.report(error, "freeing space"));
      return removed;
    });
  }

  seal(): Promise<void> {
    return this.#call(() => this.#runtime.writing.maintenance.seal());
  }

  compact(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.writing.maintenance.compact(options));
  }

  reclaim(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.writing.maintenance.reclaim(options));
  }

  recompress(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.writing.maintenance.recompress(options));
  }

  verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.#job(options, async () => {
      const runtime = this.#runtime;
      await runtime.refreshFiles();
      const damage = [
        ...(await verifyLog(runtime, options)),
        ...(await runtime.meta.verify()),
        ...(await this.#clients.consumers.verify()),
      ];
      return { ok: damage.length === 0, damage };
    });
  }

  repair(options?: Job): Promise<{ lost: Damage[] }> {
    return this.#job(options, async () => {
      const runtime = this.#runtime;
      const { maintenance, commitQueue } = runtime.writing;
      await runtime.refreshFiles();
      const found = [...(await verifyLog(runtime, options)), ...(await runtime.meta.verify())];
      if (found.length > 0) {
        await maintenance.repair();
        await commitQueue.exclusive(() => runtime.meta.save(runtime.policies.config));
      }
      return { lost: [...found.filter(({ healable }) => !healable), ...(await this.#clients.consumers.repair())] };
    });
  }

  producer(options?: ProducerOptions): Promise<Producer> {
    return this.#call(() => this.#clients.producer(options));
  }

  consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    return this.#call(() => this.#clients.consumers.consumer(name, config));
  }

  consumerNames(): Promise<string[]> {
    return this.#call(() => this.#clients.consumers.names());
  }

  deleteConsumer(name: string): Promise<boolean> {
    return this.#call(() => this.#clients.consumers.delete(name));
  }

  #checkOpen(): void {
    if (this.#refusing) throw closedError();
  }

  #job<T>(job: Job | undefined, work: () => Promise<T>): Promise<T> {
    return this.#call(async () => {
      checkJob(job);
      return work();
    });
  }

  async #call<T>(work: () => Promise<T>): Promise<T> {
    this.#checkOpen();
    const call = work();
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }
}

function filterOf(filter: string | undefined): SubjectFilter | undefined {
  return filter === undefined || filter === ">" ? undefined : new SubjectFilter(filter);
}
