// The public `Stream` of a file store. It checks arguments, and hands the work to the stream's runtime.

import type { StreamConfig } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import type {
  Damage,
  Job,
  MessageReader,
  PurgeOptions,
  ReadOptions,
  RedriveOptions,
  Stream,
  StreamState,
} from "../api/stream.js";
import type { StreamUsage, UsageOptions } from "../api/usage.js";
import { readOnlyError } from "../message/errors.js";
import { boolean, checkOptions, checkValue, integer, string } from "../message/options.js";
import { SubjectFilter } from "../message/subjects.js";
import { checkConfig } from "../policy/config.js";
import { type OpenStream as Opener, redrive } from "../queue/redrive.js";
import { messageReader } from "../stream/read/iterator.js";
import { checkRestoreOptions, type RestoreOptions } from "../stream/write/validate.js";
import { checkJob } from "../util/job.js";
import type { OpenStream } from "./stream-registry.js";
import { subjectUsage } from "./usage/subject-usage.js";
import { streamUsage } from "./usage/usage.js";

const SEQUENCE = integer(0);

export class FileStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #runtime: OpenStream;
  readonly #openStream: Opener;
  #refusing: boolean;

  constructor(runtime: OpenStream, openStream: Opener) {
    this.name = runtime.log.env.name;
    this.id = runtime.log.env.id;
    this.#runtime = runtime;
    this.#openStream = openStream;
    // Every append checks for a close, and a plain field is faster to read than the signal.
    this.#refusing = runtime.closing.aborted;
    runtime.closing.addEventListener("abort", () => {
      this.#refusing = true;
    });
  }

  get config(): Readonly<StreamConfig> {
    return this.#runtime.policies.config;
  }

  update(config: StreamConfig): Promise<void> {
    return this.#call(async () => this.#runtime.update(checkConfig(config)));
  }

  // This and appendBatch are not async, because a second promise for each append is a measurable cost.
  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    try {
      this.#checkOpen();
      return this.#runtime.append(subject, data, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    try {
      this.#checkOpen();
      return this.#runtime.appendBatch(messages, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  restore(messages: RestoredMessage[], options?: RestoreOptions): Promise<void> {
    return this.#call(() => {
      checkRestoreOptions(options);
      return this.#runtime.restore(messages, options ?? {});
    });
  }

  flush(): Promise<void> {
    return this.#call(() => this.#runtime.flush());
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

  usage(options?: UsageOptions): Promise<StreamUsage> {
    return this.#call(async () => {
      checkOptions(options, { subjectDepth: integer(1) }, "the options of usage");
      await this.#runtime.refreshFiles();
      const usage = await streamUsage(this.#runtime);
      const depth = options?.subjectDepth;
      return depth ? { ...usage, subjects: await subjectUsage(this.#runtime, depth) } : usage;
    });
  }

  delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    return this.#call(async () => {
      checkDelete(seq, options);
      return this.#runtime.delete(seq, options);
    });
  }

  purge(options: PurgeOptions): Promise<number> {
    return this.#call(() => {
      return this.#runtime.purge(options);
    });
  }

  seal(): Promise<void> {
    return this.#call(() => this.#runtime.seal());
  }

  compact(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.compact(options));
  }

  reclaim(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.reclaim(options));
  }

  recompress(options?: Job): Promise<void> {
    return this.#job(options, () => this.#runtime.recompress(options));
  }

  verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.#job(options, async () => {
      const damage = await this.#runtime.verify(options);
      return { ok: damage.length === 0, damage };
    });
  }

  repair(options?: Job): Promise<{ lost: Damage[] }> {
    return this.#job(options, async () => ({ lost: await this.#runtime.repair(options) }));
  }

  producer(options?: ProducerOptions): Promise<Producer> {
    return this.#call(() => this.#runtime.producer(options));
  }

  consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    return this.#call(() => this.#runtime.consumer(name, config));
  }

  consumerNames(): Promise<string[]> {
    return this.#call(() => this.#runtime.consumers.names());
  }

  deleteConsumer(name: string): Promise<boolean> {
    return this.#call(() => this.#runtime.consumers.delete(name));
  }

  async redrive(options?: RedriveOptions): Promise<number> {
    this.#checkOpen();
    if (this.#runtime.log.env.readOnly) throw readOnlyError();
    return redrive(this, this.id, this.#openStream, options);
  }

  #checkOpen(): void {
    if (this.#refusing) throw this.#runtime.closing.reason;
  }

  #job<T>(job: Job | undefined, work: () => Promise<T>): Promise<T> {
    return this.#call(async () => {
      checkJob(job);
      return work();
    });
  }

  /** Runs a call that a close has to wait for. */
  async #call<T>(work: () => Promise<T>): Promise<T> {
    this.#checkOpen();
    return this.#runtime.track(work());
  }
}

export function checkDelete(seq: number, options: { erase?: boolean } | undefined): void {
  checkValue(seq, SEQUENCE, "sequence");
  checkOptions(options, { erase: boolean }, "the options of delete");
}

function filterOf(filter: string | undefined): SubjectFilter | undefined {
  return filter === undefined || filter === ">" ? undefined : new SubjectFilter(filter);
}
