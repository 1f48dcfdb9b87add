import type { NewMessage } from "../api/message.js";
import type { BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import { ConsumerRegistry } from "../consumer/registry.js";
import { Journals } from "../consumer/state/journal.js";
import { closedError } from "../message/errors.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../producer/index.js";
import { batchRequest, checkMessage } from "../stream/write/request.js";
import { measureRow } from "../stream/write/validate.js";
import { consumerHost, journalBudget } from "./consumer-host.js";
import type { StreamRuntime } from "./stream-runtime.js";

export type AppendTo = (stream: string, message: NewMessage) => Promise<void>;

/** A stream's producers and consumers. They close before it does, and may write while they finish. */
export class Clients {
  readonly consumers: ConsumerRegistry;
  readonly journals: Journals;
  readonly #runtime: StreamRuntime;
  readonly #producers = new Set<BufferedProducer>();
  #closing: Promise<void> | undefined;

  private constructor(runtime: StreamRuntime, journals: Journals, consumers: ConsumerRegistry) {
    this.#runtime = runtime;
    this.journals = journals;
    this.consumers = consumers;
    runtime.isWanted = (subject) => consumers.wants(subject);
    // A journal, its replacement and slack for each, and their folder.
    runtime.journalBytes = () => (consumers.count === 0 ? 0 : 4096 + consumers.count * 3 * journalBudget(runtime));
  }

  static async open(runtime: StreamRuntime, appendTo: AppendTo): Promise<Clients> {
    const journals = new Journals(runtime.log.env);
    if (!runtime.log.env.readOnly) await journals.recover();
    return new Clients(runtime, journals, await ConsumerRegistry.open(consumerHost(runtime, journals, appendTo)));
  }

  /** Skips the check that the stream is open. */
  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    try {
      const { writing, policies, log } = this.#runtime;
      return writing.commitQueue.append(
        batchRequest(messages, options, policies, log.env.clock.now()),
      ) as Promise<BatchResult>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async producer(options: ProducerOptions | undefined): Promise<Producer> {
    const runtime = this.#runtime;
    const { commitQueue } = runtime.writing;
    const { clock } = runtime.log.env;
    const host: ProducerHost = {
      clock,
      appendBatch: (messages, batchOptions) => this.appendBatch(messages, batchOptions),
      claim: (id) =>
        commitQueue.transact((transaction) => runtime.policies.deduplication.claim(transaction, id, clock.now())),
      checkMessage: (message) =>
        measureRow(checkMessage(message).subject, message.data, message, runtime.policies).size,
      closed: (producer) => this.#producers.delete(producer),
    };
    const producer = await openProducer(host, options);
    this.#producers.add(producer);
    if (this.#closing) await producer.abandon(closedError());
    return producer;
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      await Promise.all([...this.#producers].map((producer) => producer.abandon(closedError())));
      // Each ack has told its own caller how it went.
      await this.consumers.close().catch((error) => this.#runtime.log.report(error, "closing consumers"));
    })();
    return this.#closing;
  }
}
