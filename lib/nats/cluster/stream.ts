import type { StreamConfig } from "../../api/config.js";
import type { Consumer, ConsumerConfig } from "../../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage } from "../../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../../api/producer.js";
import type { MessageReader, MessageStream, PurgeOptions, ReadOptions, StreamState } from "../../api/stream.js";
import { checkConsumerConfig } from "../../consumer/config.js";
import { codeOf, quote } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { boolean, checkOptions, checkValue, integer, string } from "../../message/options.js";
import { checkFilter } from "../../message/subjects.js";
import { checkConfig } from "../../policy/config.js";
import { checkPurge } from "../../policy/purge.js";
import { APPEND_RULES, checkBatch, checkMessage } from "../../stream/write/validate.js";
import { NatsConsumer } from "./consumer.js";
import { REFUSED, refuseOptions, unsupported } from "./errors.js";
import { isFeed } from "./feed.js";
import { toMessage } from "./incoming.js";
import { openRemoteProducer } from "./producing.js";
import { Publisher } from "./publisher.js";
import { readRemote } from "./reading.js";
import type { Remote } from "./remote.js";
import { deleteRemote, purgeRemote } from "./removal.js";
import { configOf, withChanges } from "./settings.js";

/** A stream on a JetStream cluster. */
export class NatsStream implements MessageStream {
  readonly name: string;
  readonly remote: Remote;
  readonly publisher: Publisher;
  readonly #producers = new Set<Producer>();

  constructor(remote: Remote) {
    this.name = remote.name;
    this.remote = remote;
    this.publisher = new Publisher(remote);
  }

  get config(): Readonly<StreamConfig> {
    return configOf(this.remote.config);
  }

  async update(config: StreamConfig): Promise<void> {
    const changes = checkConfig(config);
    await this.publisher.outbox.settled();
    await this.remote.reconfigure((current) => withChanges(this.remote.connection, current, changes));
  }

  async append(subject: string, data: Data, options?: AppendOptions): Promise<AppendResult> {
    checkOptions(options, APPEND_RULES, "the append's options");
    return this.publisher.append({ ...options, subject, data });
  }

  async appendBatch(messages: NewMessage[], options: BatchOptions = {}): Promise<BatchResult> {
    checkBatch(messages, options);
    for (const message of messages) checkMessage(message);
    refuseOptions(options, {
      skipDuplicates: "Append the messages one at a time",
      producer: "Give the batch an id instead",
      compression: "Set the stream's compression instead",
    });
    if (options.id !== undefined && messages[0].id !== undefined) {
      throw unsupported("an id on both a batch and its first message", "Leave one out");
    }
    return this.publisher.appendBatch(messages, options.id === undefined ? [] : [`batch.${options.id}`]);
  }

  async flush(): Promise<void> {
    this.remote.connection.checkOpen();
    for (const outcome of await this.publisher.outbox.settled()) {
      if (outcome.status === "rejected" && codeOf(outcome.reason) === "IO") throw outcome.reason;
    }
  }

  async get(seq: number): Promise<Message | undefined> {
    checkValue(seq, integer(0), "sequence");
    const found = seq > 0 ? await this.remote.get(seq) : undefined;
    return found && toMessage(found);
  }

  async last(subjectFilter?: string, options: { key?: string } = {}): Promise<Message | undefined> {
    if (subjectFilter !== undefined) checkFilter(subjectFilter);
    checkOptions(options, { key: string }, "the options of last");
    if (options.key === undefined) {
      const found = await this.remote.last(subjectFilter);
      return found && toMessage(found);
    }
    for await (const message of this.read({ subjects: subjectFilter, key: options.key, reverse: true })) return message;
    return undefined;
  }

  read(options: ReadOptions = {}): MessageReader {
    return readRemote(this.remote, options);
  }

  async subjects(filter = ">"): Promise<Map<string, number>> {
    checkFilter(filter);
    const counts = new Map<string, number>();
    for (let offset = 0; ; ) {
      const { state, total = 0 } = await this.remote.info({ subjects_filter: filter, offset });
      const page = Object.entries(state.subjects ?? {});
      for (const [subject, count] of page) counts.set(subject, count);
      offset += page.length;
      if (page.length === 0 || offset >= total) return counts;
    }
  }

  async delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    checkValue(seq, integer(0), "sequence");
    checkOptions(options, { erase: boolean }, "the options of delete");
    await this.publisher.outbox.settled();
    return seq > 0 && deleteRemote(this.remote, seq, options);
  }

  async purge(options: PurgeOptions): Promise<number> {
    checkPurge(options);
    await this.publisher.outbox.settled();
    return purgeRemote(this.remote, options);
  }

  async state(): Promise<StreamState> {
    const { messages, bytes, first_seq, last_seq, first_ts, last_ts } = (await this.remote.info()).state;
    // After some purges the server leaves an emptied stream's first sequence behind.
    const firstSeq = messages === 0 && last_seq > 0 ? last_seq + 1 : first_seq;
    const state: StreamState = { messages, bytes, firstSeq, lastSeq: last_seq };
    if (messages > 0) state.firstTime = Date.parse(first_ts);
    if (last_seq > 0 && Date.parse(last_ts) > 0) state.lastTime = Date.parse(last_ts);
    return state;
  }

  async producer(options?: ProducerOptions): Promise<Producer> {
    this.remote.connection.checkOpen();
    const producer = await openRemoteProducer(this.remote, this.publisher, options, (it) => this.#producers.delete(it));
    this.#producers.add(producer);
    return producer;
  }

  async consumer(name: string, config: ConsumerConfig = {}): Promise<Consumer> {
    checkName(name, "consumer");
    return NatsConsumer.open(this.remote, name, checkConsumerConfig(config));
  }

  async consumerNames(): Promise<string[]> {
    const { connection } = this.remote;
    const names = await connection.names(`CONSUMER.NAMES.${this.name}`, "consumers", this.remote.doing("looking at"));
    return names.filter((name) => !isFeed(name));
  }

  async deleteConsumer(name: string): Promise<boolean> {
    checkName(name, "consumer");
    const verb = `CONSUMER.DELETE.${this.name}.${name}`;
    const doing = this.remote.doing(`deleting the consumer ${quote(name)} of`);
    return (await this.remote.connection.apiUnless([REFUSED.consumerNotFound], verb, undefined, doing)) !== undefined;
  }

  async redrive(): Promise<number> {
    throw unsupported("redrive", "Append the dead letters to their streams yourself");
  }

  /** Lets producers send what they hold. Their senders hear of any failure. */
  async closeProducers(): Promise<void> {
    await Promise.allSettled([...this.#producers].map((producer) => producer.close()));
  }
}
