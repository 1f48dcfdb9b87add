// The object that a worker is handed for each delivery.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import { StoredMessage } from "../../message/message.js";
import type { AckRepeater } from "../../queue/full-store.js";
import type { ReleaseOptions } from "../../queue/rules.js";
import type { Lease } from "../state/ack-state.js";
import type { Acks } from "./acks.js";

export type { Lease };

/** A message in the hands of a worker, with the methods by which the worker replies. */
export class DeliveredMessage extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #acks: Acks;
  readonly #lease: Lease;
  #repeater: AckRepeater | undefined;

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

  /** Has the ack of a loop's delivery wait for room, as a rejection would end the loop. */
  static repeatAck(delivery: Delivery, repeater: AckRepeater): Delivery {
    (delivery as DeliveredMessage).#repeater = repeater;
    return delivery;
  }

  ack(): Promise<void> {
    const ack = (): Promise<void> => this.#acks.ack(this, this.#lease[2]);
    return this.#repeater ? this.#repeater.repeat(ack(), ack) : ack();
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
