// Waits for a consumer to run out of work. It uses only the public interface, so it serves every kind of store.

import type { ConsumerState } from "../api/consumer.js";
import type { Clock } from "../disk/clock.js";
import { checkOptions, signal as signalRule } from "../message/options.js";
import { pause } from "../util/alarm.js";

const FIRST_PAUSE_MS = 2;
const LONGEST_PAUSE_MS = 100;

/** Does what `Consumer.drained` describes. It polls, because the workers may be in another process. */
export async function drained(
  consumer: { state(): Promise<Pick<ConsumerState, "pending" | "delayed" | "ackPending" | "oldestTime">> },
  clock: Clock,
  options?: { signal?: AbortSignal },
): Promise<void> {
  checkOptions(options, { signal: signalRule }, "the options of drained");
  const signal = options?.signal;
  const timers = clock.afterRealTime ? { after: clock.afterRealTime } : clock;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    signal?.throwIfAborted();
    const { pending, delayed, ackPending, oldestTime } = await consumer.state();
    if (ackPending === 0 && pending <= delayed && oldestTime === undefined) return;
    await pause(timers, pauseMs, signal);
  }
}
