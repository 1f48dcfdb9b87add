// How a delivery ends: by a worker's reply, or when its lease runs out. The message then either waits for another
// delivery or is settled. A settled message is removed if the stream's retention lets it go.

import type { Delivery, NakOptions } from "../../api/consumer.js";
import { checkValue, string } from "../../message/options.js";
import { deadLetterOf } from "../../queue/dead-letter.js";
import {
  backoffAfter,
  checkNak,
  checkRelease,
  DEAD_LETTER_RETRY_MS,
  type Failure,
  type ReleaseOptions,
  spentReason,
} from "../../queue/rules.js";
import { Coalescer } from "../../util/coalescer.js";
import type { AckStates } from "../ack-states.js";
import type { ConsumerContext } from "../context.js";
import type { ConsumerSource } from "../source.js";
import type { AckState, Lease, Pending } from "../state/ack-state.js";
import type { Unsettled } from "./unsettled.js";

/** Ends one consumer's deliveries. A worker's reply never throws, and its promise does not have to be awaited. */
export class Acks {
  readonly #context: ConsumerContext;
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #unsettled: Unsettled;
  /** The ack states of all the stream's consumers. */
  readonly #ackStates: AckStates;
  /** These messages are out of deliveries or terminated, and are being dead-lettered or marked as exhausted. */
  readonly #retirements = new Set<Promise<void>>();
  readonly #removals: Coalescer;
  readonly #expiries = new Coalescer(() => this.#expire());
  /** These messages of a workqueue were acked, and wait for the next removal. */
  #finishedJobs: number[] = [];
  /** These messages of an interest stream were acked, and may now be removable. Each maps to its subject, if known. */
  #released = new Map<number, string | undefined>();

  constructor(context: ConsumerContext, unsettled: Unsettled, ackStates: AckStates) {
    this.#context = context;
    this.#source = context.source;
    this.#ackState = context.ackState;
    this.#unsettled = unsettled;
    this.#ackStates = ackStates;
    this.#removals = new Coalescer(
      () => this.#remove(),
      () => context.source.clock.nextTurn(),
    );
  }

  ack({ seq, subject }: Delivery, consumerId: string): Promise<void> {
    const { endReason } = this.#context;
    if (endReason) return ignorable(Promise.reject(endReason));
    const { id, settings, pending } = this.#ackState;
    // A reset asks for the message again, unless it is a workqueue's job, which is done whoever did it.
    if (consumerId !== id && this.#source.retention !== "workqueue") return Promise.resolve();
    if (settings.ack === "all") this.#ackEarlier(seq);
    const entry = pending.get(seq);
    if (entry && !entry.settling) this.#context.stats.acked++;
    return this.#settle(seq, subject);
  }

  nak(lease: Lease, options: number | NakOptions | undefined): Promise<void> {
    return this.#reply(() => {
      const { delayMs, reason } = checkNak(options);
      const entry = this.#unsettled.entryOf(lease);
      if (!entry) return undefined;
      entry.reason = reason || entry.reason;
      return this.#fail(entry, "nak", this.#unsettled.now(), delayMs) ?? this.#context.journalWriter.sync();
    });
  }

  release(lease: Lease, options: ReleaseOptions): Promise<void> {
    return this.#reply(() => {
      const delayMs = checkRelease(options);
      const entry = this.#unsettled.entryOf(lease);
      if (entry?.removed) this.#unsettled.drop(entry.seq);
      else if (entry) {
        entry.releases++;
        entry.waitMs = delayMs;
        this.#unsettled.takeBack(entry, "waiting", this.#unsettled.now() + delayMs);
      }
      // A second call must not resolve before the first is durable.
      return this.#context.journalWriter.sync();
    });
  }

  term({ seq, subject }: Delivery, consumerId: string, reason: string | undefined): Promise<void> {
    return this.#reply(() => {
      if (reason !== undefined) checkValue(reason, string, "reason of term");
      const { id, settings, pending, deferred } = this.#ackState;
      // A message that has been redriven since is not this delivery's to give up.
      if (consumerId !== id || deferred.has(seq)) return undefined;
      const entry = pending.get(seq);
      if (!entry || settings.deadLetter === undefined) return this.#settle(seq, subject);
      return entry.settling ?? this.#deadLetter(entry, settings.deadLetter, reason ?? entry.reason ?? "terminated");
    });
  }

  /** Renews a lease for `slackMs` longer than usual. Returns whether there was one. */
  working(lease: Lease, slackMs = 0): boolean {
    const entry = this.#unsettled.entryOf(lease);
    if (!entry || !this.#unsettled.isLeased(entry)) return false;
    this.#unsettled.lease(entry, this.#unsettled.now() + slackMs);
    return true;
  }

  /** Treats a leased message whose worker has died as one whose delivery a crash of the store cut short. */
  interrupt(entry: Pending): void {
    const now = this.#unsettled.now();
    if (this.#fail(entry, "crash", now, 0) || entry.removed) return;
    this.#unsettled.retry(entry, "interrupted", now);
    this.#context.journalWriter.syncSoon();
  }

  /** Ends the leases whose time is up, unless a renewal or a reply is already on its way. */
  expire(): Promise<void> {
    return this.#expiries.next();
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

  /** Settles a message that needs no ack, where nobody waits for that to be durable. */
  settleSoon(seq: number, subject: string): void {
    if (this.#source.retention === "limits") this.#unsettled.drop(seq);
    else void this.#settle(seq, subject);
  }

  /** Resolves when every removal asked for so far has ended. */
  removalsIdle(): Promise<unknown> {
    return this.#removals.idle();
  }

  async #expire(): Promise<void> {
    const { clock } = this.#source;
    const startedAt = this.#unsettled.now();
    if (!this.#unsettled.firstExpired(startedAt)) return;
    // The process may have been stalled. Between two turns, its overdue timers run and its sockets are read.
    await clock.nextTurn();
    await clock.nextTurn();
    await this.#context.beforeExpiry?.();
    if (this.#context.endReason) return;
    const now = Math.min(startedAt, this.#unsettled.now());
    for (let entry = this.#unsettled.firstExpired(now); entry; entry = this.#unsettled.firstExpired(now)) {
      void this.#fail(entry, "timeout", entry.dueAt);
      this.#context.journalWriter.syncSoon();
    }
  }

  /** Settles what was delivered before a message and lies before it. A delayed message may do one and not the other. */
  #ackEarlier(seq: number): void {
    const { pending } = this.#ackState;
    const isPending = pending.has(seq);
    for (const entry of pending.values()) {
      if (isPending ? entry.seq === seq : entry.seq > seq) break;
      if (entry.seq > seq || entry.count === 0) continue;
      if (!entry.settling) this.#context.stats.acked++;
      void this.#settle(entry.seq, entry.subject);
    }
  }

  #reply(act: () => Promise<void> | undefined): Promise<void> {
    const replying = async (): Promise<void> => {
      if (this.#context.endReason) throw this.#context.endReason;
      await act();
    };
    return ignorable(replying());
  }

  /**
   * Schedules the message's next delivery. If it has none left, retires the message and returns the promise of that.
   */
  #fail(entry: Pending, how: Failure, at: number, delayMs?: number): Promise<void> | undefined {
    if (entry.removed) return void this.#unsettled.drop(entry.seq);
    entry.failure = how === "nak" ? undefined : how;
    if (entry.count >= this.#ackState.maxDeliver) return this.#retire(entry, how);
    entry.waitMs = delayMs ?? backoffAfter(entry.count, this.#ackState.settings.backoffMs);
    this.#unsettled.retry(entry, "waiting", at + entry.waitMs);
    return undefined;
  }

  #retire(entry: Pending, how: Failure): Promise<void> {
    const { deadLetter } = this.#ackState.settings;
    const reason = entry.reason ?? spentReason(entry.count, how);
    if (deadLetter === undefined) return this.#track(this.#exhaust(entry, reason));
    return this.#deadLetter(entry, deadLetter, reason);
  }

  // The copy must be durable before the message is settled. In the other order a crash would lose the message.
  #deadLetter(entry: Pending, stream: string, reason: string): Promise<void> {
    this.#unsettled.clearDeadline(entry);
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
  async #copy({ seq, count: deliveries, releases: round }: Pending, deadLetter: string, reason: string): Promise<void> {
    const { streamName: stream, streamId } = this.#source;
    const cause = {
      stream,
      consumer: this.#context.name,
      consumerId: `${streamId} ${this.#ackState.id}`,
      round,
      deliveries,
      reason,
    };
    const message = await this.#source.get(seq);
    if (!message) return;
    await this.#source.appendTo(deadLetter, deadLetterOf(message, cause));
    this.#context.stats.deadLettered++;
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
        this.#unsettled.clearDeadline(entry);
        entry.settling = removal;
      }
      return removal;
    }
    this.#unsettled.forget(seq);
    if (retention === "limits") return this.#context.journalWriter.sync();
    this.#released.set(seq, subject);
    return this.#removals.next();
  }

  /** Stops delivering a message that was never acked, and leaves it in the stream. */
  #exhaust({ seq, count }: Pending, reason: string): Promise<void> {
    this.#unsettled.forget(seq);
    this.#ackState.exhaust(seq, { deliveryCount: count, reason });
    return this.#context.journalWriter.sync();
  }

  /**
   * Puts a message that could not be settled back under a lease. When the lease ends, the message is dealt with again.
   */
  #keepLeased(entry: Pending, forMs: number): void {
    entry.settling = undefined;
    if (this.#unsettled.isOpen(entry)) this.#unsettled.lease(entry, this.#unsettled.now(), forMs);
  }

  async #remove(): Promise<void> {
    if (this.#finishedJobs.length > 0) await this.#removeJobs();
    if (this.#released.size === 0) return;
    const synced = this.#context.journalWriter.sync();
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
    for (const seq of seqs) this.#unsettled.drop(seq);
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
        if (subject !== undefined && !this.#ackStates.isNeeded(seq, subject)) unneeded.push(seq);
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
