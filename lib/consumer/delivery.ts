import type { Delivery } from "../api/consumer.js";
import type { Message } from "../api/message.js";
import { StoredMessage } from "../message/message.js";

/** Where a delivery's replies go. None throws, and no promise has to be awaited. */
export interface Replies {
  ack(delivery: Delivery): Promise<void>;
  nak(delivery: Delivery, delayMs: number | undefined): Promise<void>;
  term(delivery: Delivery, reason: string | undefined): Promise<void>;
  working(delivery: Delivery): void;
}

export class DeliveredMessage extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #replies: Replies;

  constructor(message: Message, deliveryCount: number, replies: Replies) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    this.deliveryCount = deliveryCount;
    this.#replies = replies;
    if (message.key !== undefined) this.key = message.key;
    if (message.headers !== undefined) this.headers = message.headers;
    if (message.id !== undefined) this.id = message.id;
    if (message.ttlMs !== undefined) this.ttlMs = message.ttlMs;
    if (message.nanos !== undefined) this.nanos = message.nanos;
  }

  ack(): Promise<void> {
    return this.#replies.ack(this);
  }

  nak(delayMs?: number): Promise<void> {
    return this.#replies.nak(this, delayMs);
  }

  term(reason?: string): Promise<void> {
    return this.#replies.term(this, reason);
  }

  working(): void {
    this.#replies.working(this);
  }
}
