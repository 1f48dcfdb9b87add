// Retries, on the store's clock.

import type { Clock } from "../../disk/clock.js";
import { codeOf } from "../../message/errors.js";
import { pause } from "../../util/alarm.js";

const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 1000;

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
