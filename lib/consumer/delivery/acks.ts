// How a delivery ends: by a worker's reply, or when its lease runs out. The message then either waits for another
// delivery or is settled. A settled message is removed if the stream's retention lets it go.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import type { ConsumerStats } from "../../api/store.js";
import type { StoreError } from "../../message/errors.js";
import { checkValue, string } from "../../message/options.js";
import { deadLetterOf } from "../../queue/dead-letter.js";
import { backoffAfter, checkNak, DEAD_LETTER_RETRY_MS, type Failure, spentReason } from "../../queue/rules.js";
import { Coalescer } from "../../util/coalescer.js";
import { forgetGone } from "../position.js";
import type { ConsumerSource } from "../source.js";
import type { AckState, Pending } from "../state/ack-state.js";
import type { JournalWriter } from "../state/journal-writer.js";
import type { Condition } from "./condition.js";
import type { Deadlines } from "./deadlines.js";
import type { Deferrals } from "./deferrals.js";

/** Ends one consumer's deliveries. A worker's reply never throws, and its promise does not have to be awaited. */
export class Acks {
  /** The counts since the store was opened. The dispatcher adds the deliveries. */
  readonly stats: ConsumerStats = { delivered: 0, redelivered: 0, acked: 0, deadLettered: 0 };
  readonly #name: string;
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #deferrals: Deferrals;
  readonly #condition: Condition;
  /** Tells whether any of the stream's consumers has yet to ack a message. */
  readonly #isNeeded: (seq: number, subject: string) => boolean;
  /** Returns the error for further calls, once the consumer is closed or deleted. */
  readonly #endReason: () => StoreError | undefined;
  /** These messages are out of deliveries or terminated, and are being dead-lettered or marked as exhausted. */
  readonly #retirements = new Set<Promise<void>>();
  readonly #removals: Coalescer;
  /** These messages of a workqueue were acked, and wait for the next removal. */
  #finishedJobs: number[] = [];
  /** These messages of an interest stream were acked, and may now be removable. Each maps to its subject, if known. */
  #released = new Map<number, string | undefined>();
  /** Messages may have gone unheard of: before the consumer was started, or in a repair. */
  #mayHoldRemoved = true;
  readonly #checks = new Coalescer(() => this.#forgetGone());

  constructor(
    name: string,
    source: ConsumerSource,
    ackState: AckState,
    journalWriter: JournalWriter,
    deadlines: Deadlines,
    deferrals: Deferrals,
    condition: Condition,
    isNeeded: (seq: number, subject: string) => boolean,
    endReason: () => StoreError | undefined,
  ) {
    this.#name = name;
    this.#source = source;
    this.#ackState = ackState;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#deferrals = deferrals;
    this.#condition = condition;
    this.#isNeeded = isNeeded;
    this.#endReason = endReason;
    this.#removals = new Coalescer(
      () => this.#remove(),
      () => source.clock.nextTurn(),
    );
  }

  ack({ seq, subject }: Delivery, consumerId: string): Promise<void> {
    const endReason = this.#endReason();
    if (endReason) return ignorable(Promise.reject(endReason));
    const { id, settings, pending } = this.#ackState;
    // A reset asks for the message again, unless it is a workqueue's job, which is done whoever did it.
    if (consumerId !== id && this.#source.retention !== "workqueue") return Promise.resolve();
    if (settings.ack === "all") this.#ackEarlier(seq);
    const entry = pending.get(seq);
    if (entry && !entry.settling) this.stats.acked++;
    return this.#settle(seq, subject);
  }

  nak(delivery: Delivery, consumerId: string, options: number | NakOptions | undefined): Promise<void> {
    return this.#reply(() => {
      const { delayMs, reason } = checkNak(options);
      const entry = this.#current(delivery, consumerId);
      if (!entry) return undefined;
      entry.reason = reason || entry.reason;
      return this.#fail(entry, "nak", this.#deadlines.now(), delayMs) ?? this.#journalWriter.sync();
    });
  }

  term({ seq, subject }: Delivery, consumerId: string, reason: string | undefined): Promise<void> {
    return this.#reply(() => {
      if (reason !== undefined) checkValue(reason, string, "reason of term");
      const { id, settings, pending } = this.#ackState;
      if (consumerId !== id) return undefined;
      const entry = pending.get(seq);
      if (!entry || settings.deadLetter === undefined) return this.#settle(seq, subject);
      return entry.settling ?? this.#deadLetter(entry, settings.deadLetter, reason ?? entry.reason ?? "terminated");
    });
  }

  working(delivery: Delivery, consumerId: string): void {
    const entry = this.#current(delivery, consumerId);
    if (entry && this.#deadlines.isLeased(entry)) this.startLease(entry, this.#deadlines.now());
  }

  /** Treats a delivery whose worker has died as one that a crash of the store cut short. */
  interrupt(delivery: Delivery, consumerId: string): void {
    const entry = this.#current(delivery, consumerId);
    if (!entry || !this.#deadlines.isLeased(entry) || this.#endReason()) return;
    if (this.#fail(entry, "crash", this.#deadlines.now(), 0) || entry.removed) return;
    this.#ackState.set(entry, "interrupted");
    this.requeue(entry);
    this.#journalWriter.syncSoon();
  }

  /** Queues a message for the redelivery at its `dueAt`. One that must go out alone goes first. */
  requeue(entry: Pending): void {
    this.#deadlines.retry(entry, this.#ackState.needsIsolation(entry) ? -1 : entry.dueAt);
  }

  startLease(entry: Pending, now: number): void {
    this.#deadlines.lease(entry, now + this.#ackState.settings.ackWaitMs);
  }

  /** Ends the leases whose time is up. */
  expire(now: number): void {
    for (let entry = this.#deadlines.firstExpired(now); entry; entry = this.#deadlines.firstExpired(now)) {
      void this.#fail(entry, "timeout", entry.dueAt);
      this.#journalWriter.syncSoon();
    }
  }

  /** Retires the messages that a restart or a lower `maxDeliver` has left with no delivery to come. */
  retireSpent(): void {
    for (const entry of this.#ackState.pending.values()) {
      if (entry.count < this.#ackState.maxDeliver || entry.state === "leased" || entry.settling) continue;
      void this.#retire(entry, entry.state === "interrupted" ? "crash" : "unknown");
    }
  }

  /**
   * Resolves when the messages that are now being dead-lettered or exhausted are settled, or have failed to be. Returns
   * whether there were any.
   */
  async retirementsIdle(): Promise<boolean> {
    if (this.#retirements.size === 0) return false;
    await Promise.allSettled(this.#retirements);
    return true;
  }

  /** Settles a message for a consumer that takes no acks, where nobody waits for that to be durable. */
  settleSoon(seq: number, subject: string): void {
    if (this.#source.retention === "limits") this.drop(seq);
    else void this.#settle(seq, subject);
  }

  /** Forgets the pending and exhausted messages in a range that the stream has removed. */
  forgetRemoved(first: number, last: number): void {
    const { pending, exhausted } = this.#ackState;
    exhausted.eachWithin(first, last, (seq) => exhausted.delete(seq));
    if (last - first < pending.size) for (let seq = first; seq <= last; seq++) this.#forgetRemoved(seq);
    else for (const seq of pending.keys()) if (seq >= first && seq <= last) this.#forgetRemoved(seq);
  }

  /** Has the next `checkStream` look again. */
  suspectRemovals(): void {
    this.#mayHoldRemoved = true;
  }

  /** Forgets the messages that went from the stream unheard of. Returns false if there was no need to look. */
  async checkStream(): Promise<boolean> {
    if (!this.#mayHoldRemoved) return false;
    await this.#checks.next();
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

  /** Settles what was delivered before a message and lies before it. A delayed message may do one and not the other. */
  #ackEarlier(seq: number): void {
    const { pending } = this.#ackState;
    const isPending = pending.has(seq);
    for (const entry of pending.values()) {
      if (isPending ? entry.seq === seq : entry.seq > seq) break;
      if (entry.seq > seq || entry.count === 0) continue;
      if (!entry.settling) this.stats.acked++;
      void this.#settle(entry.seq, entry.subject);
    }
  }

  #reply(act: () => Promise<void> | undefined): Promise<void> {
    const replying = async (): Promise<void> => {
      if (this.#endReason()) throw this.#endReason();
      await act();
    };
    return ignorable(replying());
  }

  /** Returns the delivery's pending entry, unless the message is being settled or has since gone to another worker. */
  #current({ seq, deliveryCount }: Delivery, consumerId: string): Pending | undefined {
    const entry = consumerId === this.#ackState.id ? this.#ackState.pending.get(seq) : undefined;
    return entry?.count === deliveryCount && !entry.settling ? entry : undefined;
  }

  /**
   * Schedules the message's next delivery. If it has none left, retires the message and returns the promise of that.
   */
  #fail(entry: Pending, how: Failure, at: number, delayMs?: number): Promise<void> | undefined {
    if (entry.removed) return void this.drop(entry.seq);
    if (entry.count >= this.#ackState.maxDeliver) return this.#retire(entry, how);
    this.#ackState.set(entry, "waiting");
    entry.waitMs = delayMs ?? backoffAfter(entry.count, this.#ackState.settings.backoffMs);
    this.#deadlines.retry(entry, at + entry.waitMs);
    this.#condition.notifyAll();
    return undefined;
  }

  #retire(entry: Pending, how: Failure): Promise<void> {
    const { deadLetter } = this.#ackState.settings;
    if (deadLetter === undefined) return this.#track(this.#exhaust(entry.seq));
    return this.#deadLetter(entry, deadLetter, entry.reason ?? spentReason(entry.count, how));
  }

  // The copy must be durable before the message is settled. In the other order a crash would lose the message.
  #deadLetter(entry: Pending, stream: string, reason: string): Promise<void> {
    this.#deadlines.delete(entry);
    entry.settling = this.#copy(entry, stream, reason).then(
      () => this.#settle(entry.seq, entry.subject),
      (error) => {
        this.#keepLeased(entry, Math.min(DEAD_LETTER_RETRY_MS, this.#ackState.settings.ackWaitMs));
        this.#source.report(error);
        throw error;
      },
    );
    return this.#track(entry.settling);
  }

  /** Appends a durable copy of a message to the dead-letter stream, unless the message has been removed. */
  async #copy({ seq, count: deliveries }: Pending, deadLetter: string, reason: string): Promise<void> {
    const { streamName: stream, streamId } = this.#source;
    const cause = { stream, consumer: this.#name, consumerId: `${streamId} ${this.#ackState.id}`, deliveries, reason };
    const message = await this.#source.get(seq);
    if (!message) return;
    await this.#source.appendTo(deadLetter, deadLetterOf(message, cause));
    this.stats.deadLettered++;
  }

  #track(retirement: Promise<void>): Promise<void> {
    const done = (): void => void this.#retirements.delete(retirement);
    this.#retirements.add(retirement);
    retirement.then(done, done);
    return retirement;
  }

  /** Resolves when the message will never be delivered again. Calls made together get the same promise. */
  #settle(seq: number, subject: string | undefined): Promise<void> {
    const retention = this.#source.retention;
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
  #exhaust(seq: number): Promise<void> {
    this.#forget(seq);
    this.#ackState.exhaust(seq);
    return this.#journalWriter.sync();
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
    if (entry) this.#deferrals.endTurn(seq);
    this.#condition.notifyIfBlocked();
  }

  #forgetRemoved(seq: number): void {
    const entry = this.#ackState.pending.get(seq);
    if (!entry) return;
    if (this.#ackState.settings.ordered && this.#deadlines.isLeased(entry)) entry.removed = true;
    else this.drop(seq);
  }

  async #forgetGone(): Promise<void> {
    if (!this.#mayHoldRemoved) return;
    await forgetGone(this.#source, this.#ackState, (seq) => this.#forgetRemoved(seq));
    this.#mayHoldRemoved = false;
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
      await this.#source.remove(seqs);
    } catch (error) {
      for (const seq of seqs) {
        const entry = this.#ackState.pending.get(seq);
        if (entry) this.#keepLeased(entry, this.#ackState.settings.ackWaitMs);
      }
      this.#source.report(error);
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
        if (subject === undefined) released.set(seq, (await this.#source.get(seq))?.subject);
      }
      const unneeded: number[] = [];
      for (const [seq, subject] of released)
        if (subject !== undefined && !this.#isNeeded(seq, subject)) unneeded.push(seq);
      if (unneeded.length > 0 && this.#source.retention === "interest") await this.#source.remove(unneeded);
    } catch (error) {
      for (const [seq, subject] of released) this.#released.set(seq, subject);
      this.#source.report(error);
    }
  }
}

/** Returns the same promise, marked as handled so that a caller may ignore it. */
function ignorable<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
