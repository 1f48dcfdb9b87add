import type { ConsumerInfo } from "@nats-io/jetstream";
import type {
  Consumer,
  ConsumerConfig,
  ConsumerState,
  Delivery,
  NakOptions,
  WorkHandler,
  WorkOptions,
} from "../../api/consumer.js";
import { codeOf, quote } from "../../message/errors.js";
import { checkOptions, checkValue, integer, signal, string } from "../../message/options.js";
import { drained } from "../../queue/drained.js";
import { checkNak } from "../../queue/nak.js";
import { work } from "../../queue/work.js";
import { limitOf, NANOS_PER_MS } from "../config.js";
import type { Outgoing } from "./connection.js";
import { consumerConfigFor, settingsOf } from "./consumer-settings.js";
import { REFUSED, unsupported } from "./errors.js";
import { toMessage } from "./incoming.js";
import { type Pulled, pull } from "./pull.js";
import type { Remote } from "./remote.js";
import { persist } from "./waiting.js";

/** A pull is lost without a word when its server goes, so none waits longer than this. */
const LONGEST_PULL_MS = 5000;
/** `consume` takes more at a time only while the loop gets through them this fast: leases run from the pull. */
const QUICK_BATCH_MS = 50;
const MAX_CONSUME_BATCH = 64;

type FetchOptions = { max?: number; waitMs?: number; signal?: AbortSignal };

/** A durable pull consumer on the cluster. */
export class NatsConsumer implements Consumer {
  readonly #remote: Remote;
  readonly name: string;
  readonly config: Readonly<ConsumerConfig>;
  readonly #needsAcks: boolean;

  private constructor(remote: Remote, { name, config }: ConsumerInfo) {
    this.#remote = remote;
    this.name = name;
    this.config = settingsOf(config);
    this.#needsAcks = config.ack_policy !== "none";
  }

  /** Creates or updates the consumer. The name and config have been checked. */
  static async open(remote: Remote, name: string, config: ConsumerConfig): Promise<NatsConsumer> {
    const { connection } = remote;
    const [path, doing] = [`${remote.name}.${name}`, remote.doing(`opening the consumer ${quote(name)} of`)];
    const absent = [REFUSED.consumerNotFound];
    const existing = await connection.apiUnless<ConsumerInfo>(absent, `CONSUMER.INFO.${path}`, undefined, doing);
    if (existing && Object.values(config).every((value) => value === undefined))
      return new NatsConsumer(remote, existing);
    const request = {
      stream_name: remote.name,
      config: consumerConfigFor(remote.name, name, existing?.config, config),
    };
    return new NatsConsumer(remote, await connection.api(`CONSUMER.CREATE.${path}`, request, doing));
  }

  async fetch(options: FetchOptions = {}): Promise<Delivery[]> {
    checkOptions(options, { max: integer(1), waitMs: integer(0), signal }, "the options of fetch");
    this.#remote.connection.checkOpen();
    try {
      return (await this.#pull(options)).map((pulled) => this.#toDelivery(pulled));
    } catch (error) {
      if (codeOf(error) === "CLOSED") return [];
      // A consumer that is gone looks like an outage, until the server is asked.
      if (codeOf(error) === "IO") await this.#info();
      throw error;
    }
  }

  consume(options: { signal?: AbortSignal } = {}): AsyncIterable<Delivery> {
    checkOptions(options, { signal }, "the options of consume");
    return this.#consume(options.signal);
  }

  work(handler: WorkHandler, options?: WorkOptions): Promise<void> {
    return work(this, this.#remote.connection.clock, handler, options);
  }

  drained(options?: { signal?: AbortSignal }): Promise<void> {
    return drained(this, this.#remote.connection.clock, options);
  }

  async reset(): Promise<void> {
    throw unsupported("reset", "Delete the consumer, and create it again");
  }

  async state(): Promise<ConsumerState> {
    const info = await this.#info();
    return {
      delivered: info.delivered.stream_seq,
      ackFloor: info.ack_floor.stream_seq,
      ackPending: info.num_ack_pending,
      pending: info.num_pending,
      delayed: 0,
      retrying: 0,
      exhausted: 0,
      dropped: 0,
    };
  }

  #info(): Promise<ConsumerInfo> {
    const remote = this.#remote;
    const doing = remote.doing(`looking at the consumer ${quote(this.name)} of`);
    return remote.connection.api(`CONSUMER.INFO.${remote.name}.${this.name}`, undefined, doing);
  }

  async *#consume(signal: AbortSignal | undefined): AsyncGenerator<Delivery> {
    const { clock, closing } = this.#remote.connection;
    closing.throwIfAborted();
    const isEnded = (): boolean => closing.aborted || signal?.aborted === true;
    let held: Delivery[] = [];
    try {
      for (let max = 1; !isEnded(); ) {
        held = await persist(clock, signal, () => this.fetch({ max, waitMs: LONGEST_PULL_MS, signal }));
        const start = clock.now();
        while (held.length > 0 && !isEnded()) yield held.shift() as Delivery;
        // Without acks, whatever is held when the loop ends could not be given back.
        const isQuick = this.#needsAcks && clock.now() - start < QUICK_BATCH_MS;
        max = isQuick ? Math.min(2 * max, MAX_CONSUME_BATCH) : 1;
      }
    } catch (error) {
      if (!isEnded()) throw error;
    } finally {
      await Promise.allSettled(held.map((delivery) => delivery.nak()));
    }
  }

  async #pull({ max = 100, waitMs = 0, signal }: FetchOptions): Promise<Pulled[]> {
    const { clock } = this.#remote.connection;
    const isBlocked = async (): Promise<boolean> => {
      const { config, num_ack_pending } = await this.#info();
      return num_ack_pending >= (limitOf(config.max_ack_pending) ?? Infinity);
    };
    const take = (count: number, wait: number): Promise<Pulled[]> =>
      pull(this.#remote, this.name, { max: count, waitMs: wait, signal, isBlocked });
    const ready = await this.#remote.connection.onceHeard(() => take(max, 0));
    if (ready.length > 0) return ready;
    const deadline = clock.now() + waitMs;
    for (let left = waitMs; left > 0; left = deadline - clock.now()) {
      // The server would wait for a whole batch, so it is asked for one, and then for what else there is.
      const [first] = await take(1, Math.min(left, LONGEST_PULL_MS));
      if (first) return [first, ...(max > 1 ? await take(max - 1, 0).catch(() => []) : [])];
    }
    return [];
  }

  #toDelivery(pulled: Pulled): Delivery {
    const { connection } = this.#remote;
    const doing = this.#remote.doing(`settling message ${pulled.seq} of`);
    const reply = (text: string): Outgoing => ({ subject: pulled.reply, data: Buffer.from(text), headers: new Map() });
    const settle = (text: () => string): Promise<void> => {
      const settled = (async (): Promise<void> => {
        connection.checkOpen();
        const message = reply(text());
        if (this.#needsAcks) await connection.request(message, doing);
      })();
      // One that nobody awaits must not end the process; the message simply comes again.
      settled.catch(() => {});
      return settled;
    };
    return Object.assign(toMessage(pulled), {
      deliveryCount: pulled.deliveryCount,
      ack: () => settle(() => "+ACK"),
      nak: (options?: number | NakOptions) =>
        settle(() => {
          const { delayMs = 0 } = checkNak(options);
          return delayMs > 0 ? `-NAK ${JSON.stringify({ delay: delayMs * NANOS_PER_MS })}` : "-NAK";
        }),
      term: (reason = "") =>
        settle(() => {
          checkValue(reason, string, "reason of term");
          return `+TERM ${reason}`.trim();
        }),
      working(): void {
        if (!connection.closing.aborted) connection.tell(reply("+WPI"), doing);
      },
    });
  }
}
