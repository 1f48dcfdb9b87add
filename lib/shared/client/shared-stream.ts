// The public `Stream` of a shared store. It passes each call on to the holder, which checks the arguments.

import type { StreamConfig } from "../../api/config.js";
import type { Consumer, ConsumerConfig } from "../../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../../api/producer.js";
import type {
  Damage,
  Job,
  MessageReader,
  PurgeOptions,
  ReadOptions,
  RedriveOptions,
  Stream,
  StreamState,
} from "../../api/stream.js";
import type { StreamUsage, UsageOptions } from "../../api/usage.js";
import { checkConsumerConfig } from "../../consumer/config.js";
import { closedError } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { Policies } from "../../policy/policies.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../../producer/index.js";
import { checkMessage, measureRow, type RestoreOptions } from "../../stream/write/validate.js";
import { checkJob } from "../../util/job.js";
import { Semaphore } from "../../util/semaphore.js";
import { INTERRUPTED, type Method, type Request, type StreamDescription } from "../wire/protocol.js";
import type { Link } from "./link.js";
import { SharedConsumer } from "./shared-consumer.js";
import { OwnRemovals, sharedReader } from "./shared-reader.js";

export class SharedStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #link: Link;
  readonly #removals = new OwnRemovals();
  readonly #consumers = new Map<string, SharedConsumer>();
  readonly #producers = new Set<BufferedProducer>();
  /** Deleting a consumer takes two calls, and no other call about consumers may come between them. */
  readonly #consumerChanges = new Semaphore();
  #config: Readonly<StreamConfig>;
  #hasAppended = false;

  constructor(link: Link, { name, id, config }: StreamDescription) {
    this.name = name;
    this.id = id;
    this.#link = link;
    this.#config = Object.freeze(config);
  }

  get config(): Readonly<StreamConfig> {
    return this.#config;
  }

  async update(config: StreamConfig): Promise<void> {
    this.setConfig(await this.#removing(this.#call<StreamDescription>("stream.update", config)));
  }

  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    if (this.#link.isClosing) return Promise.reject(closedError());
    const own = this.#link.toAppendTo(this.id);
    if (own) return own.append(subject, data, options);
    this.#hasAppended = true;
    return this.#link.calls.append(this, subject, data, options);
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    return this.#link.isClosing ? Promise.reject(closedError()) : this.#appendBatch(messages, options);
  }

  restore(messages: RestoredMessage[], options?: RestoreOptions): Promise<void> {
    const own = this.#link.isClosing ? undefined : this.#link.toAppendTo(this.id);
    this.#hasAppended = true;
    return own ? own.restore(messages, options) : this.#call("stream.restore", messages, options);
  }

  flush(): Promise<void> {
    return this.#call("stream.flush");
  }

  get(seq: number): Promise<Message | undefined> {
    return this.#link.toReadFrom(this.id)?.get(seq) ?? this.#call("stream.get", seq);
  }

  last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    const own = this.#link.toReadFrom(this.id);
    return own ? own.last(subjectFilter, options) : this.#call("stream.last", subjectFilter, options);
  }

  read(options?: ReadOptions): MessageReader {
    // The holder's own follower goes through the connection, because that is what keeps its process alive.
    const own = options?.follow ? undefined : this.#link.toReadFrom(this.id);
    return own ? own.read(options) : sharedReader(this.#link, this, this.#removals, options);
  }

  subjects(filter?: string): Promise<Map<string, number>> {
    return this.#call("stream.subjects", filter);
  }

  state(): Promise<StreamState> {
    return this.#call("stream.state");
  }

  usage(options?: UsageOptions): Promise<StreamUsage> {
    return this.#call("stream.usage", options);
  }

  delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    return this.#call<boolean>("stream.delete", seq, options).finally(() => this.#removals.noteDelete(seq));
  }

  purge(options: PurgeOptions): Promise<number> {
    return this.#removing(this.#call("stream.purge", options));
  }

  redrive(options?: RedriveOptions): Promise<number> {
    return this.#removing(this.#call("stream.redrive", options));
  }

  seal(): Promise<void> {
    return this.#call("stream.seal");
  }

  compact(options?: Job): Promise<void> {
    return this.#removing(this.#job("stream.compact", options));
  }

  reclaim(options?: Job): Promise<void> {
    return this.#job("stream.reclaim", options);
  }

  recompress(options?: Job): Promise<void> {
    return this.#job("stream.recompress", options);
  }

  verify(options?: Job): Promise<{ ok: boolean; damage: Damage[] }> {
    return this.#job("stream.verify", options);
  }

  repair(options?: Job): Promise<{ lost: Damage[] }> {
    return this.#job("stream.repair", options);
  }

  async producer(options?: ProducerOptions): Promise<Producer> {
    if (this.#link.isClosing) throw closedError();
    let rules = new Policies(this.#config, "s2");
    const host: ProducerHost = {
      clock: this.#link.clock,
      appendBatch: (messages, batchOptions) => this.#appendBatch(messages, batchOptions),
      claim: (id) => this.#call("stream.claim", id),
      checkMessage: (message) => {
        if (rules.config !== this.#config) rules = new Policies(this.#config, "s2");
        return measureRow(checkMessage(message).subject, message.data, message, rules).size;
      },
      closed: (producer) => this.#producers.delete(producer),
    };
    const producer = await openProducer(host, options);
    this.#producers.add(producer);
    if (this.#link.isClosing) await producer.abandon(closedError());
    return producer;
  }

  async consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    checkName(name, "consumer");
    const request = this.#request("stream.consumer", name, checkConsumerConfig(config));
    return this.#inTurn(async () => {
      const inForce = await this.#link.calls.call<ConsumerConfig>(request);
      const consumer = this.#consumers.get(name) ?? new SharedConsumer(this.#link, this, name, inForce);
      this.#consumers.set(name, consumer);
      consumer.setConfig(inForce);
      return consumer;
    });
  }

  consumerNames(): Promise<string[]> {
    return this.#inTurn(() => this.#link.calls.call(this.#request("stream.consumerNames")));
  }

  async deleteConsumer(name: string): Promise<boolean> {
    checkName(name, "consumer");
    const { calls } = this.#link;
    return this.#inTurn(async () => {
      if (!(await calls.call<string[]>(this.#request("stream.consumerNames"))).includes(name)) return false;
      this.#consumers.delete(name);
      return calls.call(this.#request("stream.deleteConsumer", name));
    });
  }

  setConfig({ config }: StreamDescription): void {
    this.#config = Object.freeze(config);
  }

  /** Asks for the configs again, since another opener may have changed them. */
  refresh(): void {
    this.#link.calls.tell<StreamDescription>(this.#request("stream.describe"), (found) => this.setConfig(found));
    for (const consumer of this.#consumers.values()) consumer.refresh();
  }

  reclaimLeases(): void {
    for (const consumer of this.#consumers.values()) consumer.reclaim();
  }

  /** Lets the producers finish and, with `flush`, makes what this opener has appended durable. */
  async finish(flush: boolean): Promise<void> {
    await Promise.all([...this.#producers].map((producer) => producer.abandon(closedError())));
    await this.#consumerChanges.drained();
    if (flush && this.#hasAppended) await this.#link.calls.call(this.#request("stream.flush"));
  }

  /** It works while the store closes too, so that producers can finish. */
  #appendBatch(messages: NewMessage[], options: BatchOptions | undefined): Promise<BatchResult> {
    const own = this.#link.toAppendTo(this.id);
    if (own) return own.appendBatch(messages, options);
    this.#hasAppended = true;
    return this.#link.calls.call(this.#request("stream.appendBatch", messages, options));
  }

  /** A job is repeated after a takeover, and goes on from where its stored progress ends. */
  async #job<T>(method: Method, job: Job | undefined): Promise<T> {
    checkJob(job);
    // The stand-in of this signal is the one that aborts when the call is cancelled.
    const options: Job = { onProgress: job?.onProgress, signal: job?.signal ?? new AbortController().signal };
    const result = await this.#link.wait<T>(this.#request(method, options), [job?.signal]);
    if (result !== INTERRUPTED) return result;
    throw job?.signal?.aborted ? job.signal.reason : closedError();
  }

  #removing<T>(call: Promise<T>): Promise<T> {
    return call.finally(() => this.#removals.noteUnknown());
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.#link.isClosing ? Promise.reject(closedError()) : this.#consumerChanges.run(work);
  }

  #call<T>(method: Method, ...args: unknown[]): Promise<T> {
    return this.#link.call(this.#request(method, ...args));
  }

  #request(method: Method, ...args: unknown[]): Request {
    return [method, this.name, this.id, ...args];
  }
}
