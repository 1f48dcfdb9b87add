// The object that a worker is handed for each delivery.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import { StoredMessage } from "../../message/message.js";
import type { ReleaseOptions } from "../../queue/rules.js";
import type { Acks } from "./acks.js";

/**
 * What tells one delivery from every other, in this process and in the next. A reset gives the consumer a new id, by
 * which a reply to a delivery from before the reset is known.
 */
export type Lease = [seq: number, deliveryCount: number, consumerId: string, releases: number];

/** A message in the hands of a worker, with the methods by which the worker replies. */
export class DeliveredMessage extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #acks: Acks;
  readonly #lease: Lease;

  constructor(message: Message, lease: Lease, acks: Acks) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    this.deliveryCount = lease[1];
    this.#acks = acks;
    this.#lease = lease;
    if (message.key !== undefined) this.key = message.key;
    if (message.headers !== undefined) this.headers = message.headers;
    if (message.id !== undefined) this.id = message.id;
    if (message.ttlMs !== undefined) this.ttlMs = message.ttlMs;
    if (message.nanos !== undefined) this.nanos = message.nanos;
    if (message.deliverAt !== undefined) this.deliverAt = message.deliverAt;
  }

  /** Returns what identifies a delivery that a fetch of this process has returned. */
  static leaseOf(delivery: Delivery): Lease {
    return (delivery as DeliveredMessage).#lease;
  }

  ack(): Promise<void> {
    return this.#acks.ack(this, this.#lease[2]);
  }

  nak(options?: number | NakOptions): Promise<void> {
    return this.#acks.nak(this.#lease, options);
  }

  release(options?: ReleaseOptions): Promise<void> {
    return this.#acks.release(this.#lease, options);
  }

  term(reason?: string): Promise<void> {
    return this.#acks.term(this, this.#lease[2], reason);
  }

  working(): void {
    this.#acks.working(this.#lease);
  }
}
