// The public `Stream` of a file store. It checks arguments, and hands the work to a back end of any kind.

import type { StreamConfig, StreamSettings } from "../api/config.js";
import type { Consumer, ConsumerConfig } from "../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import type { Schedule } from "../api/schedule.js";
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
import { checkConsumerConfig } from "../consumer/config.js";
import { redeliver } from "../consumer/consumer.js";
import { checkDelete, SEQUENCE, type StoreBackend, type StreamBackend } from "../local/backend.js";
import { closedError, readOnlyError } from "../message/errors.js";
import { canonicalName, checkName } from "../message/names.js";
import { checkOptions, checkValue, integer, string } from "../message/options.js";
import { checkConfig } from "../policy/config.js";
import { Policies } from "../policy/policies.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../producer/index.js";
import { checkRedrive, redrive } from "../queue/redrive.js";
import { checkSchedule } from "../schedule/stored.js";
import { checkDelay, checkMessage, measureRow, type RestoreOptions } from "../stream/write/validate.js";
import { checkJob } from "../util/job.js";
import { messageReader } from "./message-iterator.js";

const streams = new WeakMap<StreamBackend, FileStream>();

/** Each open stream has one public object, however often it is asked for. */
export function publicStream(store: StoreBackend, backend: StreamBackend): Stream {
  const stream = streams.get(backend) ?? new FileStream(store, backend);
  streams.set(backend, stream);
  return stream;
}

class FileStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #store: StoreBackend;
  readonly #backend: StreamBackend;
  readonly #producers = new Set<BufferedProducer>();

  constructor(store: StoreBackend, backend: StreamBackend) {
    this.name = backend.name;
    this.id = backend.id;
    this.#store = store;
    this.#backend = backend;
    backend.beforeClose = () => Promise.all([...this.#producers].map((producer) => producer.abandon(closedError())));
  }

  get config(): StreamSettings {
    return this.#backend.configInForce;
  }

  async update(config: StreamConfig): Promise<void> {
    return this.#open().update(checkConfig(config));
  }

  // This and appendBatch are not async, because a second promise for each append is a measurable cost.
  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    try {
      return this.#open().append(subject, data, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    const { closeReason } = this.#backend;
    return closeReason ? Promise.reject(closeReason) : this.#appendBatch(messages, options);
  }

  async restore(messages: RestoredMessage[], options?: RestoreOptions): Promise<void> {
    return this.#open().restore(messages, options);
  }

  async flush(): Promise<void> {
    return this.#open().flush();
  }

  async get(seq: number): Promise<Message | undefined> {
    const backend = this.#open();
    checkValue(seq, SEQUENCE, "sequence");
    return backend.get(seq);
  }

  async last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    const backend = this.#open();
    checkOptions(options, { key: string }, "the options of last");
    return backend.last(subjectFilter, options);
  }

  read(options?: ReadOptions): MessageReader {
    return messageReader(this.#backend, options);
  }

  async subjects(filter?: string): Promise<Map<string, number>> {
    return this.#open().subjects(filter);
  }

  async state(): Promise<StreamState> {
    return this.#open().state();
  }

  async usage(options?: UsageOptions): Promise<StreamUsage> {
    const backend = this.#open();
    checkOptions(options, { subjectDepth: integer(1) }, "the options of usage");
    return backend.usage(options);
  }

  async delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    const backend = this.#open();
    checkDelete(seq, options);
    return backend.delete(seq, options);
  }

  async purge(options: PurgeOptions): Promise<number> {
    return this.#open().purge(options);
  }

  async seal(): Promise<void> {
    return this.#open().seal();
  }

  async compact(options?: Job): Promise<void> {
    return this.#openFor(options).compact(options);
  }

  async reclaim(options?: Job): Promise<void> {
    return this.#openFor(options).reclaim(options);
  }

  async recompress(options?: Job): Promise<void> {
    return this.#openFor(options).recompress(options);
  }

  async verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.#openFor(options).verify(options);
  }

  async repair(options?: Job): Promise<{ lost: Damage[] }> {
    return this.#openFor(options).repair(options);
  }

  async producer(options?: ProducerOptions): Promise<Producer> {
    const backend = this.#openToWrite();
    let rules: Policies | undefined;
    const host: ProducerHost = {
      clock: backend.clock,
      appendBatch: (messages, batchOptions) => this.#appendBatch(messages, batchOptions),
      raiseEpoch: (id) => backend.raiseEpoch(id),
      checkMessage: (message) => {
        // Which messages a stream takes does not depend on the store's compression.
        if (rules?.config !== this.config) rules = new Policies(this.config, "s2");
        const { size } = measureRow(checkMessage(message).subject, message.data, message, rules);
        checkDelay(message, rules, backend.clock.now());
        return size;
      },
      closed: (producer) => this.#producers.delete(producer),
    };
    const producer = await openProducer(host, options);
    this.#producers.add(producer);
    if (backend.closeReason) await producer.abandon(closedError());
    return producer;
  }

  async consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    const backend = this.#open();
    checkName(name, "consumer");
    return backend.consumer(name, checkConsumerConfig(config));
  }

  async consumerNames(): Promise<string[]> {
    return this.#open().consumerNames();
  }

  async deleteConsumer(name: string): Promise<boolean> {
    const backend = this.#open();
    checkName(name, "consumer");
    return backend.deleteConsumer(name);
  }

  async redrive(options?: RedriveOptions): Promise<number> {
    const [store, backend] = [this.#store, this.#openToWrite()];
    checkRedrive(options);
    if (backend.redrive) return backend.redrive(options);
    const open = async (name: string): Promise<Stream> => publicStream(store, await store.stream(name));
    return redrive(this, this.id, open, options, redeliver);
  }

  async schedule(name: string, schedule: Schedule): Promise<void> {
    const backend = this.#openToWrite();
    checkName(name, "schedule");
    return backend.schedule(canonicalName(name), checkSchedule(schedule));
  }

  async unschedule(name: string): Promise<boolean> {
    const backend = this.#openToWrite();
    checkName(name, "schedule");
    return backend.unschedule(canonicalName(name));
  }

  async schedules(): ReturnType<Stream["schedules"]> {
    const all = await this.#open().schedules();
    // A Buffer may be a view of a larger one, such as all that came from the holder of a shared store.
    return all.map((each) => (typeof each.data === "object" ? { ...each, data: new Uint8Array(each.data) } : each));
  }

  /** It works while the stream closes too, so that producers can finish. */
  #appendBatch(messages: NewMessage[], options: BatchOptions | undefined): Promise<BatchResult> {
    try {
      return this.#backend.appendBatch(messages, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Returns the back end, unless it is closing. */
  #open(): StreamBackend {
    const { closeReason } = this.#backend;
    if (closeReason) throw closeReason;
    return this.#backend;
  }

  #openToWrite(): StreamBackend {
    if (this.#open().isReadOnly) throw readOnlyError();
    return this.#backend;
  }

  #openFor(job: Job | undefined): StreamBackend {
    const backend = this.#open();
    checkJob(job);
    return backend;
  }
}
