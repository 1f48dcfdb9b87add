// The condition variable on which fetches and loops wait until there may be something to deliver.

import { randomInt } from "node:crypto";
import type { Clock } from "../../disk/clock.js";
import { onAbort } from "../../util/abort-listeners.js";

/** Wakes a consumer's waiting fetches and loops, which then look for messages again. */
export class Condition {
  /**
   * Counts the calls of `notifyAll`. A waiter reads the count before it looks for messages, and waits only if the count
   * is the same afterwards. Otherwise it would miss a notification made in between. It starts anywhere, so that a
   * client cannot take a new holder's count for the last one's.
   */
  notifications = randomInt(2 ** 29);
  readonly #clock: Clock;
  #blocked = false;
  /** While anything waits, `endings` has what wakes the waiters and lets go of their signals and of the process. */
  #sleep: { woken: Promise<void>; endings: (() => void)[] } | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  readonly notifyAll = (): void => {
    this.notifications++;
    if (!this.#sleep) return;
    const { endings } = this.#sleep;
    this.#sleep = undefined;
    for (const end of endings) end();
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

  /** Resolves at the next notification or abort, and holds the process open until then. */
  wait(signal: AbortSignal | undefined): Promise<void> {
    if (!this.#sleep) {
      const endings = [this.#clock.after(Number.POSITIVE_INFINITY, () => {}, true)];
      this.#sleep = { woken: new Promise((wake) => endings.push(wake)), endings };
    }
    if (signal) this.#sleep.endings.push(onAbort([signal], this.notifyAll));
    return this.#sleep.woken;
  }
}
