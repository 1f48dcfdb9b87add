// Chooses the messages that each worker gets next, and records their delivery.
//
// A delivery is normally synced to the journal before the worker sees it, so that it still counts after a crash.
// That would cost a `consume` loop one sync for every message. A loop therefore syncs how far it has read ahead, hands
// those messages out in order, and lets the journal catch up. After a crash they do not count as delivered, since few
// or none were seen, but each of them is then synced before it is handed out.

import type { Delivery } from "../../api/consumer.js";
import type { Message } from "../../api/message.js";
import { memoryOf } from "../../message/message.js";
import { isForAnother } from "../../queue/dead-letter.js";
import { isFull } from "../../queue/full-store.js";
import type { Removal } from "../../stream/read/subscriptions.js";
import { invariant } from "../../util/invariant.js";
import type { ConsumerContext } from "../context.js";
import type { AckState, Pending } from "../state/ack-state.js";
import type { Acks } from "./acks.js";
import { type Deferrals, isDelayed } from "./deferrals.js";
import { DeliveredMessage } from "./delivered-message.js";
import { MAX_READ_MESSAGES, Prefetcher } from "./prefetch.js";
import type { Unsettled } from "./unsettled.js";

/** A worker that has something to do is not kept waiting while more messages than this are deferred. */
const DEFERRED_AT_ONCE = 16_384;
/** A fetch ends with the message that takes it past this much memory. So its answer always fits a shared store's socket. */
const MAX_FETCH_BYTES = 64 * 1024 * 1024;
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
interface Picked {
  message: Message;
  entry: Pending;
  was: Pending["state"];
}

/** The messages that have been picked for one request. */
class Batch {
  picks: Picked[] = [];
  readonly #max: number;
  #bytes = 0;

  constructor(max: number) {
    this.#max = max;
  }

  /** How many more messages it can take. */
  get room(): number {
    return this.#bytes < MAX_FETCH_BYTES ? this.#max - this.picks.length : 0;
  }

  add(pick: Picked): void {
    this.picks.push(pick);
    this.#bytes += memoryOf(pick.message);
  }

  remove(lost: Picked[]): void {
    if (lost.length === 0) return;
    const gone = new Set(lost);
    this.picks = this.picks.filter((pick) => !gone.has(pick));
    for (const { message } of lost) this.#bytes -= memoryOf(message);
  }
}

/** Hands out one consumer's redeliveries, deferred messages and new messages, within the limit of `maxAckPending`. */
export class Dispatcher {
  readonly #context: ConsumerContext;
  readonly #ackState: AckState;
  readonly #unsettled: Unsettled;
  readonly #deferrals: Deferrals;
  readonly #acks: Acks;
  readonly #prefetcher: Prefetcher;
  /** This process has durably recorded that it read ahead to this sequence. */
  #readAheadTo = 0;
  /** A loop had read ahead to this sequence at a crash, so its worker may have seen those messages. */
  #suspectTo: number;
  /** Loops in other processes were given these messages before a crash, and the journal did not get that far. */
  readonly #unrecorded = new Set<number>();
  /**
   * This message was leased during a crash and is now on its last delivery. No other message goes out beside it, so
   * that another message's crash cannot use that delivery up.
   */
  #isolated: Pending | undefined;
  /** The last message picked was a redelivery. */
  #hasRetried = false;

  constructor(context: ConsumerContext, unsettled: Unsettled, acks: Acks) {
    const { ackState, journalWriter } = context;
    this.#context = context;
    this.#ackState = ackState;
    this.#unsettled = unsettled;
    this.#deferrals = unsettled.deferrals;
    this.#acks = acks;
    this.#prefetcher = new Prefetcher(context, (seq, dueAt) => {
      journalWriter.syncSoon();
      return this.#deferrals.delayNew(seq, dueAt);
    });
    this.#suspectTo = ackState.readAheadTo;
  }

  /** Forgets what a crash left, once the consumer has been reset. */
  startOver(): void {
    this.#suspectTo = 0;
    this.#unrecorded.clear();
    this.dropPrefetched(this.#ackState.next);
  }

  /** Notes that a worker has a message which the journal shows as new. `recordUnrecorded` leases it to that worker. */
  noteUnrecorded(seq: number): void {
    if (this.#unrecorded.size < MAX_READ_MESSAGES) this.#unrecorded.add(seq);
  }

  /** The messages before such a message wait as undelivered, since their workers may yet resume them or may be dead. */
  async recordUnrecorded(): Promise<void> {
    // They all lie within one read-ahead, which bounds the work.
    for (let left = MAX_READ_MESSAGES; left > 0 && this.#unrecorded.size > 0; ) {
      const now = this.#unsettled.now();
      const message = this.#prefetcher.first(now);
      if (!message && (await this.#prefetcher.load(MAX_READ_MESSAGES))) continue;
      if (!message || message.seq > Math.max(...this.#unrecorded) || this.#context.endReason) break;
      left--;
      if (this.#isForAnother(message)) this.#passOver(message);
      else if (!this.#deferrals.admit(message, now)) this.#prefetcher.shift();
      else if (this.#unrecorded.delete(message.seq)) this.#unsettled.lease(this.#pickFirst(message).entry, now);
      else this.#unsettled.takeBack(this.#pickFirst(message).entry, "waiting");
      this.#context.journalWriter.syncSoon();
    }
    this.#unrecorded.clear();
  }

  /** Returns the sequence below which no later removal concerns the messages read ahead. */
  forgetRemoved(removal: Removal): number {
    return this.#prefetcher.forgetRemoved(removal);
  }

  /** Returns a loop's next delivery, if that takes no I/O. */
  takeAtOnce(): Delivery | undefined {
    if (this.#readAheadTo === 0 || this.#context.endReason || this.#ackState.settings.paused) return undefined;
    const now = this.#unsettled.now();
    const message = this.#prefetcher.first(now);
    if (!message || message.seq > this.#readAheadTo || isDelayed(message, now)) return undefined;
    if (this.#isForAnother(message)) return undefined;
    this.#deferrals.overdue.readUpTo(message.timestamp);
    if (
      this.#unsettled.firstExpired(now) ||
      this.#context.journalWriter.isBehind(now) ||
      this.#unsettled.firstRetry(now) ||
      this.#isIsolating() ||
      this.#isHeldBack()
    )
      return undefined;
    if (this.#deferrals.hasReady || this.#deferrals.needsStep(now)) return undefined;
    this.#context.journalWriter.syncSoon();
    const pick = this.#pickFirst(message);
    if (this.#ackState.settings.ack !== "none") this.#unsettled.lease(pick.entry, now);
    return this.#deliver(pick);
  }

  /** Returns whatever can be delivered now: as a rule redeliveries, then deferred messages, then new ones. */
  async take(request: PullRequest): Promise<Delivery[]> {
    if (this.#unrecorded.size > 0) await this.recordUnrecorded();
    const batch = new Batch(request.max);
    let lastOwed: number | undefined;
    for (;;) {
      const { picks } = batch;
      const recorded = picks.length;
      const atOnce = await this.#fill(batch, request);
      if (atOnce) return [atOnce];
      lastOwed ??= this.#context.source.lastSeq;
      if (picks.length > recorded) await this.#record(picks, request);
      if (this.#ackState.settings.ack === "none") return picks.map((pick) => this.#deliver(pick));
      // A picked message may have been removed meanwhile. It kept others back, by its key or by its place in the
      // batch, so they are looked for now. Newer messages are not replaced, or a busy stream could prevent any answer.
      const lost = picks.filter(({ entry }) => !this.#unsettled.isOpen(entry));
      const firstLost = lost.reduce((seq, { entry }) => Math.min(seq, entry.seq), NONE);
      batch.remove(lost);
      if (firstLost > lastOwed || request.isCancelled()) return this.#handOver(batch.picks, request);
    }
  }

  /**
   * Drops the prefetched messages and the record of them. Reading starts again at `from`, if that is given. Returns
   * whether the journal needs a sync to record the change.
   */
  dropPrefetched(from?: number): boolean {
    this.#prefetcher.restart(from);
    this.#readAheadTo = 0;
    if (this.#ackState.readAheadTo === 0) return false;
    this.#ackState.setReadAhead(0);
    return true;
  }

  /** Gathers for as long as the request would wait for a full batch. */
  async #fill(batch: Batch, request: PullRequest): Promise<Delivery | undefined> {
    const { picks } = batch;
    try {
      let { notifications } = this.#context.condition;
      let atOnce = await this.#gather(batch, request);
      // A message on its way to the dead-letter stream still holds its key and its place under `maxAckPending`.
      if (!atOnce && picks.length === 0 && (await this.#acks.retirementsIdle()))
        atOnce = await this.#gather(batch, request);
      if (atOnce) return atOnce;
      while (picks.length > 0 && batch.room > 0 && (await request.linger?.(notifications))) {
        ({ notifications } = this.#context.condition);
        await this.#gather(batch, request);
      }
      if (request.linger && picks.length > 0) await this.#context.source.expire();
    } catch (error) {
      if (isFull(error)) this.#context.source.report(error);
      // The messages picked so far are delivered first. The next call will meet the same error and throw it.
      if (picks.length === 0) throw error;
    }
    return undefined;
  }

  /** Adds the messages that can go out to the batch, or returns a single delivery that needs no sync. */
  async #gather(batch: Batch, request: PullRequest): Promise<Delivery | undefined> {
    const { picks } = batch;
    if (this.#unsettled.firstExpired(this.#unsettled.now())) await this.#acks.expire();
    const deferralsBefore = this.#ackState.deferrals;
    // What a load brings is judged by the time before it. Otherwise a consumer just behind the expiry of a busy stream
    // could find its next message expired after every load, and never get one.
    let loadedAt: number | undefined;
    // With ack "all", the ack of a later message would settle one that was passed over.
    let isTurnOfNew = this.#hasRetried && this.#ackState.settings.ack !== "all";
    while (batch.room > 0 && !request.isCancelled() && !this.#ackState.settings.paused) {
      const now = this.#unsettled.now();
      const retry = this.#nextRetry(now, isTurnOfNew);
      const message = this.#prefetcher.first(Math.min(now, loadedAt ?? now));
      loadedAt = undefined;
      if (message) this.#deferrals.overdue.readUpTo(message.timestamp);
      if (this.#isIsolating() || (!retry && this.#isHeldBack())) {
        this.#context.condition.markBlocked();
        if (picks.length > 0 || !(await this.#unsettled.checkStream())) break;
      } else if (this.#deferrals.lacksKeys) {
        await this.#deferrals.step();
      } else if (retry) {
        if (this.#ackState.needsIsolation(retry)) this.#isolated = retry;
        this.#hasRetried = true;
        await this.#pickPending(retry, batch);
      } else if (this.#deferrals.needsStep(now)) {
        await this.#deferrals.step();
      } else if (this.#deferrals.hasReady) {
        this.#hasRetried = false;
        await this.#pickPending(this.#ackState.beginDelivery(this.#deferrals.takeReady()), batch);
      } else if (!message) {
        const deferred = this.#ackState.deferrals - deferralsBefore;
        if (picks.length > 0 && deferred >= DEFERRED_AT_ONCE && !request.linger) break;
        loadedAt = now;
        const wanted = request.looping || deferred > 0 ? Number.POSITIVE_INFINITY : batch.room;
        if (await this.#prefetcher.load(wanted)) continue;
        isTurnOfNew = false;
        this.#deferrals.overdue.readToEnd();
        // A removal or a reply during the read may have freed a message that was read earlier.
        if (this.#unsettled.firstRetry(now) || this.#deferrals.hasReady || this.#deferrals.needsStep(now)) continue;
        this.#deferrals.wakeWhenDue(this.#unsettled.now());
        break;
      } else if (this.#isForAnother(message)) {
        this.#passOver(message);
      } else if (this.#deferrals.admit(message, now)) {
        this.#hasRetried = false;
        const atOnce = request.looping ? this.takeAtOnce() : undefined;
        if (atOnce) return atOnce;
        batch.add(this.#pickFirst(message));
      } else {
        this.#prefetcher.shift();
        this.#context.journalWriter.syncSoon();
      }
    }
    return undefined;
  }

  /**
   * Returns the redelivery that is to go next, if any. Those that keep coming back take turns with new messages, which
   * would otherwise never get one. There cannot be more second deliveries than first ones, so those keep their place.
   */
  #nextRetry(now: number, isTurnOfNew: boolean): Pending | undefined {
    const retry = this.#unsettled.firstRetry(now);
    if (!retry || !this.#unsettled.hasRoomFor(retry)) return undefined;
    const keepsComing = retry.state === "waiting" && retry.count + retry.releases > 1;
    return isTurnOfNew && keepsComing && !this.#isHeldBack() ? undefined : retry;
  }

  /** In a workqueue no other consumer could take the message, and passing it over would remove it. */
  #isForAnother(message: Message): boolean {
    const { source, name } = this.#context;
    return isForAnother(message, source.streamName, name) && source.retention !== "workqueue";
  }

  #passOver({ seq, subject }: Message): void {
    this.#prefetcher.shift();
    this.#ackState.defer(seq);
    this.#ackState.settle(seq);
    this.#acks.settleSoon(seq, subject);
  }

  #pickFirst(message: Message): Picked {
    invariant(message === this.#prefetcher.shift(), "new messages are delivered in the order in which they were read");
    const entry = this.#ackState.beginDelivery(message.seq, message.subject);
    this.#ackState.set(entry, "leased", 1);
    if (this.#ackState.settings.ack === "none") this.#acks.settleSoon(message.seq, message.subject);
    return { message, entry, was: "waiting" };
  }

  /** Picks a message that was not read ahead: a redelivery, or a deferred message whose turn has come. */
  async #pickPending(entry: Pending, batch: Batch): Promise<void> {
    const was = entry.state;
    this.#unsettled.clearDeadline(entry);
    this.#ackState.set(entry, "leased", entry.count + 1);
    try {
      const message = await this.#context.source.get(entry.seq);
      if (!this.#unsettled.isOpen(entry)) return;
      const now = this.#unsettled.now();
      // A message that was due is early again if the clock has been set back.
      const isEarly = entry.count === 1 && (message?.deliverAt ?? 0) > now && !this.#ackState.madeDue.has(entry.seq);
      if (!message || isEarly) this.#unsettled.drop(entry.seq);
      if (!message || (isEarly && this.#deferrals.delayIfEarly(message, now))) return;
      entry.subject = message.subject;
      if (this.#ackState.settings.ack === "none") this.#acks.settleSoon(message.seq, message.subject);
      batch.add({ message, entry, was });
    } catch (error) {
      this.#unsettled.takeBack(entry, was);
      throw error;
    }
  }

  /** Makes the deliveries durable. If that fails, it takes the picks back, unless they need no acks. */
  async #record(picks: Picked[], request: PullRequest): Promise<void> {
    const needsAcks = this.#ackState.settings.ack !== "none";
    const { maxDeliver, next, settings } = this.#ackState;
    // With `ordered`, the ack of one message must be durable before the next of its key goes out.
    const mayRunAhead = request.looping && maxDeliver > 1 && next > this.#suspectTo && !settings.ordered;
    const readAheadTo = mayRunAhead ? this.#prefetcher.lastSeq : 0;
    if (needsAcks && readAheadTo > 0) this.#ackState.setReadAhead(readAheadTo);
    try {
      // Earlier acks become durable too, so that a crash in this delivery is not counted against them.
      await Promise.all([this.#context.journalWriter.sync(), this.#acks.removalsIdle()]);
    } catch (error) {
      if (!needsAcks) return;
      for (const { entry, was } of picks) this.#unsettled.takeBack(entry, was);
      throw error;
    }
    const stillApplies = settings === this.#ackState.settings && this.#ackState.next >= next;
    if (readAheadTo > 0 && stillApplies && (!needsAcks || this.#ackState.readAheadTo >= readAheadTo))
      this.#readAheadTo = readAheadTo;
  }

  #handOver(picks: Picked[], request: PullRequest): Delivery[] {
    if (request.isCancelled() || this.#ackState.settings.paused) {
      for (const { entry, was } of picks) this.#unsettled.takeBack(entry, was);
      return [];
    }
    const now = this.#unsettled.now();
    for (const { entry } of picks) this.#unsettled.lease(entry, now);
    return picks.map((pick) => this.#deliver(pick));
  }

  #deliver({ message, entry }: Picked): Delivery {
    this.#context.stats.delivered++;
    if (entry.count > 1) this.#context.stats.redelivered++;
    return new DeliveredMessage(message, [entry.seq, entry.count, this.#ackState.id, entry.releases], this.#acks);
  }

  #isIsolating(): boolean {
    const entry = this.#isolated;
    if (entry && !(entry.state === "leased" && this.#unsettled.isOpen(entry))) this.#isolated = undefined;
    return this.#isolated !== undefined;
  }

  /** Whether only redeliveries may go out, until a pending message is settled. */
  #isHeldBack(): boolean {
    return !this.#unsettled.hasRoomFor() || this.#deferrals.hasUnknownHead;
  }
}
