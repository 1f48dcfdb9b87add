// What `work` needs of a consumer. The library's own consumers have more to offer than their public interface.

import type { Consumer } from "../api/consumer.js";
import { type Clock, systemClock } from "../disk/clock.js";

/** Hears that `delete` or `purge` has removed the messages for which `isDeleted` is true. */
export type DeletionListener = (isDeleted: (seq: number) => boolean) => void;

export interface WorkSource extends Pick<Consumer, "fetch"> {
  readonly clock: Clock;
  /** It aborts when the consumer is about to take no more replies. */
  readonly closing?: AbortSignal;
  /**
   * Resolves when there may be something new to fetch since the call that resolved with `mark`, and at once if there
   * is no mark. It takes no lease. A consumer that lacks this is polled.
   */
  changed?(mark: number | undefined, signal: AbortSignal): Promise<number | undefined>;
  /** Returns the way to stop listening. */
  watchDeletions?(listener: DeletionListener): () => void;
  /** Throws if what looked like a close was a failure. */
  checkEnd?(): void;
}

const sources = new WeakMap<Consumer, WorkSource>();

export function setWorkSource(consumer: Consumer, source: WorkSource): void {
  sources.set(consumer, source);
}

export function workSourceOf(consumer: Consumer): WorkSource {
  return sources.get(consumer) ?? { clock: systemClock(), fetch: (options) => consumer.fetch(options) };
}
