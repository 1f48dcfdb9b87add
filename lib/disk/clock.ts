// The library's one source of time and timers, so that a simulation can replace it.

import { asStoreError, StoreError } from "../message/errors.js";
import { after as afterRealTime, nextTurn } from "./real-timers.js";

export interface Clock {
  /** Whole milliseconds since 1970. It may jump either way. */
  now(): number;
  /** Calls back once after a delay of any length. The timer holds the process open only with `keepAlive`. */
  after(delayMs: number, callback: () => void, keepAlive?: boolean): CancelTimer;
  /** Like `after`, for a short pause between polls, which a test's fake timers must not stop. */
  afterRealTime?: Clock["after"];
  /** Resolves once the event loop has had a turn. */
  nextTurn(): Promise<void>;
  /** Timers take no notice of a jump in `now`, so code that waits for a time checks the clock this often. */
  readonly recheckMs?: number;
}

export type CancelTimer = () => void;

// setTimeout fires at once if it is given a longer delay.
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
const LAST_DATE_MS = 8.64e15;

/** The application's `now` has thrown. As a `StoreError`, it fails the work in hand and is not taken for a bug. */
class ClockError extends StoreError {}

/** The time, for a call that the application is waiting on. An exception from its `now` comes out unwrapped. */
export function nowForCaller(clock: Clock): number {
  try {
    return clock.now();
  } catch (error) {
    throw error instanceof ClockError ? error.cause : error;
  }
}

/** The real clock. If the application gives a `now`, that tells the time, and the timers stay real. */
export function systemClock(now?: () => number): Clock {
  return {
    now: now ? () => askTime(now) : () => Date.now(),
    recheckMs: now ? 500 : 60_000,
    nextTurn,
    afterRealTime,
    after(delayMs, callback, keepAlive = false) {
      // A test may install or remove fake timers meanwhile, and a timer can be cleared only by its own kind.
      const { setTimeout, clearTimeout } = globalThis;
      let timer: NodeJS.Timeout;
      const wait = (remainingMs: number): void => {
        const next = remainingMs > LONGEST_TIMEOUT_MS ? () => wait(remainingMs - LONGEST_TIMEOUT_MS) : callback;
        timer = setTimeout(next, Math.max(0, Math.min(remainingMs, LONGEST_TIMEOUT_MS)));
        // In a test that imitates a browser, a timer is only a number.
        if (!keepAlive) timer.unref?.();
      };
      wait(delayMs);
      return () => clearTimeout(timer);
    },
  };
}

function askTime(now: () => number): number {
  try {
    return Math.min(Math.floor(now()) || 0, LAST_DATE_MS);
  } catch (cause) {
    const { code, message } = asStoreError(cause, "calling the store's now option");
    throw new ClockError(code, message, { cause });
  }
}
