import type { NewMessage } from "../api/message.js";
import type { BatchOptions, BatchResult, Producer, ProducerOptions } from "../api/producer.js";
import { Consumers } from "../consumer/index.js";
import { Journals } from "../log/journal.js";
import { closedError } from "../message/errors.js";
import { type BufferedProducer, openProducer, type ProducerHost } from "../producer/index.js";
import { batchRequest, checkMessage } from "../stream/requests.js";
import { measureRow } from "../stream/rows.js";
import { consumerHost, journalBudget } from "./consumer-host.js";
import type { Engine } from "./engine.js";

export type AppendTo = (stream: string, message: NewMessage) => Promise<void>;

/** A stream's producers and consumers. They close before it does, and may write while they finish. */
export class Clients {
  readonly consumers: Consumers;
  readonly journals: Journals;
  readonly #engine: Engine;
  readonly #producers = new Set<BufferedProducer>();
  #closing: Promise<void> | undefined;

  private constructor(engine: Engine, journals: Journals, consumers: Consumers) {
    this.#engine = engine;
    this.journals = journals;
    this.consumers = consumers;
    engine.isWanted = (subject) => consumers.wants(subject);
    // A journal, its replacement and slack for each, and their folder.
    engine.journalBytes = () => (consumers.count === 0 ? 0 : 4096 + consumers.count * 3 * journalBudget(engine));
  }

  static async open(engine: Engine, appendTo: AppendTo): Promise<Clients> {
    const journals = new Journals(engine.log.home);
    if (!engine.log.home.readOnly) await journals.recover();
    return new Clients(engine, journals, await Consumers.open(consumerHost(engine, journals, appendTo)));
  }

  /** Skips the check that the stream is open. */
  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult> {
    try {
      const { writing, policies, log } = this.#engine;
      return writing.committer.append(
        batchRequest(messages, options, policies, log.home.clock.now()),
      ) as Promise<BatchResult>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async producer(options: ProducerOptions | undefined): Promise<Producer> {
    const engine = this.#engine;
    const { committer } = engine.writing;
    const { clock } = engine.log.home;
    const host: ProducerHost = {
      clock,
      appendBatch: (messages, batchOptions) => this.appendBatch(messages, batchOptions),
      claim: (id) => committer.change((draft) => engine.policies.deduplication.claim(draft, id, clock.now())),
      checkMessage: (message) => measureRow(checkMessage(message).subject, message.data, message, engine.policies).size,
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
      await this.consumers.close().catch((error) => this.#engine.log.report(error, "closing consumers"));
    })();
    return this.#closing;
  }
}
