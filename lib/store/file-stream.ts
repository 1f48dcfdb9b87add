import type { StreamConfig } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import type { Damage, Job, MessageReader, PurgeOptions, ReadOptions, Stream, StreamState } from "../api/stream.js";
import type { StreamUsage } from "../api/usage.js";
import { refuseDamage } from "../log/damage.js";
import { closedError } from "../message/errors.js";
import { boolean, checkOptions, checkValue, integer, string } from "../message/options.js";
import { SubjectFilter } from "../message/subjects.js";
import { checkConfig } from "../policy/config.js";
import { Purge } from "../policy/purge.js";
import { checkRestoreOptions, loneRequest, restoreRequests } from "../stream/requests.js";
import { messageReader } from "../stream/scan.js";
import { verifyLog } from "../stream/verify.js";
import { checkJob } from "../tasks/job.js";
import type { Clients } from "./clients.js";
import type { Engine } from "./engine.js";
import { streamUsage } from "./usage.js";

const SEQUENCE = integer(0);
const RESTORE_BYTES = 256 * 1024;

/** The public face of a stream: it checks arguments, and hands the work to the engine. */
export class FileStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #engine: Engine;
  readonly #clients: Clients;
  /** Calls that a close has to wait for. */
  readonly #calls: Set<Promise<unknown>>;
  #refusing = false;

  constructor(engine: Engine, clients: Clients, calls: Set<Promise<unknown>>) {
    this.name = engine.log.home.name;
    this.id = engine.log.home.id;
    this.#engine = engine;
    this.#clients = clients;
    this.#calls = calls;
    // A plain field, since every append reads it.
    engine.closing.addEventListener("abort", () => {
      this.#refusing = true;
    });
  }

  get config(): Readonly<StreamConfig> {
    return this.#engine.policies.config;
  }

  update(config: StreamConfig): Promise<void> {
    return this.#call(async () => {
      const before = this.#engine.policies.retention;
      await this.#engine.reconfigure(checkConfig(config));
      if (this.#engine.policies.retention !== before) await this.#clients.consumers.retentionChanged();
    });
  }

  // Not async, here and in appendBatch: a second promise an append is a cost that shows.
  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    try {
      this.#checkOpen();
      const { writing, policies, log } = this.#engine;
      return writing.committer.append(
        loneRequest(subject, data, options, policies, log.home.clock.now()),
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
      const { writing, policies, log } = this.#engine;
      checkRestoreOptions(options);
      const { lastSeq, lastTime = 0 } = options ?? {};
      for (const request of restoreRequests(
        messages,
        policies,
        Math.min(RESTORE_BYTES, policies.blockSize / 4),
        log.home.clock.now(),
      )) {
        await writing.committer.append(request);
      }
      if (lastSeq !== undefined) await writing.committer.change((draft) => draft.skipTo(lastSeq));
      // A time with no message has nowhere to stand but a block's header.
      await writing.committer.exclusive(() =>
        lastTime > log.catalog.active.lastTime ? writing.log.rotate(lastTime) : undefined,
      );
    });
  }

  flush(): Promise<void> {
    return this.#call(async () => {
      await this.#engine.changes.exclusive(() => {});
      await this.#engine.log.sync();
    });
  }

  async get(seq: number): Promise<Message | undefined> {
    this.#checkOpen();
    checkValue(seq, SEQUENCE, "sequence");
    return this.#engine.reader.get(seq);
  }

  async last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    this.#checkOpen();
    checkOptions(options, { key: string }, "the options of last");
    return this.#engine.reader.last(filterOf(subjectFilter), options?.key);
  }

  read(options?: ReadOptions): MessageReader {
    return messageReader(this.#engine.reader, options);
  }

  async subjects(filter?: string): Promise<Map<string, number>> {
    this.#checkOpen();
    return this.#engine.reader.subjects(filterOf(filter));
  }

  async state(): Promise<StreamState> {
    this.#checkOpen();
    return this.#engine.reader.state();
  }

  usage(): Promise<StreamUsage> {
    return this.#call(async () => {
      await this.#engine.settleFiles();
      return streamUsage(this.#engine);
    });
  }

  delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    return this.#call(async () => {
      checkValue(seq, SEQUENCE, "sequence");
      checkOptions(options, { erase: boolean }, "the options of delete");
      const { committer, admission, maintenance, log } = this.#engine.writing;
      const erase = options?.erase;
      committer.checkBacklog();
      const removed = await committer.change(async (draft) => {
        await admission.enforce(draft, log.home.clock.now());
        const before = draft.removedMessages;
        await draft.visit({ from: seq, to: seq, onDamage: refuseDamage }, (entry) => {
          draft.remove(entry, false);
          return false;
        });
        return draft.removedMessages > before;
      });
      if (erase) await maintenance.erase(seq, seq);
      return removed;
    });
  }

  purge(options: PurgeOptions): Promise<number> {
    return this.#call(async () => {
      const purge = new Purge(options);
      const { committer, admission, maintenance, log } = this.#engine.writing;
      const { erase } = options;
      committer.checkBacklog();
      const removed = await committer.change(async (draft) => {
        purge.checkAgainst(draft);
        await admission.enforce(draft, log.home.clock.now());
        return purge.carryOut(draft);
      });
      if (erase) await maintenance.erase(0, purge.lastSeq, purge.filter);
      // Whoever purges a full disk wants the room now.
      else await maintenance.dropRemoved().catch((error) => log.report(error, "freeing space"));
      return removed;
    });
  }

  seal(): Promise<void> {
    return this.#call(() => this.#engine.writing.maintenance.seal());
  }

  compact(options?: Job): Promise<void> {
    return this.#job(options, () => this.#engine.writing.maintenance.compact(options));
  }

  reclaim(options?: Job): Promise<void> {
    return this.#job(options, () => this.#engine.writing.maintenance.reclaim(options));
  }

  recompress(options?: Job): Promise<void> {
    return this.#job(options, () => this.#engine.writing.maintenance.recompress(options));
  }

  verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.#job(options, async () => {
      const engine = this.#engine;
      await engine.settleFiles();
      const damage = [
        ...(await verifyLog(engine, options)),
        ...(await engine.meta.verify()),
        ...(await this.#clients.consumers.verify()),
      ];
      return { ok: damage.length === 0, damage };
    });
  }

  repair(options?: Job): Promise<{ lost: Damage[] }> {
    return this.#job(options, async () => {
      const engine = this.#engine;
      const { maintenance, committer } = engine.writing;
      await engine.settleFiles();
      const found = [...(await verifyLog(engine, options)), ...(await engine.meta.verify())];
      if (found.length > 0) {
        await maintenance.repair();
        await committer.exclusive(() => engine.meta.save(engine.policies.config));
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
