// How a worker sits out a full store. Room may come at any time, and a worker that had died would never use it.

import type { Clock } from "../disk/clock.js";
import { codeOf } from "../message/errors.js";
import { pause } from "../util/alarm.js";

export const FULL_RETRY_MS = 1000;

type Ack = () => Promise<void>;

export function isFull(error: unknown): boolean {
  const code = codeOf(error);
  return code === "DISK_FULL" || code === "STREAM_FULL";
}

/** Repeats the acks that a full store refuses, until they are stored or one of the signals aborts. */
export class AckRepeater {
  readonly #clock: Clock;
  readonly #signals: (AbortSignal | undefined)[];
  /** Acks that share a write share a promise too, so a quick loop pays for one promise and not for thousands. */
  #last: { first: Promise<void>; acks: Ack[]; stored: Promise<void> } | undefined;

  constructor(clock: Clock, ...signals: (AbortSignal | undefined)[]) {
    this.#clock = clock;
    this.#signals = signals;
  }

  /** `first` is the outcome of the first attempt. The promise that is returned does not have to be awaited. */
  repeat(first: Promise<void>, ack: Ack): Promise<void> {
    if (this.#last?.first !== first) {
      const acks: Ack[] = [];
      this.#last = { first, acks, stored: this.#untilStored(first, acks) };
      this.#last.stored.catch(() => {});
    }
    this.#last.acks.push(ack);
    return this.#last.stored;
  }

  async #untilStored(first: Promise<void>, acks: Ack[]): Promise<void> {
    for (let attempt: Promise<unknown> = first; ; attempt = Promise.all(acks.map((ack) => ack()))) {
      try {
        return void (await attempt);
      } catch (error) {
        if (!isFull(error) || this.#signals.some((signal) => signal?.aborted)) throw error;
        await pause(this.#clock, FULL_RETRY_MS, ...this.#signals);
      }
    }
  }
}
