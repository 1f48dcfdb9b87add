// Chooses between running a file system call on this thread ("inline") and sending it to the threadpool.

import { performance } from "node:perf_hooks";
import { nextTurn } from "./real-timers.js";

const SLOW_CALL_MS = 2;
// A slow call adds this much suspicion and a fast call subtracts 1, so three slow calls close together shut the gate.
const SUSPICION_PER_SLOW_CALL = 16;
const MAX_SUSPICION = 2 * SUSPICION_PER_SLOW_CALL;
const MIN_SHUT_MS = 1000;
const MAX_SHUT_MS = 60_000;
// A loop of inline calls never lets the event loop turn. So once an unbroken run of them passes both of these limits,
// one call is sent to the threadpool.
const RUN_CALLS = 32;
const RUN_MS = 10;

/**
 * Decides whether a small call may block the event loop. A trip to the threadpool costs more than a
 * cached read, so calls run inline for as long as they prove fast.
 */
export class InlineGate {
  readonly #now: () => number;
  #suspicion = 0;
  #shutUntil = 0;
  #runCalls = 0;
  #runStart = 0;
  #lastEnd = 0;

  /** `now` is a stopwatch for real system calls, which is why it is not the store's `Clock`. */
  constructor(now: () => number = () => performance.now()) {
    this.#now = now;
  }

  get isOpen(): boolean {
    if (this.#shutUntil !== 0) {
      if (this.#now() < this.#shutUntil) return false;
      this.#shutUntil = 0;
    }
    return this.#runCalls < RUN_CALLS || this.#lastEnd - this.#runStart < RUN_MS;
  }

  /** Runs a blocking call and learns from how long it took. */
  run<T>(call: () => T): T {
    const start = this.#now();
    if (this.#runCalls++ === 0) this.#runStart = start;
    // The loop may turn with no trip to the threadpool, as it does in a server that makes one call for each request.
    if (this.#runCalls === RUN_CALLS) void nextTurn().then(() => this.loopTurned());
    try {
      return call();
    } finally {
      this.#lastEnd = this.#now();
      this.#judge(this.#lastEnd - start);
    }
  }

  /** Records that the event loop has had a turn, as it must have when a call comes back from the threadpool. */
  loopTurned(): void {
    this.#runCalls = 0;
  }

  #judge(tookMs: number): void {
    this.#suspicion = Math.max(0, this.#suspicion + (tookMs > SLOW_CALL_MS ? SUSPICION_PER_SLOW_CALL : -1));
    if (this.#suspicion <= MAX_SUSPICION) return;
    // Suspicion stays at its maximum, so one more slow call shuts the gate again. A disk that stays slow therefore
    // blocks the event loop for about 1% of the time.
    this.#suspicion = MAX_SUSPICION;
    this.#shutUntil = this.#lastEnd + Math.min(Math.max(MIN_SHUT_MS, 100 * tookMs), MAX_SHUT_MS);
  }
}
