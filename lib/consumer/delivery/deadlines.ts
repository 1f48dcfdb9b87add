// The deadlines of a consumer's pending messages.

import type { Clock } from "../../disk/clock.js";
import { Alarm } from "../../util/alarm.js";
import { MinHeap, type MinHeapOptions, notePlace } from "../../util/min-heap.js";
import type { Pending } from "../state/ack-state.js";

const NEVER = Number.POSITIVE_INFINITY;
/** Each entry holds its own place in its heap, so an ack needs no search. */
const BY_SEQ: MinHeapOptions<Pending> = {
  precedes: (a, b) => a.seq < b.seq,
  onMove: notePlace,
};

/** Tracks when leases end and when redeliveries fall due, on one timer that does not hold the process open. */
export class Deadlines {
  readonly #clock: Clock;
  readonly #alarm: Alarm;
  readonly #leases = new MinHeap(BY_SEQ);
  readonly #retries = new MinHeap(BY_SEQ);
  #lastNow = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock, onDue: () => void) {
    this.#clock = clock;
    this.#alarm = new Alarm(clock, () => {
      onDue();
      this.#setAlarm();
    });
  }

  /** Returns the time. If the clock was set back, every deadline moves back too, or each would be late by that much. */
  now(): number {
    const now = this.#clock.now();
    const jump = now - this.#lastNow;
    this.#lastNow = now;
    if (jump < 0) {
      for (const heap of [this.#leases, this.#retries]) heap.rebuild((entry) => (entry.dueAt += jump));
      // The alarm's time is one of the old clock. Ringing sets it afresh.
      if (this.#alarm.isSet) this.#alarm.ringBy(now, now);
    }
    return now;
  }

  lease(entry: Pending, until: number): void {
    this.#place(this.#leases, entry, until);
  }

  retry(entry: Pending, at: number): void {
    this.#place(this.#retries, entry, at);
  }

  delete(entry: Pending): void {
    if (this.isLeased(entry)) this.#leases.removeAt(entry.place);
    if (this.#retries.at(entry.place) !== entry) return;
    this.#retries.removeAt(entry.place);
    this.#setAlarm();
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

  stop(): void {
    this.#alarm.stop();
  }

  #place(heap: MinHeap<Pending>, entry: Pending, dueAt: number): void {
    this.delete(entry);
    entry.dueAt = dueAt;
    heap.push(dueAt, entry);
    this.#setAlarm();
  }

  #setAlarm(): void {
    // A retry that is already due needs no timer, because it is waiting for a worker.
    const retryAt = this.#retries.firstKey > this.#lastNow ? this.#retries.firstKey : NEVER;
    this.#alarm.ringBy(Math.min(this.#leases.firstKey, retryAt), this.#lastNow);
  }
}
