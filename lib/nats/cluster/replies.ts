// Answers for the messages that a consumer on the cluster hands out: acks, backoff and dead letters.

import type { StreamConfig } from "../../api/config.js";
import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { MessageStream } from "../../api/stream.js";
import type { Settings } from "../../consumer/config.js";
import { quote, StoreError } from "../../message/errors.js";
import { checkValue, string } from "../../message/options.js";
import { deadLetterOf, isForAnother, MAX_REASON_LENGTH } from "../../queue/dead-letter.js";
import {
  backoffAfter,
  checkNak,
  checkRelease,
  DEAD_LETTER_RETRY_MS,
  type Failure,
  type ReleaseOptions,
  spentReason,
} from "../../queue/rules.js";
import { NANOS_PER_MS } from "../config.js";
import type { Connection, Outgoing } from "./connection.js";
import { consumerIdOf, settingsOf } from "./consumer-settings.js";
import { toMessage } from "./incoming.js";
import type { Pulled, Puller } from "./pull.js";

/** Of the messages that this consumer has naked, it remembers the newest so many. */
const MOST_NAKS_KEPT = 10_000;

/** Opens a stream of the same store, creating it if need be. */
export type OpenStream = (name: string) => Promise<MessageStream>;

export class Replies {
  readonly #connection: Connection;
  readonly #consumer: Puller;
  readonly #openStream: OpenStream;
  /** The server keeps neither the reason for a nak nor a count of the messages that are waiting after one. */
  readonly #naks = new Map<number, { reason: string | undefined; dueAt: number }>();
  #parsed: { from: Puller["config"]; settings: Settings } | undefined;

  constructor(connection: Connection, consumer: Puller, openStream: OpenStream) {
    this.#connection = connection;
    this.#consumer = consumer;
    this.#openStream = openStream;
  }

  /** The consumer's settings as last seen. */
  get settings(): Settings {
    const { config } = this.#consumer;
    if (this.#parsed?.from !== config) this.#parsed = { from: config, settings: settingsOf(config) };
    return this.#parsed.settings;
  }

  /** How many of the messages that were naked here are still waiting out their backoff. */
  get retrying(): number {
    const now = this.#connection.clock.now();
    return [...this.#naks.values()].filter(({ dueAt }) => dueAt > now).length;
  }

  forgetNaks(): void {
    this.#naks.clear();
  }

  /** Whether the message has had its last delivery already, and came again only to be made a dead letter. */
  isSpent({ deliveryCount }: Pulled): boolean {
    const { deadLetter, maxDeliver = Infinity } = this.settings;
    return deadLetter !== undefined && deliveryCount > maxDeliver;
  }

  /** Acks the messages that were redriven for other consumers, unless that could lose one, and returns the rest. */
  async passOverOthers(pulled: Pulled[], retention: StreamConfig["retention"]): Promise<Pulled[]> {
    if (retention === "workqueue" || this.settings.ack === "all") return pulled;
    const { stream, name } = this.#consumer;
    const others = new Set(pulled.filter((each) => each.wire && isForAnother(toMessage(each), stream, name)));
    await Promise.allSettled([...others].map((each) => this.ack(each)));
    return pulled.filter((each) => !others.has(each));
  }

  /** Makes a dead letter of a spent message. */
  retire(pulled: Pulled): Promise<void> {
    const deliveries = this.settings.maxDeliver ?? pulled.deliveryCount;
    return this.#giveUp(pulled, deliveries, this.#lastReason(pulled, deliveries, "timeout"));
  }

  ack(pulled: Pulled): Promise<void> {
    this.#naks.delete(pulled.seq);
    return this.#send(pulled, "+ACK");
  }

  /** Has the message delivered again after this long, whatever the backoff. */
  putOff(pulled: Pulled, delayMs: number): Promise<void> {
    if (delayMs <= 0) return this.#send(pulled, "-NAK");
    // The server adds to a delay by how much this delivery's step of the backoff is longer than the first.
    const steps = this.#consumer.config.backoff;
    const added = backoffAfter(pulled.deliveryCount, steps) - backoffAfter(1, steps);
    return this.#send(pulled, `-NAK ${JSON.stringify({ delay: Math.min(delayMs * NANOS_PER_MS, 2 ** 62) - added })}`);
  }

  toDelivery(pulled: Pulled): Delivery {
    let settling: Promise<void> | undefined;
    const reply = (act: () => Promise<void>): Promise<void> => {
      const replied = (async (): Promise<void> => {
        this.#connection.checkOpen();
        await act();
      })();
      // One that nobody awaits must not end the process; the message simply comes again.
      return this.#connection.finishBeforeClosing(replied);
    };
    // After an ack or a term, a later reply must not make a dead letter. After a failure it may try again.
    const settle = (act: () => Promise<void>): Promise<void> => {
      settling ??= act().catch((error) => {
        settling = undefined;
        throw error;
      });
      return settling;
    };
    return Object.assign(toMessage(pulled), {
      deliveryCount: pulled.deliveryCount,
      ack: () => reply(() => settle(() => this.ack(pulled))),
      nak: (options?: number | NakOptions) =>
        reply(() => {
          const checked = checkNak(options);
          return settling ?? this.#nak(pulled, checked);
        }),
      release: (options?: ReleaseOptions) =>
        reply(() => {
          const delayMs = checkRelease(options);
          if (this.settings.maxDeliver !== undefined) throw cannotRelease();
          return settling ?? this.#nak(pulled, { delayMs });
        }),
      term: (reason?: string) =>
        reply(() => {
          if (reason !== undefined) checkValue(reason, string, "reason of term");
          return settle(() =>
            this.#giveUp(pulled, pulled.deliveryCount, reason ?? this.#naks.get(pulled.seq)?.reason ?? "terminated"),
          );
        }),
      working: (): void => {
        if (!this.#connection.closing.aborted) this.#connection.tell(answerTo(pulled, "+WPI"), this.#doing(pulled));
      },
    });
  }

  #nak(pulled: Pulled, { delayMs, reason }: NakOptions): Promise<void> {
    const { seq, deliveryCount } = pulled;
    const { backoffMs, maxDeliver = Infinity, deadLetter } = this.settings;
    if (deliveryCount >= maxDeliver) {
      if (deadLetter !== undefined)
        return this.#giveUp(pulled, deliveryCount, reason ?? this.#lastReason(pulled, deliveryCount, "nak"));
      // After a nak with no delay, the server would notice that the deliveries have run out only at the next pull.
      this.#naks.delete(seq);
      return this.putOff(pulled, 1);
    }
    const waitMs = delayMs ?? backoffAfter(deliveryCount, backoffMs);
    const kept = { reason: reason ?? this.#naks.get(seq)?.reason, dueAt: this.#connection.clock.now() + waitMs };
    this.#naks.delete(seq);
    this.#naks.set(seq, kept);
    for (const oldest of this.#naks.keys()) if (this.#naks.size <= MOST_NAKS_KEPT || !this.#naks.delete(oldest)) break;
    return this.putOff(pulled, waitMs);
  }

  #lastReason({ seq }: Pulled, deliveries: number, how: Failure): string {
    return this.#naks.get(seq)?.reason ?? spentReason(deliveries, how);
  }

  // The copy must be stored before the message is settled. In the other order a crash would lose the message.
  async #giveUp(pulled: Pulled, deliveries: number, reason: string): Promise<void> {
    const { deadLetter, ackWaitMs } = this.settings;
    if (deadLetter !== undefined) {
      try {
        // Another process may have reset the consumer, which gives it a new id.
        const { stream_name: stream, name: consumer, config } = await this.#consumer.info();
        const cause = { stream, consumer, consumerId: consumerIdOf(config), deliveries, reason };
        const { subject, data, ...options } = deadLetterOf(toMessage(pulled), cause);
        await (await this.#openStream(deadLetter)).append(subject, data, options);
      } catch (error) {
        await this.putOff(pulled, Math.min(DEAD_LETTER_RETRY_MS, ackWaitMs)).catch(() => {});
        throw error;
      }
    }
    this.#naks.delete(pulled.seq);
    await this.#send(pulled, `+TERM ${reason.slice(0, MAX_REASON_LENGTH)}`.trim());
  }

  async #send(pulled: Pulled, text: string): Promise<void> {
    if (this.settings.ack !== "none") await this.#connection.request(answerTo(pulled, text), this.#doing(pulled));
  }

  #doing({ seq }: Pulled): string {
    return `settling message ${seq} of ${quote(this.#consumer.stream)}`;
  }
}

function cannotRelease(): StoreError {
  const problem = "A NATS server counts every delivery toward maxDeliver, so this one cannot be released";
  return new StoreError("UNSUPPORTED", `${problem}. Use nak, or a consumer without maxDeliver.`);
}

function answerTo({ reply }: Pulled, text: string): Outgoing {
  return { subject: reply, data: Buffer.from(text), headers: new Map() };
}
