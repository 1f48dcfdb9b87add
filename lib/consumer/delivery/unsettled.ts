// The messages that a consumer has passed and not settled. A pending one is under a lease, waits for its next delivery,
// or has no deadline because it is on its way to a worker or is being settled. The others are deferred or exhausted.

import type { Removal } from "../../stream/read/subscriptions.js";
import { Alarm } from "../../util/alarm.js";
import { Coalescer } from "../../util/coalescer.js";
import { MinHeap, type MinHeapOptions, notePlace } from "../../util/min-heap.js";
import type { ConsumerContext } from "../context.js";
import { forgetGone } from "../position.js";
import type { AckState, Lease, Pending } from "../state/ack-state.js";
import { Deferrals } from "./deferrals.js";

const BY_SEQ: MinHeapOptions<Pending> = { precedes: (a, b) => a.seq < b.seq, onMove: notePlace };

/** Keeps the unsettled messages' deadlines, on one timer, and forgets those that the stream removes. */
export class Unsettled {
  readonly deferrals: Deferrals;
  readonly #context: ConsumerContext;
  readonly #ackState: AckState;
  readonly #alarm: Alarm;
  readonly #leases = new MinHeap(BY_SEQ);
  readonly #retries = new MinHeap(BY_SEQ);
  /** These of the retries were given a backoff or a delay. */
  readonly #backedOff = new Set<Pending>();
  readonly #checks = new Coalescer(() => this.#forgetGone());
  #lastNow = Number.NEGATIVE_INFINITY;
  /** The consumer has heard that every message below this sequence is removed. */
  #floor = 0;
  /** Messages may have gone unheard of: before the consumer was started, or in a repair. */
  #mayHoldRemoved = true;

  /** `onDue` is called when a deadline may have passed, and must end the leases whose time is up. */
  constructor(context: ConsumerContext, onDue: () => Promise<void>) {
    const { source, ackState, condition } = context;
    this.#context = context;
    this.#ackState = ackState;
    this.deferrals = new Deferrals(source, ackState, condition.notifyAll);
    this.#alarm = new Alarm(source.clock, () => {
      const setAlarm = (): void => this.#setAlarm();
      onDue().then(setAlarm, setAlarm);
      condition.notifyAll();
    });
  }

  /** Returns the time. If the clock was set back, every deadline moves back too, or each would be late by that much. */
  now(): number {
    const now = this.#context.source.clock.now();
    const jump = now - this.#lastNow;
    this.#lastNow = now;
    if (jump < 0) {
      for (const heap of [this.#leases, this.#retries]) heap.rebuild((entry) => (entry.dueAt += jump));
      // The alarm's time is one of the old clock. Ringing sets it afresh.
      if (this.#alarm.isSet) this.#alarm.ringBy(now, now);
    }
    return now;
  }

  /** Returns a delivery's pending entry, unless the message is being settled or has since gone to another worker. */
  entryOf([seq, deliveryCount, consumerId, releases]: Lease): Pending | undefined {
    const entry = consumerId === this.#ackState.id ? this.#ackState.pending.get(seq) : undefined;
    return entry?.count === deliveryCount && entry.releases === releases && !entry.settling ? entry : undefined;
  }

  /** Returns false once the message is settled or being settled, as by a late reply to an earlier delivery. */
  isOpen(entry: Pending): boolean {
    return this.#ackState.pending.get(entry.seq) === entry && !entry.settling;
  }

  isLeased(entry: Pending): boolean {
    return this.#leases.at(entry.place) === entry;
  }

  firstExpired(now: number): Pending | undefined {
    return this.#leases.firstKey <= now ? this.#leases.at(0) : undefined;
  }

  firstRetry(now: number): Pending | undefined {
    return this.#retries.firstKey <= now ? this.#retries.at(0) : undefined;
  }

  /** Whether `maxAckPending` lets this retry go out, or else a first delivery. A message in backoff takes no place. */
  hasRoomFor(retry?: Pending): boolean {
    const { pending, settings } = this.#ackState;
    if (!retry) return pending.size - this.#backedOff.size < settings.maxAckPending;
    return !this.#backedOff.has(retry) || pending.size - this.#retries.size < settings.maxAckPending;
  }

  lease(entry: Pending, now: number, forMs: number = this.#ackState.settings.ackWaitMs): void {
    this.#place(this.#leases, entry, now + forMs);
  }

  /** Queues a message for another delivery. One that must go out alone goes first. */
  retry(entry: Pending, state: Pending["state"], dueAt: number): void {
    this.#ackState.set(entry, state);
    this.#queue(entry, dueAt);
    this.#context.condition.notifyAll();
  }

  /** Takes back a delivery, so that it does not count. */
  takeBack(entry: Pending, state: Pending["state"], dueAt: number = entry.dueAt): void {
    if (!this.isOpen(entry)) return;
    entry.count--;
    this.retry(entry, state, dueAt);
    this.#context.journalWriter.syncSoon();
  }

  clearDeadline(entry: Pending): void {
    if (this.isLeased(entry)) this.#leases.removeAt(entry.place);
    if (this.#retries.at(entry.place) !== entry) return;
    this.#retries.removeAt(entry.place);
    this.#backedOff.delete(entry);
    this.#setAlarm();
  }

  /** Settles a message in memory. The caller sees to the journal. */
  forget(seq: number): void {
    const entry = this.#ackState.pending.get(seq);
    const wasDeferred = !entry && this.#ackState.deferred.has(seq);
    if (entry) this.clearDeadline(entry);
    this.#ackState.settle(seq);
    if (wasDeferred) this.deferrals.forget(seq);
    if (entry) this.deferrals.endTurn(seq);
    this.#context.condition.notifyIfBlocked();
  }

  /** Settles a message in memory, and has the journal record that soon. */
  drop(seq: number): void {
    this.forget(seq);
    this.#context.journalWriter.syncSoon();
  }

  forgetRemoved({ floor, seqs }: Removal): void {
    const { pending, exhausted, holdsAny } = this.#ackState;
    if (!holdsAny) return;
    const forget = (first: number, last: number): void => {
      this.deferrals.forgetRemoved(first, last);
      exhausted.eachWithin(first, last, (seq) => exhausted.delete(seq));
      if (last - first < pending.size) for (let seq = first; seq <= last; seq++) this.#forgetPending(seq);
      else for (const seq of pending.keys()) if (seq >= first && seq <= last) this.#forgetPending(seq);
    };
    if (floor > this.#floor) forget(this.#floor, floor - 1);
    this.#floor = floor;
    seqs.eachRun(forget);
  }

  /** Has the messages looked up again, after a repair that may have given some up. */
  recheck(): void {
    this.#mayHoldRemoved = true;
    this.deferrals.reload();
    this.#context.condition.notifyAll();
  }

  /** Forgets the messages that went from the stream unheard of. Returns false if there was no need to look. */
  async checkStream(): Promise<boolean> {
    if (!this.#mayHoldRemoved) return false;
    await this.#checks.next();
    return true;
  }

  /** Queues what was pending before a restart. A message is still leased only if its worker has resumed the lease. */
  start(): void {
    const now = this.now();
    for (const entry of this.#ackState.pending.values()) {
      if (entry.state === "leased") this.lease(entry, now);
      else this.#queue(entry, Math.min(entry.dueAt, now + entry.waitMs));
    }
  }

  stop(): void {
    this.#alarm.stop();
  }

  #queue(entry: Pending, dueAt: number): void {
    this.#place(this.#retries, entry, this.#ackState.needsIsolation(entry) ? -1 : dueAt);
    if (entry.waitMs > 0 && entry.state === "waiting") this.#backedOff.add(entry);
  }

  #place(heap: MinHeap<Pending>, entry: Pending, dueAt: number): void {
    this.clearDeadline(entry);
    entry.dueAt = dueAt;
    heap.push(dueAt, entry);
    this.#setAlarm();
  }

  #setAlarm(): void {
    // A retry that is already due needs no timer, because it is waiting for a worker.
    const retryAt = this.#retries.firstKey > this.#lastNow ? this.#retries.firstKey : Number.POSITIVE_INFINITY;
    this.#alarm.ringBy(Math.min(this.#leases.firstKey, retryAt), this.#lastNow);
  }

  #forgetPending(seq: number): void {
    const entry = this.#ackState.pending.get(seq);
    if (!entry) return;
    if (this.#ackState.settings.ordered && this.isLeased(entry)) entry.removed = true;
    else this.drop(seq);
  }

  async #forgetGone(): Promise<void> {
    if (!this.#mayHoldRemoved) return;
    await forgetGone(this.#context.source, this.#ackState, (seq) => this.#forgetPending(seq));
    this.#mayHoldRemoved = false;
  }
}
