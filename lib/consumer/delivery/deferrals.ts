// Decides when each deferred message may be delivered. A consumer defers a message, and reads on past it, if the
// message is not due yet or, with `ordered`, if an earlier message of its key is unsettled.
//
//   delayed --its time comes--> overdue --its key is free--> ready --> delivered
//                                  |                           ^
//                                  +---> in its key's queue ---+
//
// The journal records only which messages are deferred. Their due times and keys are read from the stream again after a
// restart, so a million of them cost the journal little, and it holds nothing of any message.

import { SubjectFilter } from "../../message/subjects.js";
import { Alarm } from "../../util/alarm.js";
import { Coalescer } from "../../util/coalescer.js";
import { MinHeap } from "../../util/min-heap.js";
import { SeqBitmap } from "../../util/seq-bitmap.js";
import type { ConsumerSource } from "../source.js";
import type { AckState } from "../state/ack-state.js";
import { type Keyed, type KeyQueue, KeyQueues, MAX_LISTED } from "./key-queues.js";
import { OF_SEQS, Overdue } from "./overdue.js";

const NEVER = Number.POSITIVE_INFINITY;
/** When more messages than this fall due together, the event loop gets a turn in between. */
const DUE_AT_ONCE = 8192;
/** Each ready message of an ordered consumer has a queue, so due messages wait while this many are ready. */
const MAX_READY_KEYS = 64;

interface Timed {
  timestamp: number;
  deliverAt?: number;
}

/** Whether a message goes by its due time. One that was due when it was appended is like any other. */
export function isDelayed({ timestamp, deliverAt }: Timed, now: number): boolean {
  return deliverAt !== undefined && deliverAt > Math.min(timestamp, now);
}

export class Deferrals {
  overdue: Overdue;
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  /** Is called when there may be something new to deliver. */
  readonly #wake: () => void;
  readonly #alarm: Alarm;
  readonly #steps = new Coalescer(() => this.#step());
  readonly #delayed = new SeqBitmap();
  /** Holds the delayed messages, and for a while those that have been removed. */
  readonly #dueTimes = new MinHeap(OF_SEQS);
  /** With `ordered`, these messages wait for no time, and their keys have yet to be looked up. */
  readonly #due = new SeqBitmap();
  /** These delayed messages have fallen due, wherever they wait now. */
  readonly #fallen = new SeqBitmap();
  readonly #ready = new SeqBitmap();
  /** With `ordered`, these overdue messages found their keys free. They go first, in this order. */
  #readyOverdue: number[] = [];
  /** A new object stands here after each `reload`, by which a step that was under way knows to stop. */
  #queues = this.#newQueues();
  #isLoaded = false;

  constructor(source: ConsumerSource, ackState: AckState, wake: () => void) {
    this.#source = source;
    this.#ackState = ackState;
    this.#wake = wake;
    this.#alarm = new Alarm(source.clock, wake);
    this.overdue = new Overdue(source, ackState);
  }

  /** The number of deferred messages that are not due, as of the last `catchUp`. */
  get delayedCount(): number {
    return this.#delayed.size;
  }

  /** The first deferred message that is due, as of the last `catchUp`, or Infinity. */
  get firstDue(): number {
    return this.#ackState.deferred.firstFrom(0, this.#delayed);
  }

  get hasReady(): boolean {
    return this.#ready.size > 0 || this.#readyOverdue.length > 0 || this.overdue.hasNext;
  }

  /** While this is true, `step` must come before a redelivery, as a message's key cannot be read once it is removed. */
  get lacksKeys(): boolean {
    return !this.#isLoaded && Boolean(this.#ackState.settings.ordered);
  }

  /** A worker has a message that was removed before its key was read. Any other message might have the same key. */
  get hasUnknownHead(): boolean {
    return this.#queues.unknownHeads.size > 0;
  }

  /** While this is true, `step` must be called before any message is admitted or taken. */
  needsStep(now: number): boolean {
    if (!this.#isLoaded || this.#dueTimes.firstKey <= now || this.#queues.toRefill.size > 0) return true;
    if (this.overdue.needsSearch || this.#overdueLacksKeys) return true;
    return this.#due.size > 0 && this.#ready.size < MAX_READY_KEYS && this.#due.first < this.#ready.first;
  }

  step(): Promise<void> {
    return this.#steps.next();
  }

  /** Finds out which messages are due by this time. */
  async catchUp(now: number): Promise<void> {
    // The clock may be set back meanwhile, and a step goes by the clock.
    while (!this.#isLoaded || this.#dueTimes.firstKey <= Math.min(now, this.#source.clock.now())) await this.step();
  }

  /** Returns true if a new message is to be delivered at once. Otherwise the message is deferred. */
  admit(message: Keyed & Timed, now: number): boolean {
    if (this.#isDelayed(message.seq, message, now)) this.#delay(message.seq, message.deliverAt ?? 0, now);
    else if (!this.#ackState.settings.ordered || this.#takeTurn(message)) return true;
    this.#ackState.defer(message.seq);
    return false;
  }

  /** Defers a message if it is not due, and returns whether it did. */
  delayIfEarly({ seq, deliverAt }: { seq: number; deliverAt?: number }, now: number): boolean {
    if (deliverAt === undefined || deliverAt <= now) return false;
    this.#ackState.defer(seq);
    this.#delay(seq, deliverAt);
    return true;
  }

  /** Defers a new message that is known not to be due. It refuses, with false, while the others are being read again. */
  delayNew(seq: number, dueAt: number): boolean {
    if (!this.#isLoaded || this.#ackState.madeDue.has(seq)) return false;
    this.#ackState.defer(seq);
    this.#delay(seq, dueAt);
    return true;
  }

  /** Returns the first ready message, which the caller must make pending. */
  takeReady(): number {
    const seq = this.#readyOverdue.shift() ?? (this.overdue.hasNext ? this.overdue.take() : this.#ready.first);
    this.#ready.delete(seq);
    this.#fallen.delete(seq);
    return seq;
  }

  /** Gives an exhausted message its deliveries back. It then waits only for its key, and for `maxAckPending`. */
  revive(seq: number): void {
    if (!this.#ackState.exhausted.delete(seq)) return;
    this.#ackState.defer(seq);
    if (this.#isLoaded) this.#markDue(seq);
    else this.reload();
    this.#wake();
  }

  /** Ends the delay of a message, whether or not the consumer has reached it. The caller sees to the journal. */
  makeDue(seq: number): void {
    this.#ackState.madeDue.add(seq);
    if (!this.#isLoaded) this.reload();
    else if (this.#delayed.delete(seq)) this.#markDue(seq);
    this.#wake();
  }

  /** Lets the next message of a key go, now that this one is settled, exhausted or removed. */
  endTurn(seq: number): void {
    const next = this.#queues.endTurn(seq);
    if (next !== undefined) this.#ready.add(next);
    if (next !== undefined || this.#queues.toRefill.size > 0) this.#wake();
  }

  /** Cancels a deferred message. The journal need not hear of one that the stream no longer has, as that is settled. */
  forget(seq: number): void {
    this.#ackState.deferred.delete(seq);
    if (this.#delayed.delete(seq) || this.#due.delete(seq)) return;
    if (this.#fallen.delete(seq)) this.overdue.dropCancelled();
    const place = this.#readyOverdue.indexOf(seq);
    if (place >= 0) this.#readyOverdue.splice(place, 1);
    if (place >= 0 || this.#ready.delete(seq)) this.endTurn(seq);
  }

  /** Cancels the deferred messages in a range that the stream has removed. */
  forgetRemoved(first: number, last: number): void {
    this.#ackState.deferred.eachWithin(first, last, (seq) => this.forget(seq));
    if (this.#dueTimes.size > 2 * this.#delayed.size)
      this.#dueTimes.rebuild((seq, dueAt) => (this.#delayed.has(seq) ? dueAt : undefined));
  }

  /** Cancels the deferred messages that the consumer's filter has ceased to match. */
  async forgetUnmatched(): Promise<void> {
    const ackState = this.#ackState;
    await this.#source.visitEach(ackState.deferred, {
      live: ({ seq, subject }) => {
        if (ackState.matches(subject)) return;
        ackState.settle(seq);
        this.forget(seq);
      },
    });
  }

  /** Drops all that was read from the stream. The next step reads it again. */
  reload(): void {
    this.#isLoaded = false;
    this.overdue = new Overdue(this.#source, this.#ackState);
    this.#readyOverdue = [];
    this.#queues = this.#newQueues();
    for (const each of [this.#delayed, this.#dueTimes, this.#due, this.#fallen, this.#ready]) each.clear();
  }

  /** Wakes the workers when the next message falls due. Only one that finds nothing asks, so an idle consumer has no timer. */
  wakeWhenDue(now: number): void {
    const { clock } = this.#source;
    // A due time is a time of day, and a timer takes no notice when the clock jumps ahead.
    const at = Math.min(this.#dueTimes.firstKey, now + (clock.recheckMs ?? NEVER));
    if (this.#delayed.size > 0) this.#alarm.ringBy(at, now);
  }

  /** Cancels the timer for good, and resolves when no step is under way. */
  async stop(): Promise<void> {
    this.#alarm.stop();
    await this.#steps.idle();
  }

  #isDelayed(seq: number, message: Timed, now: number): boolean {
    return isDelayed(message, now) && !this.#ackState.madeDue.has(seq);
  }

  get #overdueLacksKeys(): boolean {
    return this.overdue.hasNext && this.#readyOverdue.length === 0 && Boolean(this.#ackState.settings.ordered);
  }

  async #step(): Promise<void> {
    const { clock } = this.#source;
    const [queue] = this.#queues.toRefill;
    if (!this.#isLoaded) await this.#load();
    else if (this.#dueTimes.firstKey <= clock.now()) await this.#takeDue();
    else if (queue) await this.#refill(queue);
    else if (this.overdue.needsSearch) await this.overdue.search();
    else if (this.#due.size > 0) await this.#lookUpKeys();
    else if (this.#overdueLacksKeys) await this.#lookUpOverdue();
  }

  async #load(): Promise<void> {
    this.reload();
    const queues = this.#queues;
    const { pending, deferred, settings } = this.#ackState;
    if (settings.ordered && pending.size > 0) {
      await this.#source.visitEach(SeqBitmap.of(pending.keys()), {
        live: (entry) => {
          if (pending.has(entry.seq)) queues.addHead(entry);
        },
        gone: (seq) => {
          if (pending.get(seq)?.state === "leased") queues.unknownHeads.add(seq);
        },
      });
    }
    const now = this.#source.clock.now();
    if (deferred.size > 0) {
      await this.#source.visitEach(deferred, {
        live: ({ seq, time: timestamp, deliverAt = 0 }) =>
          this.#isDelayed(seq, { timestamp, deliverAt }, now) ? this.#delay(seq, deliverAt, now) : this.#markDue(seq),
        gone: (seq) => this.forget(seq),
        // Its delivery will fail with `CORRUPT`, so the message is not skipped in silence.
        unreadable: (seq) => this.#ready.add(seq),
        isDone: () => queues !== this.#queues,
      });
    }
    this.#isLoaded = queues === this.#queues;
  }

  async #takeDue(): Promise<void> {
    const { clock } = this.#source;
    const now = clock.now();
    for (let left = DUE_AT_ONCE; this.#dueTimes.firstKey <= now; left--) {
      if (left === 0) return clock.nextTurn();
      const dueAt = this.#dueTimes.firstKey;
      const seq = this.#dueTimes.removeAt(0);
      if (this.#delayed.delete(seq)) this.#delay(seq, dueAt, now);
    }
  }

  async #lookUpKeys(): Promise<void> {
    const queues = this.#queues;
    await this.#source.visitEach(this.#due, {
      live: (entry) => {
        this.#due.delete(entry.seq);
        if (this.#takeTurn(entry)) this.#ready.add(entry.seq);
      },
      gone: (seq) => this.forget(seq),
      unreadable: (seq) => this.#due.delete(seq) && this.#ready.add(seq),
      // An overdue message cannot take its turn until every earlier one is in its key's queue.
      isDone: () => queues !== this.#queues || (this.#ready.size >= MAX_READY_KEYS && !this.#overdueLacksKeys),
    });
  }

  async #lookUpOverdue(): Promise<void> {
    const { overdue } = this;
    const found = new Map<number, Keyed | undefined>();
    await this.#source.visitEach(SeqBitmap.of(overdue.peek(MAX_READY_KEYS)), {
      live: ({ seq, subject, key }) => found.set(seq, { seq, subject, key }),
      gone: (seq) => this.forget(seq),
      unreadable: (seq) => found.set(seq, undefined),
    });
    if (overdue !== this.overdue) return;
    for (let next = overdue.next; next && found.has(next.seq); next = overdue.next) {
      const message = found.get(overdue.take());
      if (!message || this.#takeTurn(message, next.dueAt)) this.#readyOverdue.push(next.seq);
    }
  }

  /** Lists the next messages that wait in a queue. No new message is admitted meanwhile, so none is missed. */
  async #refill(queue: KeyQueue): Promise<void> {
    const queues = this.#queues;
    const { deferred, next } = this.#ackState;
    const found: number[] = [];
    const range = { from: queue.unlistedFrom, to: next - 1, filter: new SubjectFilter(queue.subject) };
    await this.#source.visit({ ...range, key: queue.key, refuseDamage: true }, (entry) => {
      const { seq } = entry;
      const isWaiting = deferred.has(seq) && !this.#delayed.has(seq) && !this.#due.has(seq) && !this.#fallen.has(seq);
      if (isWaiting && queues.queueOf(entry) === queue) found.push(seq);
      return found.length <= MAX_LISTED;
    });
    if (queues !== this.#queues) return;
    queue.unlistedFrom = NEVER;
    for (const seq of found) queues.enqueue(queue, seq);
    const head = queues.advance(queue);
    if (head !== undefined) this.#ready.add(head);
  }

  /** Returns true if a message gets the turn of its key. Otherwise the message joins the key's queue. */
  #takeTurn(message: Keyed, dueAt?: number): boolean {
    const queue = this.#queues.queueOf(message);
    if (!queue) {
      this.#queues.addHead(message);
      return true;
    }
    if (dueAt === undefined) this.#queues.enqueue(queue, message.seq);
    else this.#queues.enqueueOverdue(queue, message.seq, dueAt);
    const [head] = queue.heads;
    // A delayed message that has fallen due goes before a later one that has the turn but is not yet delivered.
    if (message.seq < head && !this.#fallen.has(head) && this.#ready.delete(head)) {
      this.#queues.enqueue(queue, head);
      this.endTurn(head);
    }
    return false;
  }

  #delay(seq: number, dueAt: number, now: number = Number.NEGATIVE_INFINITY): void {
    if (dueAt <= now) {
      if (this.#fallen.add(seq)) this.overdue.add(seq, dueAt, now);
    } else if (this.#delayed.add(seq)) this.#dueTimes.push(dueAt, seq);
  }

  #markDue(seq: number): void {
    (this.#ackState.settings.ordered ? this.#due : this.#ready).add(seq);
  }

  #newQueues(): KeyQueues {
    return new KeyQueues((seq) => this.#ackState.deferred.has(seq));
  }
}
