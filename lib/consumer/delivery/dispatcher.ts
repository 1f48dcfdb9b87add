// Chooses the messages that each worker gets next, and records their delivery.
//
// A delivery is normally synced to the journal before the worker sees it, so that it still counts after a crash.
// That would cost a `consume` loop one sync for every message. A loop therefore syncs a reservation of the messages
// that it has read ahead, hands them out in order, and lets the journal catch up. After a crash the reserved messages
// do not count as delivered, since few or none were seen, but each of them is then synced before it is handed out.

import type { Delivery } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import type { StoreError } from "../../message/errors.js";
import type { Removal } from "../../stream/read/subscriptions.js";
import { invariant } from "../../util/invariant.js";
import type { ConsumerSource } from "../source.js";
import type { AckState, Pending } from "../state/ack-state.js";
import type { JournalWriter } from "../state/journal-writer.js";
import type { Acks } from "./acks.js";
import type { Condition } from "./condition.js";
import type { Deadlines } from "./deadlines.js";
import type { Deferrals } from "./deferrals.js";
import { DeliveredMessage } from "./delivered-message.js";
import { MAX_READ_MESSAGES, Prefetcher } from "./prefetch.js";

/** A worker that has something to do is not kept waiting while more messages than this are deferred. */
const DEFERRED_AT_ONCE = 16_384;
const NONE = Number.POSITIVE_INFINITY;

/** What one fetch, or one step of a loop, asks for. */
export interface PullRequest {
  max: number;
  /** Is true for a loop, which will be back for more messages, so that reading ahead pays. */
  looping: boolean;
  isCancelled(): boolean;
  /**
   * Is given if the worker would wait for a full batch. It resolves when there may be more to deliver, or with false
   * if the time is up. `notifications` is the condition's count from before the last look.
   */
  linger?(notifications: number): Promise<boolean>;
}

/** A message on its way to a worker, with the state to restore if it never gets there. */
interface Claim {
  message: Message;
  entry: Pending;
  was: Pending["state"];
}

/** Hands out one consumer's redeliveries, deferred messages and new messages, within the limit of `maxAckPending`. */
export class Dispatcher {
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #journalWriter: JournalWriter;
  readonly #deadlines: Deadlines;
  readonly #deferrals: Deferrals;
  readonly #condition: Condition;
  readonly #acks: Acks;
  /** Returns the error for further calls, once the consumer is closed or deleted. */
  readonly #endReason: () => StoreError | undefined;
  readonly #prefetcher: Prefetcher;
  /** The reservation is durable up to this sequence, and was made by this process. */
  #reservedTo = 0;
  /** A crash left a reservation up to this sequence, so a worker may have seen the messages in it. */
  #suspectTo: number;
  #crashIsUnexplained: boolean;
  #recovery: Promise<void> | undefined;
  /** Loops in other processes were given these messages before a crash, and the journal did not get that far. */
  readonly #unrecorded = new Set<number>();
  /**
   * This message was leased during a crash and is now on its last delivery. No other message goes out beside it, so
   * that another message's crash cannot use that delivery up.
   */
  #isolated: Pending | undefined;

  constructor(
    source: ConsumerSource,
    ackState: AckState,
    journalWriter: JournalWriter,
    deadlines: Deadlines,
    deferrals: Deferrals,
    condition: Condition,
    acks: Acks,
    endReason: () => StoreError | undefined,
  ) {
    this.#source = source;
    this.#ackState = ackState;
    this.#journalWriter = journalWriter;
    this.#deadlines = deadlines;
    this.#deferrals = deferrals;
    this.#condition = condition;
    this.#acks = acks;
    this.#endReason = endReason;
    this.#prefetcher = new Prefetcher(source, ackState, (seq, dueAt) => {
      journalWriter.syncSoon();
      return deferrals.delayNew(seq, dueAt);
    });
    this.#suspectTo = ackState.reservedTo;
    this.#crashIsUnexplained = ackState.reservedTo >= ackState.next;
  }

  /**
   * Queues the messages that were pending before the restart. Leased ones are due at once, as their workers are gone.
   */
  resume(): void {
    const now = this.#deadlines.now();
    for (const entry of this.#ackState.pending.values()) {
      entry.dueAt = Math.min(entry.dueAt, now + entry.waitMs);
      this.#acks.requeue(entry);
    }
  }

  /** Forgets what a crash left, once the consumer has been reset. */
  startOver(): void {
    this.#suspectTo = 0;
    this.#crashIsUnexplained = false;
    this.#unrecorded.clear();
    this.dropPrefetched(this.#ackState.next);
  }

  /** Notes that a worker has a message which the journal shows as new. `recordUnrecorded` leases it to that worker. */
  noteUnrecorded(seq: number): void {
    if (this.#unrecorded.size < MAX_READ_MESSAGES) this.#unrecorded.add(seq);
  }

  /** The messages before such a message wait as undelivered, since their workers may yet claim them or may be dead. */
  async recordUnrecorded(): Promise<void> {
    // They all lie within one reservation, which bounds the work.
    for (let left = MAX_READ_MESSAGES; left > 0 && this.#unrecorded.size > 0; ) {
      const now = this.#deadlines.now();
      const message = this.#prefetcher.first(now);
      if (!message && (await this.#prefetcher.load(MAX_READ_MESSAGES))) continue;
      if (!message || message.seq > Math.max(...this.#unrecorded) || this.#endReason()) break;
      left--;
      if (!this.#deferrals.admit(message, now)) this.#prefetcher.shift();
      else if (this.#unrecorded.delete(message.seq)) this.#acks.startLease(this.#claimFirst(message).entry, now);
      else this.#unclaim(this.#claimFirst(message));
      this.#journalWriter.syncSoon();
    }
    this.#unrecorded.clear();
  }

  forgetRemoved(removal: Removal): void {
    this.#prefetcher.forgetRemoved(removal);
  }

  /** Returns a loop's next delivery, if that takes no I/O. */
  takeAtOnce(): Delivery | undefined {
    if (this.#reservedTo === 0 || this.#endReason()) return undefined;
    const now = this.#deadlines.now();
    const message = this.#prefetcher.first(now);
    if (!message || message.seq > this.#reservedTo || (message.deliverAt ?? 0) > now) return undefined;
    this.#acks.expire(now);
    if (this.#journalWriter.isBehind(now) || this.#deadlines.firstRetry(now) || this.#isIsolating() || this.#isFull())
      return undefined;
    if (this.#deferrals.hasReady || this.#deferrals.needsStep(now)) return undefined;
    this.#journalWriter.syncSoon();
    const claim = this.#claimFirst(message);
    if (this.#ackState.settings.ack !== "none") this.#acks.startLease(claim.entry, now);
    return this.#deliver(claim);
  }

  /** Returns whatever can be delivered now: first redeliveries, then deferred messages, then new ones. */
  async take(request: PullRequest): Promise<Delivery[]> {
    if (this.#unrecorded.size > 0) await this.recordUnrecorded();
    if (this.#crashIsUnexplained) await this.#recover();
    let claims: Claim[] = [];
    let lastOwed: number | undefined;
    for (;;) {
      const recorded = claims.length;
      const atOnce = await this.#fill(claims, request);
      if (atOnce) return [atOnce];
      lastOwed ??= this.#source.lastSeq;
      if (claims.length > recorded) await this.#record(claims, request);
      if (this.#ackState.settings.ack === "none") return claims.map((claim) => this.#deliver(claim));
      // A claimed message may have been removed meanwhile. It kept others back, by its key or by its place in the
      // batch, so they are looked for now. Newer messages are not replaced, or a busy stream could prevent any answer.
      const firstLost = claims.reduce((seq, { entry }) => (this.#isOpen(entry) ? seq : Math.min(seq, entry.seq)), NONE);
      claims = claims.filter(({ entry }) => this.#isOpen(entry));
      if (firstLost > lastOwed || request.isCancelled()) return this.#handOver(claims, request);
    }
  }

  /**
   * Drops the prefetched messages and their reservation. Reading starts again at `from`, if that is given. Returns
   * whether the journal needs a sync to record the change.
   */
  dropPrefetched(from?: number): boolean {
    this.#prefetcher.restart(from);
    this.#reservedTo = 0;
    if (this.#crashIsUnexplained || this.#ackState.reservedTo === 0) return false;
    this.#ackState.reserve(0);
    return true;
  }

  #recover(): Promise<void> {
    this.#recovery ??= this.#blameCrash().finally(() => {
      this.#recovery = undefined;
    });
    return this.#recovery;
  }

  /**
   * Decides which message a crash counts against. If the journal shows no message in a worker's hands, the worker is
   * taken to have gone on to the first reserved message.
   */
  async #blameCrash(): Promise<void> {
    await this.#acks.checkStream();
    const explained = [...this.#ackState.pending.values()].some((entry) => entry.state === "interrupted");
    // A guess must never use up a message's only delivery.
    if (!explained && this.#ackState.maxDeliver > 1 && !this.#ackState.settings.ordered) {
      const now = this.#deadlines.now();
      while (!this.#prefetcher.first(now) && (await this.#prefetcher.load(1)));
      const message = this.#prefetcher.first(now);
      // A delayed message may not have been due when the crash came.
      if (message && message.seq <= this.#suspectTo && message.deliverAt === undefined) {
        const { entry } = this.#claimFirst(message);
        this.#ackState.set(entry, "interrupted");
        this.#acks.requeue(entry);
      }
    }
    this.#ackState.reserve(0);
    this.#crashIsUnexplained = false;
  }

  /** Gathers for as long as the request would wait for a full batch. */
  async #fill(claims: Claim[], request: PullRequest): Promise<Delivery | undefined> {
    try {
      let { notifications } = this.#condition;
      let atOnce = await this.#gather(claims, request);
      // A message on its way to the dead-letter stream still holds its key and its place under `maxAckPending`.
      if (!atOnce && claims.length === 0 && (await this.#acks.retirementsIdle()))
        atOnce = await this.#gather(claims, request);
      if (atOnce) return atOnce;
      while (claims.length > 0 && claims.length < request.max && (await request.linger?.(notifications))) {
        ({ notifications } = this.#condition);
        await this.#gather(claims, request);
      }
      if (request.linger && claims.length > 0) await this.#source.expire();
    } catch (error) {
      // The messages claimed so far are delivered first. The next call will meet the same error and throw it.
      if (claims.length === 0) throw error;
    }
    return undefined;
  }

  /** Adds the messages that can go out to `claims`, or returns a single delivery that needs no sync. */
  async #gather(claims: Claim[], request: PullRequest): Promise<Delivery | undefined> {
    const deferralsBefore = this.#ackState.deferrals;
    // What a load brings is judged by the time before it. Otherwise a consumer just behind the expiry of a busy stream
    // could find its next message expired after every load, and never get one.
    let loadedAt: number | undefined;
    while (claims.length < request.max && !request.isCancelled()) {
      const now = this.#deadlines.now();
      this.#acks.expire(now);
      const retry = this.#deadlines.firstRetry(now);
      const message = this.#prefetcher.first(Math.min(now, loadedAt ?? now));
      loadedAt = undefined;
      if (this.#isIsolating() || (!retry && this.#isFull())) {
        this.#condition.markBlocked();
        if (claims.length > 0 || !(await this.#acks.checkStream())) break;
      } else if (retry) {
        if (this.#ackState.needsIsolation(retry)) this.#isolated = retry;
        await this.#claimPending(retry, claims);
      } else if (this.#deferrals.needsStep(now)) {
        await this.#deferrals.step();
      } else if (this.#deferrals.hasReady) {
        await this.#claimPending(this.#ackState.beginDelivery(this.#deferrals.takeReady()), claims);
      } else if (!message) {
        const deferred = this.#ackState.deferrals - deferralsBefore;
        if (claims.length > 0 && deferred >= DEFERRED_AT_ONCE && !request.linger) break;
        loadedAt = now;
        const wanted = request.looping || deferred > 0 ? Number.POSITIVE_INFINITY : request.max - claims.length;
        if (await this.#prefetcher.load(wanted)) continue;
        // A removal or a reply during the read may have freed a message that was read earlier.
        if (this.#deadlines.firstRetry(now) || this.#deferrals.hasReady || this.#deferrals.needsStep(now)) continue;
        this.#deferrals.wakeWhenDue(this.#deadlines.now());
        break;
      } else if (this.#deferrals.admit(message, now)) {
        const atOnce = request.looping ? this.takeAtOnce() : undefined;
        if (atOnce) return atOnce;
        claims.push(this.#claimFirst(message));
      } else {
        this.#prefetcher.shift();
        this.#journalWriter.syncSoon();
      }
    }
    return undefined;
  }

  #claimFirst(message: Message): Claim {
    invariant(message === this.#prefetcher.shift(), "new messages are delivered in the order in which they were read");
    const entry = this.#ackState.beginDelivery(message.seq, message.subject);
    this.#ackState.set(entry, "leased", 1);
    if (this.#ackState.settings.ack === "none") this.#acks.settleSoon(message.seq, message.subject);
    return { message, entry, was: "waiting" };
  }

  /** Claims a message that was not read ahead: a redelivery, or a deferred message whose turn has come. */
  async #claimPending(entry: Pending, claims: Claim[]): Promise<void> {
    const was = entry.state;
    this.#deadlines.delete(entry);
    this.#ackState.set(entry, "leased", entry.count + 1);
    try {
      const message = await this.#source.get(entry.seq);
      if (!this.#isOpen(entry)) return;
      const now = this.#deadlines.now();
      // A message that was due is early again if the clock has been set back.
      const isEarly = entry.count === 1 && (message?.deliverAt ?? 0) > now;
      if (!message || isEarly) this.#acks.drop(entry.seq);
      if (!message || (isEarly && this.#deferrals.delayIfEarly(message, now))) return;
      entry.subject = message.subject;
      if (this.#ackState.settings.ack === "none") this.#acks.settleSoon(message.seq, message.subject);
      claims.push({ message, entry, was });
    } catch (error) {
      this.#unclaim({ entry, was });
      throw error;
    }
  }

  /** Makes the deliveries durable. If that fails, it takes the claims back, unless they need no acks. */
  async #record(claims: Claim[], request: PullRequest): Promise<void> {
    const needsAcks = this.#ackState.settings.ack !== "none";
    const { maxDeliver, next, settings } = this.#ackState;
    // With `ordered`, the ack of one message must be durable before the next of its key goes out.
    const mayReserve = request.looping && maxDeliver > 1 && next > this.#suspectTo && !settings.ordered;
    const reservedTo = mayReserve ? this.#prefetcher.lastSeq : 0;
    if (needsAcks && reservedTo > 0) this.#ackState.reserve(reservedTo);
    try {
      // Earlier acks become durable too, so that a crash in this delivery is not counted against them.
      await Promise.all([this.#journalWriter.sync(), this.#acks.removalsIdle()]);
    } catch (error) {
      if (!needsAcks) return;
      for (const claim of claims) this.#unclaim(claim);
      throw error;
    }
    const stillApplies = settings === this.#ackState.settings && this.#ackState.next >= next;
    if (reservedTo > 0 && stillApplies && (!needsAcks || this.#ackState.reservedTo >= reservedTo))
      this.#reservedTo = reservedTo;
  }

  #handOver(claims: Claim[], request: PullRequest): Delivery[] {
    if (request.isCancelled()) {
      for (const claim of claims) this.#unclaim(claim);
      return [];
    }
    const now = this.#deadlines.now();
    for (const { entry } of claims) this.#acks.startLease(entry, now);
    return claims.map((claim) => this.#deliver(claim));
  }

  #deliver({ message, entry }: Claim): Delivery {
    this.#acks.stats.delivered++;
    if (entry.count > 1) this.#acks.stats.redelivered++;
    return new DeliveredMessage(message, entry.count, this.#acks, this.#ackState.id);
  }

  #unclaim({ entry, was }: Omit<Claim, "message">): void {
    if (!this.#isOpen(entry)) return;
    this.#ackState.set(entry, was, entry.count - 1);
    this.#acks.requeue(entry);
    this.#journalWriter.syncSoon();
    this.#condition.notifyAll();
  }

  /** Returns false once the message is settled or being settled, as by a late reply to an earlier delivery. */
  #isOpen(entry: Pending): boolean {
    return this.#ackState.pending.get(entry.seq) === entry && !entry.settling;
  }

  #isIsolating(): boolean {
    const entry = this.#isolated;
    if (entry && !(entry.state === "leased" && this.#isOpen(entry))) this.#isolated = undefined;
    return this.#isolated !== undefined;
  }

  #isFull(): boolean {
    const { pending, settings } = this.#ackState;
    return pending.size >= settings.maxAckPending;
  }
}
