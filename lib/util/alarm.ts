// The two ways to wait on the store's clock: for the soonest of many deadlines, and for a while unless a signal aborts.

import { onAbort } from "./abort-listeners.js";

/** The part of a `Clock` that sets timers. */
interface Timers {
  after(delayMs: number, callback: () => void, keepAlive?: boolean): () => void;
}

/** One timer, which is set again only for a deadline that is sooner than the one that it has. */
export class Alarm {
  readonly #timers: Timers;
  readonly #ring: () => void;
  readonly #keepAlive: boolean;
  #timer: { at: number; cancel(): void } | undefined;
  #isStopped = false;

  /** With `keepAlive`, the alarm holds the process open while it is set, even if it is set for Infinity. */
  constructor(timers: Timers, ring: () => void, keepAlive = false) {
    this.#timers = timers;
    this.#ring = ring;
    this.#keepAlive = keepAlive;
  }

  get isSet(): boolean {
    return this.#timer !== undefined;
  }

  /** Has the alarm ring at this time at the latest. Ringing clears it. */
  ringBy(at: number, now: number): void {
    if (this.#timer ? at >= this.#timer.at : this.#isStopped || (at === Infinity && !this.#keepAlive)) return;
    this.clear();
    const ring = (): void => {
      this.#timer = undefined;
      this.#ring();
    };
    this.#timer = { at, cancel: this.#timers.after(at - now, ring, this.#keepAlive) };
  }

  /** Sets the alarm without a look at the clock, unless it was set for as short a delay. Do not mix it with `ringBy`. */
  ringWithin(delayMs: number): void {
    this.ringBy(delayMs, 0);
  }

  clear(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  /** Clears the alarm for good. */
  stop(): void {
    this.clear();
    this.#isStopped = true;
  }
}

/** Resolves after a delay, or as soon as a signal aborts, and holds the process open until then. */
export function pause(timers: Timers, delayMs: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  if (signals.some((signal) => signal?.aborted)) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = (): void => {
      cancelTimer();
      stopListening();
      resolve();
    };
    const cancelTimer = timers.after(delayMs, finish, true);
    const stopListening = onAbort(signals, finish);
  });
}
