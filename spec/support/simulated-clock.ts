import type { Clock } from "../../lib/disk/clock.js";
import { Random } from "./random.js";

const turn = () => new Promise<void>((resolve) => setImmediate(resolve));

/** Time that stands still until a test moves it. After a crash, give the new store a new clock. */
export class SimulatedClock implements Clock {
  readonly #random: Random;
  readonly #timers = new Set<{ due: number; callback: () => void; keepAlive: boolean }>();
  #elapsed = 0;
  #offset: number;
  #interruptions = 0;

  constructor({ seed = 1, now = Date.UTC(2030, 0, 1) } = {}) {
    this.#random = new Random(seed);
    this.#offset = now;
  }

  now() {
    return this.#offset + this.#elapsed;
  }

  after(delayMs: number, callback: () => void, keepAlive = false) {
    const timer = { due: this.#elapsed + Math.max(1, Math.ceil(delayMs)), callback, keepAlive };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  /** Sometimes takes several turns, so that background work meets the foreground at different points. */
  async nextTurn() {
    do await turn();
    while (this.#random.chance(0.3));
  }

  get pendingTimers() {
    return this.#timers.size;
  }

  /** Whether a real process would be kept from exiting. */
  get keepsAlive() {
    return [...this.#timers].some((timer) => timer.keepAlive);
  }

  /** Lets time pass, firing timers in order with a turn after each. Their disk work may go on: see `disk.idle()`. */
  async advance(ms: number) {
    const [end, interruptions] = [this.#elapsed + ms, this.#interruptions];
    for (;;) {
      const due = [...this.#timers].filter((timer) => timer.due <= end);
      if (due.length === 0) break;
      const next = due.reduce((first, timer) => (timer.due < first.due ? timer : first));
      this.#timers.delete(next);
      this.#elapsed = Math.max(this.#elapsed, next.due);
      next.callback();
      await turn();
      if (this.#interruptions !== interruptions) return;
    }
    this.#elapsed = Math.max(this.#elapsed, end);
  }

  /** Ends every `advance` that is under way, where it has got to. */
  interrupt() {
    this.#interruptions++;
  }

  /** Sets the wall clock forward or back. Timers take no notice, as in Node. */
  jump(ms: number) {
    this.#offset += ms;
  }
}
