// Acts on deliveries whose workers are in another process, and so cannot hold the objects that a fetch returns.

import type { ConsumerConfig, Delivery } from "../../api/consumer.js";
import { StoredMessage } from "../../message/message.js";
import { configOf } from "../config.js";
import type { AckState, Pending } from "../state/ack-state.js";
import type { JournalWriter } from "../state/journal-writer.js";
import type { Acks } from "./acks.js";
import type { Condition } from "./condition.js";
import type { Deadlines } from "./deadlines.js";
import { DeliveredMessage, type Lease } from "./delivered-message.js";
import type { Dispatcher } from "./dispatcher.js";

const NO_BYTES = new Uint8Array();

/** A method does nothing if the delivery has been answered, or the message has since gone to another worker. */
export class Leases {
  readonly #ackState: AckState;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #acks: Acks;
  readonly #condition: Condition;
  readonly #dispatcher: Dispatcher;

  constructor(
    ackState: AckState,
    journalWriter: JournalWriter,
    deadlines: Deadlines,
    acks: Acks,
    condition: Condition,
    dispatcher: Dispatcher,
  ) {
    this.#ackState = ackState;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#acks = acks;
    this.#condition = condition;
    this.#dispatcher = dispatcher;
  }

  /** The consumer's config. Unlike the public object's, it can be read without starting the consumer. */
  config(): Readonly<ConsumerConfig> {
    return configOf(this.#ackState.settings);
  }

  /** Returns a delivery with no payload, which is good for a reply. */
  delivery([seq, deliveryCount, consumerId]: Lease, subject: string): Delivery {
    const message = new StoredMessage(seq, subject, 0, NO_BYTES, false, seq);
    return new DeliveredMessage(message, deliveryCount, this.#acks, consumerId);
  }

  /** Leases a message again to the worker that had it before a restart. Returns whether it did. */
  reclaim(lease: Lease): boolean {
    const [seq, deliveryCount] = lease;
    const isUnrecorded = this.isUnrecorded(lease);
    const entry = isUnrecorded ? this.#ackState.pending.get(seq) : this.#entryOf(lease);
    if (!entry && isUnrecorded) this.#dispatcher.noteUnrecorded(seq);
    if (!entry) return isUnrecorded;
    this.#ackState.set(entry, "leased", deliveryCount);
    this.#acks.startLease(entry, this.#deadlines.now());
    this.#journalWriter.syncSoon();
    return true;
  }

  /** Whether a `consume` loop made this delivery, and a crash came before the journal had it. */
  isUnrecorded([seq, deliveryCount, consumerId]: Lease): boolean {
    const { id, next, pending, settings } = this.#ackState;
    if (consumerId !== id || deliveryCount !== 1 || settings.ack === "none") return false;
    const entry = pending.get(seq);
    return entry ? entry.count === 0 && !entry.settling : seq >= next;
  }

  /** Completes the reclaiming of such deliveries, which takes a read. The consumer must have been started. */
  finishReclaiming(): Promise<void> {
    return this.#dispatcher.recordUnrecorded();
  }

  /** Starts the leases that were reclaimed before the consumer was started, which queues all that is pending. */
  resume(): void {
    const now = this.#deadlines.now();
    for (const entry of this.#ackState.pending.values())
      if (entry.state === "leased") this.#acks.startLease(entry, now);
  }

  /** Ends the lease of a worker that has died. The delivery counts, and the message is due at once with no backoff. */
  release(lease: Lease): void {
    this.#acks.interrupt(this.delivery(lease, ""), lease[2]);
  }

  /** Takes back a delivery that no worker has seen, so that it does not count. */
  giveBack(lease: Lease): void {
    const entry = this.#entryOf(lease);
    if (!entry || !this.#deadlines.isLeased(entry)) return;
    entry.dueAt = 0;
    this.#ackState.set(entry, "waiting", entry.count - 1);
    this.#acks.requeue(entry);
    this.#journalWriter.syncSoon();
    this.#condition.notifyAll();
  }

  #entryOf([seq, deliveryCount, consumerId]: Lease): Pending | undefined {
    const entry = consumerId === this.#ackState.id ? this.#ackState.pending.get(seq) : undefined;
    return entry?.count === deliveryCount && !entry.settling ? entry : undefined;
  }
}
