// A stream of a `NatsStore`. It checks each call as a local stream does, and hands it to the part that does the work.

import type { StreamConfig, StreamSettings } from "../../api/config.js";
import type { Consumer, ConsumerConfig } from "../../api/consumer.js";
import type { AppendOptions, Data, Message, NewMessage } from "../../api/message.js";
import type { AppendResult, BatchOptions, BatchResult, Producer, ProducerOptions } from "../../api/producer.js";
import type { MessageStore } from "../../api/store.js";
import type {
  MessageReader,
  MessageStream,
  PurgeOptions,
  ReadOptions,
  RedriveOptions,
  StreamState,
} from "../../api/stream.js";
import { checkConsumerConfig } from "../../consumer/config.js";
import { codeOf, quote, StoreError } from "../../message/errors.js";
import { checkName } from "../../message/names.js";
import { boolean, checkOptions, checkValue, integer, string } from "../../message/options.js";
import { checkFilter, SubjectFilter } from "../../message/subjects.js";
import { checkConfig } from "../../policy/config.js";
import { checkPurge } from "../../policy/purge.js";
import { redrive } from "../../queue/redrive.js";
import { APPEND_RULES, checkBatch, checkMessage } from "../../stream/write/validate.js";
import { NatsConsumer } from "./consumer.js";
import { REFUSED, refuseOptions, unsupported } from "./errors.js";
import { toMessage } from "./incoming.js";
import { newestMatch } from "./pages.js";
import { openRemoteProducer } from "./producing.js";
import { Publisher } from "./publisher.js";
import { readRemote } from "./reading.js";
import type { Remote } from "./remote.js";
import { deleteRemote, purgeRemote } from "./removal.js";
import { checkFirstSubjectLimit } from "./server-faults.js";
import { configOf, withChanges } from "./settings.js";
import { isTemporary } from "./temporary-consumer.js";

/** The store's other streams, which dead letters go to and come back to. */
type Neighbours = Pick<MessageStore, "stream" | "streamNames">;

/** The server keeps a schedule as a message of its stream, which reads would show, and limits and purges would remove. */
const noSchedules = (): StoreError => unsupported("schedules", "Keep them in a FileStore, or use the server's own");

/** A stream on a JetStream cluster. */
export class NatsStream implements MessageStream {
  readonly name: string;
  readonly remote: Remote;
  readonly publisher: Publisher;
  readonly #neighbours: Neighbours;
  readonly #producers = new Set<Producer>();

  constructor(remote: Remote, neighbours: Neighbours) {
    this.#neighbours = neighbours;
    this.name = remote.name;
    this.remote = remote;
    this.publisher = new Publisher(remote);
  }

  get config(): StreamSettings {
    return configOf(this.remote.config);
  }

  async update(config: StreamConfig): Promise<void> {
    const changes = checkConfig(config);
    await this.publisher.outbox.outcomes();
    await checkFirstSubjectLimit(this.remote, changes);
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
    for (const outcome of await this.publisher.outbox.outcomes()) {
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
      const found = await newestMatch(this.remote, subjectFilter);
      const message = found && toMessage(found);
      // A filter that starts with a wildcard can match the subject on which some other message waits for its time.
      if (message?.deliverAt === undefined || new SubjectFilter(subjectFilter ?? ">").matches(message.subject))
        return message;
    }
    for await (const message of this.read({ subjects: subjectFilter, key: options.key, reverse: true })) return message;
    return undefined;
  }

  read(options: ReadOptions = {}): MessageReader {
    return readRemote(this.remote, options);
  }

  async subjects(filter = ">"): Promise<Map<string, number>> {
    checkFilter(filter);
    return this.remote.subjects([filter]);
  }

  async delete(seq: number, options?: { erase?: boolean }): Promise<boolean> {
    checkValue(seq, integer(0), "sequence");
    checkOptions(options, { erase: boolean }, "the options of delete");
    await this.publisher.outbox.outcomes();
    return seq > 0 && deleteRemote(this.remote, seq, options);
  }

  async purge(options: PurgeOptions): Promise<number> {
    checkPurge(options);
    await this.publisher.outbox.outcomes();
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
    return NatsConsumer.open(this.remote, name, checkConsumerConfig(config), (other) => this.#neighbours.stream(other));
  }

  async consumerNames(): Promise<string[]> {
    const { connection } = this.remote;
    const names = await connection.names(`CONSUMER.NAMES.${this.name}`, "consumers", this.remote.doing("looking at"));
    return names.filter((name) => !isTemporary(name));
  }

  async deleteConsumer(name: string): Promise<boolean> {
    checkName(name, "consumer");
    const verb = `CONSUMER.DELETE.${this.name}.${name}`;
    const doing = this.remote.doing(`deleting the consumer ${quote(name)} of`);
    return (await this.remote.connection.apiUnless([REFUSED.consumerNotFound], verb, undefined, doing)) !== undefined;
  }

  async schedule(): Promise<never> {
    throw noSchedules();
  }

  async unschedule(): Promise<never> {
    throw noSchedules();
  }

  async schedules(): Promise<never> {
    throw noSchedules();
  }

  async redrive(options?: RedriveOptions): Promise<number> {
    const openExisting = async (name: string): Promise<MessageStream> => {
      if ((await this.#neighbours.streamNames()).includes(name)) return this.#neighbours.stream(name);
      const problem = `A dead letter in ${quote(this.name)} came from ${quote(name)}, which no longer exists`;
      throw new StoreError("NOT_FOUND", `${problem}. Create that stream, or delete the dead letter.`);
    };
    const { created } = await this.remote.info();
    return redrive(this, `${this.name} ${created}`, openExisting, options, (it) => (it as NatsConsumer).redeliver());
  }

  /** Lets producers send what they hold. Their senders hear of any failure. */
  async closeProducers(): Promise<void> {
    await Promise.allSettled([...this.#producers].map((producer) => producer.close()));
  }
}
