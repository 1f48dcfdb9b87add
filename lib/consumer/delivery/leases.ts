// Acts on deliveries whose workers are in another process, and so cannot hold the objects that a fetch returns.

import type { ConsumerSettings, Delivery } from "../../api/consumer.js";
import { StoredMessage } from "../../message/message.js";
import { configOf } from "../config.js";
import type { ConsumerContext } from "../context.js";
import type { Pending } from "../state/ack-state.js";
import type { Acks } from "./acks.js";
import { DeliveredMessage, type Lease } from "./delivered-message.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Unsettled } from "./unsettled.js";

const NO_BYTES = new Uint8Array();

/** A method does nothing if the delivery has been answered, or the message has since gone to another worker. */
export class Leases {
  readonly #context: ConsumerContext;
  readonly #unsettled: Unsettled;
  readonly #acks: Acks;
  readonly #dispatcher: Dispatcher;

  constructor(context: ConsumerContext, unsettled: Unsettled, acks: Acks, dispatcher: Dispatcher) {
    this.#context = context;
    this.#unsettled = unsettled;
    this.#acks = acks;
    this.#dispatcher = dispatcher;
  }

  /** The consumer's config. Unlike the public object's, it can be read without starting the consumer. */
  config(): Readonly<ConsumerSettings> {
    return configOf(this.#context.ackState.settings);
  }

  /** Returns a delivery with no payload, which is good for a reply. */
  delivery(lease: Lease, subject: string): Delivery {
    const [seq] = lease;
    const message = new StoredMessage(seq, subject, 0, NO_BYTES, false, seq);
    return new DeliveredMessage(message, lease, this.#acks);
  }

  /** Has the ending of leases wait for `readRenewals`, since a worker may have renewed in time without being heard. */
  expireAfter(readRenewals: () => Promise<void>): void {
    this.#context.beforeExpiry = readRenewals;
  }

  /** Renews a lease for `slackMs` longer than usual. Returns whether there was one. */
  renew(lease: Lease, slackMs: number): boolean {
    return this.#acks.working(lease, slackMs);
  }

  /** Leases a message again to the worker that had it before a restart. Returns whether it did. */
  resumeLease(lease: Lease): boolean {
    const [seq, deliveryCount] = lease;
    const isUnrecorded = this.isUnrecorded(lease);
    const entry = isUnrecorded ? this.#context.ackState.pending.get(seq) : this.#unsettled.entryOf(lease);
    if (!entry && isUnrecorded) this.#dispatcher.noteUnrecorded(seq);
    if (!entry) return isUnrecorded;
    this.#context.ackState.set(entry, "leased", deliveryCount);
    this.#unsettled.lease(entry, this.#unsettled.now());
    this.#context.journalWriter.syncSoon();
    return true;
  }

  /** Whether a `consume` loop made this delivery, and a crash came before the journal had it. */
  isUnrecorded([seq, deliveryCount, consumerId, releases]: Lease): boolean {
    const { id, next, pending, settings } = this.#context.ackState;
    if (consumerId !== id || deliveryCount !== 1 || settings.ack === "none") return false;
    const entry = pending.get(seq);
    return entry ? entry.count === 0 && entry.releases === releases && !entry.settling : seq >= next;
  }

  /** Completes the resuming of such deliveries, which takes a read. The consumer must have been started. */
  finishResuming(): Promise<void> {
    return this.#dispatcher.recordUnrecorded();
  }

  /** Ends the lease of a worker that has died. The delivery counts, and the message is due at once with no backoff. */
  interrupt(lease: Lease): void {
    const entry = this.#leased(lease);
    if (entry && !this.#context.endReason) this.#acks.interrupt(entry);
  }

  /** Takes back a delivery that no worker has seen, so that it does not count. */
  giveBack(lease: Lease): void {
    const entry = this.#leased(lease);
    if (entry) this.#unsettled.takeBack(entry, "waiting", 0);
  }

  #leased(lease: Lease): Pending | undefined {
    const entry = this.#unsettled.entryOf(lease);
    return entry && this.#unsettled.isLeased(entry) ? entry : undefined;
  }
}
