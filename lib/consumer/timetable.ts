import type { CancelTimer, Clock } from "../disk/clock.js";
import { DueQueue } from "./due-queue.js";
import type { Pending } from "./state/ack-state.js";

const NEVER = Number.POSITIVE_INFINITY;

/** When leases end and when redeliveries fall due, on one timer that does not hold the process open. */
export class Timetable {
  readonly #clock: Clock;
  readonly #onDue: () => void;
  readonly #leases = new DueQueue();
  readonly #retries = new DueQueue();
  #lastNow = Number.NEGATIVE_INFINITY;
  #timerAt = NEVER;
  #cancelTimer: CancelTimer | undefined;

  constructor(clock: Clock, onDue: () => void) {
    this.#clock = clock;
    this.#onDue = onDue;
  }

  /** The time. A clock that is set back takes every deadline with it, or they would all be late by as much. */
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

  #place(queue: DueQueue, entry: Pending, dueAt: number): void {
    this.delete(entry);
    entry.dueAt = dueAt;
    queue.add(entry);
    this.#setTimer();
  }

  #setTimer(): void {
    // A retry that is due already waits for a worker, not for the time.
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

function dueIn(queue: DueQueue, now: number): Pending | undefined {
  const { first } = queue;
  return first && first.dueAt <= now ? first : undefined;
}
