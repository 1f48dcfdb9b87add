// Answers for the messages that a consumer on the cluster hands out: acks, backoff and dead letters.
//
// The server applies a reply to whichever delivery now has that sequence, even in another stream or consumer of the
// same name. So each reply first looks at the consumer, and is not sent if it could reach a later delivery.

import type { ConsumerInfo } from "@nats-io/jetstream";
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
import { pause } from "../../util/alarm.js";
import { Coalescer } from "../../util/coalescer.js";
import { NANOS_PER_MS } from "../config.js";
import type { Connection, Outgoing } from "./connection.js";
import { consumerIdOf, firstIdOf, settingsOf } from "./consumer-settings.js";
import { unsupported } from "./errors.js";
import { toMessage } from "./incoming.js";
import type { Pulled, Puller } from "./pull.js";
import type { Remote } from "./remote.js";
import { deleteRemote } from "./removal.js";

/** Of the messages that this consumer has naked, it remembers the newest so many. */
const MOST_NAKS_KEPT = 10_000;

/** The server acts on a delayed nak from a 10 ms timer, which a delivery in the meantime would put off for a lease. */
const NOTICE_MS = 25;

/** Opens a stream of the same store, creating it if need be. */
export type OpenStream = (name: string) => Promise<MessageStream>;

/** A message that is for the application, with what tells its delivery from a later one. */
export interface Leased extends Pulled {
  consumerId: string;
  /** The consumer's count of deliveries once this one's request had been answered. */
  lastDeliverySeq: number;
  /** From this time on, the message may be delivered again. */
  endsAt: number;
}

export class Replies {
  readonly #remote: Remote;
  readonly #connection: Connection;
  readonly #consumer: Puller;
  readonly #openStream: OpenStream;
  /** The server keeps neither the reason for a nak nor a count of the messages that are waiting after one. */
  readonly #naks = new Map<number, { reason: string | undefined; dueAt: number }>();
  #parsed: { from: Puller["config"]; settings: Settings } | undefined;

  /** Replies that are made together share one look at the consumer. */
  readonly #looks: Coalescer<ConsumerInfo>;

  constructor(remote: Remote, consumer: Puller, look: () => Promise<ConsumerInfo>, openStream: OpenStream) {
    this.#remote = remote;
    this.#connection = remote.connection;
    this.#consumer = consumer;
    this.#looks = new Coalescer(look);
    this.#openStream = openStream;
  }

  /** The consumer's settings as last seen. */
  get settings(): Settings {
    const { config } = this.#consumer;
    if (this.#parsed?.from !== config) this.#parsed = { from: config, settings: settingsOf(config) };
    return this.#parsed.settings;
  }

  /** Whether a message that was naked here is still waiting out its backoff. */
  get isBackingOff(): boolean {
    const now = this.#connection.clock.now();
    return [...this.#naks.values()].some(({ dueAt }) => dueAt > now);
  }

  /** Notes whose deliveries these are. Another client may have reset the consumer since it was last seen. */
  async lease(pulled: Pulled[]): Promise<Leased[]> {
    const now = this.#connection.clock.now();
    // The messages in hand must not be lost to a failure here, so the consumer as last seen will do.
    if (pulled.length > 0 && this.settings.ack !== "none") await this.#looks.next().catch(() => {});
    const [consumerId, lastDeliverySeq] = [consumerIdOf(this.#consumer.config), pulled.at(-1)?.deliverySeq ?? 0];
    return pulled.map((each) => ({ ...each, consumerId, lastDeliverySeq, endsAt: now + this.settings.ackWaitMs }));
  }

  /** Whether the delivery is still its worker's, as far as can be told without asking the server. */
  holds({ consumerId, endsAt }: Leased): boolean {
    return consumerId === consumerIdOf(this.#consumer.config) && this.#connection.clock.now() < endsAt;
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
  retire(pulled: Leased): Promise<void> {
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

  toDelivery(pulled: Leased): Delivery {
    let settling: Promise<void> | undefined;
    let isNaked = false;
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
      ack: () => reply(() => settle(() => this.#ackDelivery(pulled))),
      nak: (options?: number | NakOptions) =>
        reply(async () => {
          const checked = checkNak(options);
          if (settling) return settling;
          const info = await this.#lookFor(pulled);
          // Once the lease has ended, any later delivery may have been of this message.
          const isOurs = info && (this.holds(pulled) || info.delivered.consumer_seq <= pulled.lastDeliverySeq);
          if (settling || !isOurs || isNaked) return settling;
          isNaked = true;
          await this.#nak(pulled, checked).catch((error) => {
            isNaked = false;
            throw error;
          });
        }),
      release: (options?: ReleaseOptions) =>
        reply(() => {
          checkRelease(options);
          throw unsupported("release, as it counts every delivery", "Use nak with a delay, which may be 0");
        }),
      term: (reason?: string) =>
        reply(() => {
          if (reason !== undefined) checkValue(reason, string, "reason of term");
          if (this.settings.ack === "all")
            throw unsupported('term with ack "all", as it would settle earlier messages too', "Use explicit acks");
          return settle(async () => {
            const why = reason ?? this.#naks.get(pulled.seq)?.reason ?? "terminated";
            if (await this.#lookFor(pulled)) return this.#giveUp(pulled, pulled.deliveryCount, why);
            // A term that is ignored must not stand in for a later ack.
            settling = undefined;
          });
        }),
      working: (): void => {
        if (this.#connection.closing.aborted || isNaked || !this.holds(pulled)) return;
        pulled.endsAt = this.#connection.clock.now() + this.settings.ackWaitMs;
        this.#connection.tell(answerTo(pulled, "+WPI"), this.#doing(pulled));
      },
    });
  }

  /** The consumer as it is now, or undefined if it needs no reply or has been reset. Throws if it has been deleted. */
  async #lookFor({ consumerId }: Leased): Promise<ConsumerInfo | undefined> {
    if (this.settings.ack === "none") return undefined;
    const info = await this.#looks.next();
    const presentId = consumerIdOf(info.config);
    if (firstIdOf(presentId) === firstIdOf(consumerId)) return presentId === consumerId ? info : undefined;
    const problem = `The consumer ${quote(info.name)} of ${quote(info.stream_name)} has been deleted since this delivery`;
    throw new StoreError("NOT_FOUND", `${problem}. Fetch from the one that has its name now.`);
  }

  async #ackDelivery(pulled: Leased): Promise<void> {
    if (await this.#lookFor(pulled)) return this.ack(pulled);
    // A reset asks for the message again, unless it is a work queue's job, which is done whoever did it.
    if (this.#remote.config.retention === "workqueue") await deleteRemote(this.#remote, pulled.seq);
  }

  #nak(pulled: Leased, { delayMs, reason }: NakOptions): Promise<void> {
    const { seq, deliveryCount } = pulled;
    const { backoffMs, maxDeliver = Infinity, deadLetter } = this.settings;
    if (deliveryCount >= maxDeliver) {
      if (deadLetter !== undefined)
        return this.#giveUp(pulled, deliveryCount, reason ?? this.#lastReason(pulled, deliveryCount, "nak"));
      // After a nak with no delay, the server would notice that the deliveries have run out only at the next pull.
      this.#naks.delete(seq);
      return this.putOff(pulled, 1).then(() => pause(this.#connection.clock, NOTICE_MS));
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
  async #giveUp(pulled: Leased, deliveries: number, reason: string): Promise<void> {
    const { deadLetter, ackWaitMs } = this.settings;
    if (deadLetter !== undefined) {
      try {
        const { stream, name: consumer } = this.#consumer;
        const cause = { stream, consumer, consumerId: pulled.consumerId, deliveries, reason };
        const { subject, data, ...options } = deadLetterOf(toMessage(pulled), cause);
        // A message that has been removed counts as settled, and gets no dead letter.
        if (await this.#remote.get(pulled.seq))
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

function answerTo({ reply }: Pulled, text: string): Outgoing {
  return { subject: reply, data: Buffer.from(text), headers: new Map() };
}
