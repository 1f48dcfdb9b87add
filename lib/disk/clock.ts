/** All time, so that a simulation can own it. */
export interface Clock {
  /** Whole milliseconds since 1970. It may jump either way. */
  now(): number;
  /** Calls back once after a delay of any length. The timer holds the process open only with `keepAlive`. */
  after(delayMs: number, callback: () => void, keepAlive?: boolean): CancelTimer;
  /** Resolves once the event loop has had a turn. */
  nextTurn(): Promise<void>;
  /** Timers take no notice of a jump in `now`, so whoever waits for a time looks again this often. */
  readonly recheckMs?: number;
}

export type CancelTimer = () => void;

// setTimeout fires at once for anything longer.
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
const LAST_DATE_MS = 8.64e15;

export function systemClock(now?: () => number): Clock {
  return {
    now: now ? () => Math.min(Math.floor(now()) || 0, LAST_DATE_MS) : () => Date.now(),
    recheckMs: now ? 500 : 60_000,
    nextTurn: () => new Promise((resolve) => setImmediate(resolve)),
    after(delayMs, callback, keepAlive = false) {
      let timer: NodeJS.Timeout;
      const wait = (remainingMs: number): void => {
        const next = remainingMs > LONGEST_TIMEOUT_MS ? () => wait(remainingMs - LONGEST_TIMEOUT_MS) : callback;
        timer = setTimeout(next, Math.max(0, Math.min(remainingMs, LONGEST_TIMEOUT_MS)));
        if (!keepAlive) timer.unref();
      };
      wait(delayMs);
      return () => clearTimeout(timer);
    },
  };
}
