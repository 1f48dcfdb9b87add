// The deadlines of a consumer's pending messages, and the heap that keeps them in order.

import type { CancelTimer, Clock } from "../../disk/clock.js";
import { invariant } from "../../util/invariant.js";
import type { Pending } from "../state/ack-state.js";

const NEVER = Number.POSITIVE_INFINITY;

/** Tracks when leases end and when redeliveries fall due, on one timer that does not hold the process open. */
export class Deadlines {
  readonly #clock: Clock;
  readonly #onDue: () => void;
  readonly #leases = new DeadlineHeap();
  readonly #retries = new DeadlineHeap();
  #lastNow = Number.NEGATIVE_INFINITY;
  #timerAt = NEVER;
  #cancelTimer: CancelTimer | undefined;

  constructor(clock: Clock, onDue: () => void) {
    this.#clock = clock;
    this.#onDue = onDue;
  }

  /** Returns the time. If the clock was set back, every deadline moves back too, or each would be late by that much. */
  now(): number {
    const now = this.#clock.now();
    if (now < this.#lastNow) {
      const jump = now - this.#lastNow;
      this.#leases.shift(jump);
      this.#retries.shift(jump);
      this.#timerAt += jump;
    }
    this.#lastNow = now;
    return now;
  }

  lease(entry: Pending, until: number): void {
    this.#place(this.#leases, entry, until);
  }

  retry(entry: Pending, at: number): void {
    this.#place(this.#retries, entry, at);
  }

  delete(entry: Pending): void {
    this.#leases.delete(entry);
    if (!this.#retries.has(entry)) return;
    this.#retries.delete(entry);
    this.#setTimer();
  }

  isLeased(entry: Pending): boolean {
    return this.#leases.has(entry);
  }

  firstExpired(now: number): Pending | undefined {
    return dueIn(this.#leases, now);
  }

  firstRetry(now: number): Pending | undefined {
    return dueIn(this.#retries, now);
  }

  stop(): void {
    this.#cancelTimer?.();
    this.#timerAt = Number.NEGATIVE_INFINITY;
  }

  #place(heap: DeadlineHeap, entry: Pending, dueAt: number): void {
    this.delete(entry);
    entry.dueAt = dueAt;
    heap.add(entry);
    this.#setTimer();
  }

  #setTimer(): void {
    // A retry that is already due needs no timer, because it is waiting for a worker.
    const retryAt = this.#retries.first?.dueAt ?? NEVER;
    const at = Math.min(this.#leases.first?.dueAt ?? NEVER, retryAt > this.#lastNow ? retryAt : NEVER);
    if (at >= this.#timerAt) return;
    this.#cancelTimer?.();
    this.#timerAt = at;
    this.#cancelTimer = this.#clock.after(at - this.#lastNow, () => {
      this.#timerAt = NEVER;
      this.#onDue();
      this.#setTimer();
    });
  }
}

function dueIn(heap: DeadlineHeap, now: number): Pending | undefined {
  const { first } = heap;
  return first && first.dueAt <= now ? first : undefined;
}

/** A min-heap ordered by `dueAt` and then by sequence. Each entry holds its own index, so an ack needs no search. */
class DeadlineHeap {
  readonly #heap: Pending[] = [];

  get first(): Pending | undefined {
    return this.#heap[0];
  }

  has(entry: Pending): boolean {
    return entry.place >= 0 && this.#heap[entry.place] === entry;
  }

  add(entry: Pending): void {
    invariant(entry.place < 0, "a pending message has one deadline at a time");
    this.#heap.push(entry);
    this.#sift(entry, this.#heap.length - 1);
  }

  delete(entry: Pending): void {
    if (!this.has(entry)) return;
    const last = this.#heap.pop();
    if (last && last !== entry) this.#sift(last, entry.place);
    entry.place = -1;
  }

  /** Moves every entry by the same time, which keeps their order. */
  shift(byMs: number): void {
    for (const entry of this.#heap) entry.dueAt += byMs;
  }

  #sift(entry: Pending, from: number): void {
    const heap = this.#heap;
    let place = from;
    const swapWith = (other: number): void => {
      heap[place] = heap[other];
      heap[place].place = place;
      place = other;
    };
    while (place > 0 && precedes(entry, heap[(place - 1) >> 1])) swapWith((place - 1) >> 1);
    for (let child = 2 * place + 1; child < heap.length; child = 2 * place + 1) {
      if (child + 1 < heap.length && precedes(heap[child + 1], heap[child])) child++;
      if (!precedes(heap[child], entry)) break;
      swapWith(child);
    }
    heap[place] = entry;
    entry.place = place;
  }
}

function precedes(a: Pending, b: Pending): boolean {
  return a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.seq < b.seq);
}
