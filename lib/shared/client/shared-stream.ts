// The back end of a shared store's stream. It passes each call on to the holder.

import type { StreamConfig, StreamSettings } from "../../api/config.js";
import type { Consumer, ConsumerConfig, ConsumerSettings } from "../../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage, RestoredMessage } from "../../api/message.js";
import type { AppendResult, BatchOptions, BatchResult } from "../../api/producer.js";
import type { Schedule } from "../../api/schedule.js";
import type { Damage, Job, PurgeOptions, ReadOptions, RedriveOptions, StreamState } from "../../api/stream.js";
import type { StreamUsage, UsageOptions } from "../../api/usage.js";
import type { Clock } from "../../disk/clock.js";
import type { Cursor, RestoreOptions, StreamBackend } from "../../local/backend.js";
import { closedError } from "../../message/errors.js";
import { Semaphore } from "../../util/semaphore.js";
import { INTERRUPTED, type Method, type Request, type StreamDescription } from "../wire/protocol.js";
import type { Client } from "./client.js";
import { SharedConsumer } from "./shared-consumer.js";
import { Removals, SharedCursor } from "./shared-cursor.js";

export class SharedStream implements StreamBackend {
  readonly name: string;
  readonly id: string;
  readonly clock: Clock;
  readonly isReadOnly = false;
  configInForce: StreamSettings;
  beforeClose: StreamBackend["beforeClose"];
  readonly #client: Client;
  readonly removals = new Removals();
  readonly #consumers = new Map<string, SharedConsumer>();
  /** Deleting a consumer takes two calls, and no other call about consumers may come between them. */
  readonly #consumerChanges = new Semaphore();
  /** The same holds for schedules. */
  readonly #scheduleChanges = new Semaphore();
  #hasAppended = false;

  constructor(client: Client, { name, id, config }: StreamDescription) {
    this.name = name;
    this.id = id;
    this.clock = client.clock;
    this.#client = client;
    this.configInForce = Object.freeze(config);
  }

  get closeReason(): Error | undefined {
    return this.#client.isClosing ? closedError() : undefined;
  }

  async update(config: StreamConfig): Promise<void> {
    this.setConfig(await this.#call<StreamDescription>("stream.update", config));
  }

  append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    const own = this.#client.toAppendTo(this.id);
    if (own) return own.append(subject, data, options);
    this.#hasAppended = true;
    return this.#client.calls.append(this, subject, data, options);
  }

  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    const own = this.#client.toAppendTo(this.id);
    if (own) return own.appendBatch(messages, options);
    this.#hasAppended = true;
    return this.#client.calls.call(this.#request("stream.appendBatch", messages, options));
  }

  restore(messages: RestoredMessage[], options?: RestoreOptions): Promise<void> {
    const own = this.#client.toAppendTo(this.id);
    this.#hasAppended = true;
    return own ? own.restore(messages, options) : this.#call("stream.restore", messages, options);
  }

  flush(): Promise<void> {
    return this.#call("stream.flush");
  }

  get(seq: number): Message | Promise<Message | undefined> {
    return this.#client.toReadFrom(this.id)?.get(seq) ?? this.#call("stream.get", seq);
  }

  last(subjectFilter?: string, options?: { key?: string }): Promise<Message | undefined> {
    const own = this.#client.toReadFrom(this.id);
    return own ? own.last(subjectFilter, options) : this.#call("stream.last", subjectFilter, options);
  }

  cursor(options: ReadOptions | undefined): Cursor {
    // The holder's own follower goes through the connection, because that is what keeps its process alive.
    const own = options?.follow ? undefined : this.#client.toReadFrom(this.id);
    return own ? own.cursor(options) : new SharedCursor(this.#client, this, this.removals, options);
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
    return this.#call("stream.delete", seq, options);
  }

  purge(options: PurgeOptions): Promise<number> {
    return this.#call("stream.purge", options);
  }

  redrive(options?: RedriveOptions): Promise<number> {
    return this.#call("stream.redrive", options);
  }

  seal(): Promise<void> {
    return this.#call("stream.seal");
  }

  compact(options?: Job): Promise<void> {
    return this.#job("stream.compact", options);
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

  raiseEpoch(id: string): ReturnType<StreamBackend["raiseEpoch"]> {
    return this.#call("stream.claim", id);
  }

  consumer(name: string, config?: ConsumerConfig): Promise<Consumer> {
    const request = this.#request("stream.consumer", name, config);
    return this.#consumerChanges.run(async () => {
      const inForce = await this.#client.calls.call<ConsumerSettings>(request);
      const consumer = this.#consumers.get(name) ?? new SharedConsumer(this.#client, this, name, inForce);
      this.#consumers.set(name, consumer);
      consumer.setConfig(inForce);
      return consumer;
    });
  }

  consumerNames(): Promise<string[]> {
    return this.#consumerChanges.run(() => this.#client.calls.call(this.#request("stream.consumerNames")));
  }

  deleteConsumer(name: string): Promise<boolean> {
    const { calls } = this.#client;
    return this.#consumerChanges.run(async () => {
      if (!(await calls.call<string[]>(this.#request("stream.consumerNames"))).includes(name)) return false;
      this.#consumers.delete(name);
      return calls.call(this.#request("stream.deleteConsumer", name));
    });
  }

  schedule(name: string, schedule: Schedule): Promise<void> {
    return this.#scheduleChanges.run(() => this.#client.calls.call(this.#request("stream.schedule", name, schedule)));
  }

  unschedule(name: string): Promise<boolean> {
    const { calls } = this.#client;
    return this.#scheduleChanges.run(async () => {
      const all = await calls.call<{ name: string }[]>(this.#request("stream.schedules"));
      return all.some((each) => each.name === name) && calls.call<boolean>(this.#request("stream.unschedule", name));
    });
  }

  schedules(): ReturnType<StreamBackend["schedules"]> {
    return this.#scheduleChanges.run(() => this.#client.calls.call(this.#request("stream.schedules")));
  }

  setConfig({ config }: StreamDescription): void {
    this.configInForce = Object.freeze(config);
  }

  /** Asks for the configs again, and has reads fetch their pages again, since either may have changed. */
  refresh(): void {
    this.removals.note();
    this.#client.calls.tell<StreamDescription>(this.#request("stream.describe"), (found) => this.setConfig(found));
    for (const consumer of this.#consumers.values()) consumer.refresh();
  }

  noteDeleted(seqs: Set<number>): void {
    for (const consumer of this.#consumers.values()) consumer.noteDeleted(seqs);
  }

  resumeLeases(): void {
    for (const consumer of this.#consumers.values()) consumer.resumeLeases();
  }

  abandonLeases(): void {
    for (const consumer of this.#consumers.values()) consumer.abandonLeases();
  }

  /** Lets the producers finish and, with `flush`, makes what this opener has appended durable. */
  async finish(flush: boolean): Promise<void> {
    await this.beforeClose?.();
    await this.#consumerChanges.drained();
    await this.#scheduleChanges.drained();
    if (flush && this.#hasAppended) await this.#client.calls.call(this.#request("stream.flush"));
  }

  /** A job is repeated after a takeover, and goes on from where its stored progress ends. */
  async #job<T>(method: Method, job: Job | undefined): Promise<T> {
    // The stand-in of this signal is the one that aborts when the call is cancelled.
    const options: Job = { onProgress: job?.onProgress, signal: job?.signal ?? new AbortController().signal };
    const result = await this.#client.wait<T>(this.#request(method, options), [job?.signal]);
    if (result !== INTERRUPTED) return result;
    throw job?.signal?.aborted ? job.signal.reason : closedError();
  }

  #call<T>(method: Method, ...args: unknown[]): Promise<T> {
    return this.#client.call(this.#request(method, ...args));
  }

  #request(method: Method, ...args: unknown[]): Request {
    return [method, this.name, this.id, ...args];
  }
}
