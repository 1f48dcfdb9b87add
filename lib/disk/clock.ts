/** All time, so that a simulation can own it. */
export interface Clock {
  /** Whole milliseconds since 1970. It may jump either way. */
  now(): number;
  /** Calls back once after a delay of any length. The timer holds the process open only with `keepAlive`. */
  after(delayMs: number, callback: () => void, keepAlive?: boolean): CancelTimer;
  /** Resolves once the event loop has had a turn. */
  nextTurn(): Promise<void>;
}

export type CancelTimer = () => void;

// setTimeout fires at once for anything longer.
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export function systemClock(now: () => number = () => Date.now()): Clock {
  return {
    now: () => Math.floor(now()),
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
