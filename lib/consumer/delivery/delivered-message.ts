// The object that a worker is handed for each delivery.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import { StoredMessage } from "../../message/message.js";
import type { Acks } from "./acks.js";

/** A message in the hands of a worker, with the methods by which the worker replies. */
export class DeliveredMessage extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #acks: Acks;
  /** A reset gives the consumer a new id, by which a reply to a delivery from before the reset is known. */
  readonly #consumerId: string;

  constructor(message: Message, deliveryCount: number, acks: Acks, consumerId: string) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    this.deliveryCount = deliveryCount;
    this.#acks = acks;
    this.#consumerId = consumerId;
    if (message.key !== undefined) this.key = message.key;
    if (message.headers !== undefined) this.headers = message.headers;
    if (message.id !== undefined) this.id = message.id;
    if (message.ttlMs !== undefined) this.ttlMs = message.ttlMs;
    if (message.nanos !== undefined) this.nanos = message.nanos;
    if (message.deliverAt !== undefined) this.deliverAt = message.deliverAt;
  }

  static releaseLease(delivery: Delivery): void {
    if (#acks in delivery) delivery.#acks.interrupt(delivery, delivery.#consumerId);
  }

  ack(): Promise<void> {
    return this.#acks.ack(this, this.#consumerId);
  }

  nak(options?: number | NakOptions): Promise<void> {
    return this.#acks.nak(this, this.#consumerId, options);
  }

  term(reason?: string): Promise<void> {
    return this.#acks.term(this, this.#consumerId, reason);
  }

  working(): void {
    this.#acks.working(this, this.#consumerId);
  }
}

/**
 * Ends the lease of a delivery whose worker has died. As after a crash of the store, the delivery counts, and the
 * message is due at once with no backoff. It does nothing to a delivery that has been answered.
 */
export const releaseLease: (delivery: Delivery) => void = DeliveredMessage.releaseLease;
