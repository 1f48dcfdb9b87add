// Takes jobs from the consumers of one `work`, in order of priority.

import type { Consumer, Delivery } from "../api/consumer.js";
import { pause } from "../util/alarm.js";
import { FULL_RETRY_MS, isFull } from "./full-store.js";
import type { WorkSource } from "./work-source.js";

const FETCH_WAIT_MS = 60_000;
const POLL_MS = 100;

/** One of the consumers. */
export interface Lane {
  readonly consumer: Consumer;
  readonly source: WorkSource;
}

/** With several consumers it waits without fetching, since two fetches could bring two jobs for one free handler. */
export class Intake<L extends Lane> {
  readonly #lanes: L[];
  readonly #signal: AbortSignal;
  readonly #marks = new Map<L, number | undefined>();
  readonly #watched = new Set<L>();
  /** A consumer may have got a job since it was last asked. */
  #hasNews = false;
  #wake: (() => void) | undefined;

  constructor(lanes: L[], signal: AbortSignal) {
    this.#lanes = lanes;
    this.#signal = signal;
  }

  /** Hands up to `max` jobs to `start`, consumer by consumer. If there are none, it first waits for a while. */
  async take(max: number, start: (lane: L, deliveries: Delivery[]) => void): Promise<void> {
    const waitMs = this.#lanes.length === 1 ? FETCH_WAIT_MS : 0;
    let left = max;
    this.#hasNews = false;
    for (const lane of this.#lanes) {
      const deliveries = await this.#fetch(lane, left, waitMs);
      start(lane, deliveries);
      left -= deliveries.length;
      if (left === 0 || this.#signal.aborted) return;
    }
    if (left < max || waitMs > 0 || this.#hasNews) return;
    for (const lane of this.#lanes) if (!this.#watched.has(lane)) void this.#watch(lane);
    await new Promise<void>((wake) => {
      this.#wake = wake;
    });
  }

  /** The store itself reports a fetch that found it full, since `onError` is about a delivery. */
  async #fetch({ source }: L, max: number, waitMs: number): Promise<Delivery[]> {
    try {
      return await source.fetch({ max, waitMs, signal: this.#signal });
    } catch (error) {
      if (!isFull(error)) throw error;
      await pause(source.clock, FULL_RETRY_MS, this.#signal);
      this.#hasNews = true;
      return [];
    }
  }

  /** A failure is left for the next fetch to meet. */
  async #watch(lane: L): Promise<void> {
    const { source } = lane;
    const poll = (): Promise<undefined> => pause(source.clock, POLL_MS, this.#signal).then(() => undefined);
    this.#watched.add(lane);
    this.#marks.set(lane, await (source.changed?.(this.#marks.get(lane), this.#signal).catch(poll) ?? poll()));
    this.#watched.delete(lane);
    this.#hasNews = true;
    this.#wake?.();
  }
}
