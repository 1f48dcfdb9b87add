// The condition variable on which fetches and loops wait until there may be something to deliver.

import type { Clock } from "../../disk/clock.js";

/** Wakes a consumer's waiting fetches and loops, which then look for messages again. */
export class Condition {
  /**
   * Counts the calls of `notifyAll`. A waiter reads the count before it looks for messages, and waits only if the count
   * is the same afterwards. Otherwise it would miss a notification made in between.
   */
  notifications = 0;
  readonly #clock: Clock;
  readonly #signals = new Set<AbortSignal>();
  #blocked = false;
  #sleep: { woken: Promise<void>; wake(): void } | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  readonly notifyAll = (): void => {
    this.notifications++;
    this.#sleep?.wake();
  };

  /** Notes that a worker can get nothing more until a pending message is settled. */
  markBlocked(): void {
    this.#blocked = true;
  }

  /** Wakes the waiters only if a pending message was holding one back, so that most acks wake nobody. */
  notifyIfBlocked(): void {
    if (!this.#blocked) return;
    this.#blocked = false;
    this.notifyAll();
  }

  /**
   * Resolves at the next notification or abort, and holds the process open until then. Waiters with the same signal
   * share one listener, because Node warns when a signal has more than ten.
   */
  wait(signal: AbortSignal | undefined): Promise<void> {
    if (signal) {
      this.#signals.add(signal);
      signal.addEventListener("abort", this.notifyAll);
    }
    this.#sleep ??= this.#startSleep();
    return this.#sleep.woken;
  }

  #startSleep(): { woken: Promise<void>; wake(): void } {
    const releaseProcess = this.#clock.after(Number.POSITIVE_INFINITY, () => {}, true);
    let resolve: () => void;
    const woken = new Promise<void>((wakeUp) => {
      resolve = wakeUp;
    });
    const wake = (): void => {
      this.#sleep = undefined;
      for (const signal of this.#signals) signal.removeEventListener("abort", this.notifyAll);
      this.#signals.clear();
      releaseProcess();
      resolve();
    };
    return { woken, wake };
  }
}
