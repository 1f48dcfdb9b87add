// How a delivery ends: by a worker's reply, or when its lease runs out. The message then either waits for another
// delivery or is settled. A settled message is removed if the stream's retention lets it go.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import type { StoreError } from "../../message/errors.js";
import { StoredMessage } from "../../message/message.js";
import { checkValue, string } from "../../message/options.js";
import { checkNak } from "../../queue/nak.js";
import { Coalescer } from "../../util/coalescer.js";
import { type ConsumerHost, report } from "../host.js";
import type { AckState, Pending } from "../state/ack-state.js";
import type { JournalWriter } from "../state/journal-writer.js";
import type { Condition } from "./condition.js";
import { copyToDeadLetter } from "./dead-letter.js";
import type { Deadlines } from "./deadlines.js";

const DEAD_LETTER_RETRY_MS = 5000;

/** Ends one consumer's deliveries. A worker's reply never throws, and its promise does not have to be awaited. */
export class Acks {
  readonly #name: string;
  readonly #host: ConsumerHost;
  readonly #ackState: AckState;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #condition: Condition;
  /** Tells whether any of the stream's consumers has yet to ack a message. */
  readonly #isNeeded: (seq: number, subject: string) => boolean;
  /** Returns the error for further calls, once the consumer is closed or deleted. */
  readonly #endReason: () => StoreError | undefined;
  /** These messages are out of deliveries or terminated, and are being dead-lettered or given up. */
  readonly #retirements = new Set<Promise<void>>();
  readonly #removals: Coalescer;
  /** These messages of a workqueue were acked, and wait for the next removal. */
  #finishedJobs: number[] = [];
  /** These messages of an interest stream were acked, and may now be removable. Each maps to its subject, if known. */
  #released = new Map<number, string | undefined>();
  #mayHoldRemoved = true;
  /** When more messages than this are given up, those that the stream has since removed are forgotten. */
  #givenUpLimit = 0;

  constructor(
    name: string,
    host: ConsumerHost,
    ackState: AckState,
    journalWriter: JournalWriter,
    deadlines: Deadlines,
    condition: Condition,
    isNeeded: (seq: number, subject: string) => boolean,
    endReason: () => StoreError | undefined,
  ) {
    this.#name = name;
    this.#host = host;
    this.#ackState = ackState;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#condition = condition;
    this.#isNeeded = isNeeded;
    this.#endReason = endReason;
    this.#removals = new Coalescer(
      () => this.#remove(),
      () => host.clock.nextTurn(),
    );
  }

  ack({ seq, subject }: Delivery): Promise<void> {
    const endReason = this.#endReason();
    if (endReason) return ignorable(Promise.reject(endReason));
    if (this.#ackState.settings.ack === "all") {
      for (const entry of this.#ackState.pending.values()) {
        if (entry.seq >= seq) break;
        void this.#settle(entry.seq, entry.subject);
      }
    }
    return this.#settle(seq, subject);
  }

  nak(delivery: Delivery, options: number | NakOptions | undefined): Promise<void> {
    return this.#reply(() => {
      const { delayMs } = checkNak(options);
      const entry = this.#current(delivery);
      if (!entry) return undefined;
      return this.#fail(entry, "was refused with nak", this.#deadlines.now(), delayMs) ?? this.#journalWriter.sync();
    });
  }

  term({ seq, subject }: Delivery, reason: string | undefined): Promise<void> {
    return this.#reply(() => {
      if (reason !== undefined) checkValue(reason, string, "reason of term");
      const { settings, pending } = this.#ackState;
      const entry = pending.get(seq);
      if (!entry || settings.deadLetter === undefined) return this.#settle(seq, subject);
      return entry.settling ?? this.#deadLetter(entry, settings.deadLetter, reason ?? "terminated");
    });
  }

  working(delivery: Delivery): void {
    const entry = this.#current(delivery);
    if (entry && this.#deadlines.isLeased(entry)) this.startLease(entry, this.#deadlines.now());
  }

  startLease(entry: Pending, now: number): void {
    this.#deadlines.lease(entry, now + this.#ackState.settings.ackWaitMs);
  }

  /** Ends the leases whose time is up. */
  expire(now: number): void {
    for (let entry = this.#deadlines.firstExpired(now); entry; entry = this.#deadlines.firstExpired(now)) {
      void this.#fail(entry, "was not acked within ackWaitMs", entry.dueAt);
      this.#journalWriter.syncSoon();
    }
  }

  /** Retires the messages that a restart or a lower `maxDeliver` has left with no delivery to come. */
  retireSpent(): void {
    for (const entry of this.#ackState.pending.values()) {
      if (entry.count < this.#ackState.maxDeliver || entry.state === "leased" || entry.settling) continue;
      void this.#retire(entry, entry.state === "interrupted" ? "ended in a crash" : "was not acked");
    }
  }

  /** Resolves when the messages that are now being dead-lettered or given up are settled, or have failed to be. */
  async retirementsIdle(): Promise<void> {
    if (this.#retirements.size > 0) await Promise.allSettled(this.#retirements);
  }

  /** Settles a message for a consumer that takes no acks, where nobody waits for that to be durable. */
  settleSoon(seq: number, subject: string): void {
    if (this.#host.retention() === "limits") this.drop(seq);
    else void this.#settle(seq, subject);
  }

  noteRemoval(): void {
    this.#mayHoldRemoved = true;
  }

  /**
   * Settles pending messages that the stream no longer has. Returns false if nothing was removed since the last call.
   */
  async forgetRemoved(): Promise<boolean> {
    if (!this.#mayHoldRemoved) return false;
    this.#mayHoldRemoved = false;
    try {
      await this.#forgetRemovedAmong([...this.#ackState.pending.keys()]);
    } catch (error) {
      this.#mayHoldRemoved = true;
      throw error;
    }
    return true;
  }

  /** Settles a message in memory, and has the journal record that soon. */
  drop(seq: number): void {
    this.#forget(seq);
    this.#journalWriter.syncSoon();
  }

  /** Resolves when every removal asked for so far has ended. */
  removalsIdle(): Promise<unknown> {
    return this.#removals.idle();
  }

  #reply(act: () => Promise<void> | undefined): Promise<void> {
    const replying = async (): Promise<void> => {
      if (this.#endReason()) throw this.#endReason();
      await act();
    };
    return ignorable(replying());
  }

  /** Returns the delivery's pending entry, unless the message is being settled or has since gone to another worker. */
  #current({ seq, deliveryCount }: Delivery): Pending | undefined {
    const entry = this.#ackState.pending.get(seq);
    return entry?.count === deliveryCount && !entry.settling ? entry : undefined;
  }

  /**
   * Schedules the message's next delivery. If it has none left, retires the message and returns the promise of that.
   */
  #fail(entry: Pending, how: string, at: number, delayMs?: number): Promise<void> | undefined {
    if (entry.count >= this.#ackState.maxDeliver) return this.#retire(entry, how);
    const backoff = this.#ackState.settings.backoffMs ?? [];
    this.#ackState.set(entry, "waiting");
    entry.waitMs = delayMs ?? backoff[Math.min(entry.count, backoff.length) - 1] ?? 0;
    this.#deadlines.retry(entry, at + entry.waitMs);
    this.#condition.notifyAll();
    return undefined;
  }

  #retire(entry: Pending, how: string): Promise<void> {
    const { deadLetter } = this.#ackState.settings;
    if (deadLetter === undefined) return this.#track(this.#giveUp(entry.seq));
    return this.#deadLetter(entry, deadLetter, `maxDeliver reached: delivery ${entry.count} ${how}`);
  }

  // The copy must be durable before the message is settled. In the other order a crash would lose the message.
  #deadLetter(entry: Pending, stream: string, reason: string): Promise<void> {
    const { seq, count } = entry;
    this.#deadlines.delete(entry);
    entry.settling = copyToDeadLetter(this.#host, stream, {
      consumer: this.#name,
      seq,
      deliveries: count,
      reason,
    }).then(
      () => this.#settle(seq, entry.subject),
      (error) => {
        this.#keepLeased(entry, Math.min(DEAD_LETTER_RETRY_MS, this.#ackState.settings.ackWaitMs));
        report(this.#host, error);
        throw error;
      },
    );
    return this.#track(entry.settling);
  }

  #track(retirement: Promise<void>): Promise<void> {
    const done = (): void => void this.#retirements.delete(retirement);
    this.#retirements.add(retirement);
    retirement.then(done, done);
    return retirement;
  }

  /** Resolves when the message will never be delivered again. Calls made together get the same promise. */
  #settle(seq: number, subject: string | undefined): Promise<void> {
    const retention = this.#host.retention();
    if (retention === "workqueue") {
      // The removal is the ack: a pending message that is gone counts as settled, so one sync is enough.
      const removal = this.#removals.next();
      this.#finishedJobs.push(seq);
      const entry = this.#ackState.pending.get(seq);
      if (entry) {
        this.#deadlines.delete(entry);
        entry.settling = removal;
      }
      return removal;
    }
    this.#forget(seq);
    if (retention === "limits") return this.#journalWriter.sync();
    this.#released.set(seq, subject);
    return this.#removals.next();
  }

  /** Stops delivering a message that was never acked, and leaves it in the stream. */
  async #giveUp(seq: number): Promise<void> {
    this.#forget(seq);
    if (this.#host.retention() === "interest") this.#ackState.giveUp(seq);
    if (this.#ackState.givenUp.size > this.#givenUpLimit) {
      this.#givenUpLimit = 2 * this.#ackState.givenUp.size;
      await this.#forgetRemovedAmong([...this.#ackState.givenUp]);
    }
    await this.#journalWriter.sync();
  }

  /**
   * Puts a message that could not be settled back under a lease. When the lease ends, the message is dealt with again.
   */
  #keepLeased(entry: Pending, forMs: number): void {
    entry.settling = undefined;
    if (this.#ackState.pending.get(entry.seq) === entry) this.#deadlines.lease(entry, this.#deadlines.now() + forMs);
  }

  #forget(seq: number): void {
    const entry = this.#ackState.pending.get(seq);
    if (entry) this.#deadlines.delete(entry);
    this.#ackState.settle(seq);
    this.#condition.notifyIfBlocked();
  }

  async #forgetRemovedAmong(seqs: number[]): Promise<void> {
    if (seqs.length === 0) return;
    const living = new Set(await this.#host.living(seqs));
    for (const seq of seqs) if (!living.has(seq)) this.drop(seq);
  }

  async #remove(): Promise<void> {
    if (this.#finishedJobs.length > 0) await this.#removeJobs();
    if (this.#released.size === 0) return;
    const synced = this.#journalWriter.sync();
    await this.#removeUnneeded();
    await synced;
  }

  async #removeJobs(): Promise<void> {
    const seqs = this.#finishedJobs;
    this.#finishedJobs = [];
    try {
      await this.#host.remove(seqs);
    } catch (error) {
      for (const seq of seqs) {
        const entry = this.#ackState.pending.get(seq);
        if (entry) this.#keepLeased(entry, this.#ackState.settings.ackWaitMs);
      }
      report(this.#host, error);
      throw error;
    }
    for (const seq of seqs) this.drop(seq);
  }

  /**
   * Removes the acked messages that no consumer needs. If that fails the acks still stand, and the next ack or the next
   * opening of the stream tries the removal again.
   */
  async #removeUnneeded(): Promise<void> {
    const released = this.#released;
    this.#released = new Map();
    try {
      for (const [seq, subject] of released) {
        if (subject === undefined) released.set(seq, (await this.#host.get(seq))?.subject);
      }
      const unneeded: number[] = [];
      for (const [seq, subject] of released)
        if (subject !== undefined && !this.#isNeeded(seq, subject)) unneeded.push(seq);
      if (unneeded.length > 0 && this.#host.retention() === "interest") await this.#host.remove(unneeded);
    } catch (error) {
      for (const [seq, subject] of released) this.#released.set(seq, subject);
      report(this.#host, error);
    }
  }
}

/** A message in the hands of a worker, with the methods by which the worker replies. */
export class DeliveredMessage extends StoredMessage implements Delivery {
  declare deliveryCount: number;
  readonly #acks: Acks;

  constructor(message: Message, deliveryCount: number, acks: Acks) {
    super(message.seq, message.subject, message.timestamp, message.data, message.tombstone, message.batchLastSeq);
    this.deliveryCount = deliveryCount;
    this.#acks = acks;
    if (message.key !== undefined) this.key = message.key;
    if (message.headers !== undefined) this.headers = message.headers;
    if (message.id !== undefined) this.id = message.id;
    if (message.ttlMs !== undefined) this.ttlMs = message.ttlMs;
    if (message.nanos !== undefined) this.nanos = message.nanos;
  }

  ack(): Promise<void> {
    return this.#acks.ack(this);
  }

  nak(options?: number | NakOptions): Promise<void> {
    return this.#acks.nak(this, options);
  }

  term(reason?: string): Promise<void> {
    return this.#acks.term(this, reason);
  }

  working(): void {
    this.#acks.working(this);
  }
}

/** Returns the same promise, marked as handled so that a caller may ignore it. */
function ignorable<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
