import type { Clock } from "../disk/clock.js";

/** Wakes a consumer's waiting fetches and loops, which then look again. */
export class Bell {
  /** Note it before looking and sleep only if it is the same after, or a ring in between is missed. */
  rings = 0;
  readonly #clock: Clock;
  readonly #signals = new Set<AbortSignal>();
  #sleep: { woken: Promise<void>; wake(): void } | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  readonly ring = (): void => {
    this.rings++;
    this.#sleep?.wake();
  };

  /** Holds the process open until the next ring or abort. Sleepers share one listener a signal: Node warns at ten. */
  sleep(signal: AbortSignal | undefined): Promise<void> {
    if (signal) {
      this.#signals.add(signal);
      signal.addEventListener("abort", this.ring);
    }
    this.#sleep ??= this.#startSleep();
    return this.#sleep.woken;
  }

  #startSleep(): { woken: Promise<void>; wake(): void } {
    const letGo = this.#clock.after(Number.POSITIVE_INFINITY, () => {}, true);
    let resolve: () => void;
    const woken = new Promise<void>((settle) => {
      resolve = settle;
    });
    const wake = (): void => {
      this.#sleep = undefined;
      for (const signal of this.#signals) signal.removeEventListener("abort", this.ring);
      this.#signals.clear();
      letGo();
      resolve();
    };
    return { woken, wake };
  }
}
