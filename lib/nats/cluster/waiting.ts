// Pauses and retries, on the store's clock.

import type { Clock } from "../../disk/clock.js";
import { codeOf } from "../../message/errors.js";

const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 1000;

/** Calls back when any of the signals aborts. Returns the way to stop listening. */
export function onAbort(signals: (AbortSignal | undefined)[], callback: () => void): () => void {
  for (const signal of signals) signal?.addEventListener("abort", callback);
  return () => {
    for (const signal of signals) signal?.removeEventListener("abort", callback);
  };
}

/** Resolves after a delay, or as soon as a signal aborts. */
export function pause(clock: Clock, delayMs: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  if (signals.some((signal) => signal?.aborted)) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = (): void => {
      cancelTimer();
      stopListening();
      resolve();
    };
    const cancelTimer = clock.after(delayMs, finish, true);
    const stopListening = onAbort(signals, finish);
  });
}

/** How long to wait after this many failures in a row. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS);
}

/** Repeats a step through elections and outages, for loops that have no end. */
export async function persist<T>(clock: Clock, signal: AbortSignal | undefined, step: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    signal?.throwIfAborted();
    try {
      return await step();
    } catch (error) {
      if (codeOf(error) !== "IO") throw error;
      await pause(clock, backoffMs(failures), signal);
    }
  }
}
