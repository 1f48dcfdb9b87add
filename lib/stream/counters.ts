// Counts what a stream does for `stats`, and reports the messages that limits remove as `evicted` events.

import type { EvictionReason } from "../api/store.js";
import type { CancelTimer } from "../disk/clock.js";
import type { StreamEnv } from "../log/environment.js";
import type { Transaction } from "../log/write/transaction.js";

const EVENT_GAP_MS = 1000;

/** The evictions that have come since the last event for one reason, which is less than a second ago. */
interface Unreported {
  messages: number;
  lastSeq: number;
  cancelTimer: CancelTimer;
}

export class StreamCounters {
  duplicates = 0;
  evicted = 0;
  readonly #env: StreamEnv;
  readonly #unreported = new Map<EvictionReason, Unreported>();

  constructor(env: StreamEnv) {
    this.#env = env;
  }

  /** Runs `work`, and counts what it removes as evicted once the transaction has been committed. */
  async evicting(
    transaction: Transaction,
    reason: EvictionReason | ((messages: number) => EvictionReason),
    work: () => Promise<void>,
  ): Promise<void> {
    const measure = transaction.measureRemovals();
    try {
      await work();
    } finally {
      // Work that fails half way may still be committed. A read-only process removes messages only from its view.
      const { messages, lastSeq } = measure();
      if (messages > 0 && !this.#env.readOnly)
        transaction.afterCommit(() =>
          this.#add(typeof reason === "string" ? reason : reason(messages), messages, lastSeq),
        );
    }
  }

  /** Reports what is left at once, so that no eviction goes untold. */
  close(): void {
    for (const [reason, { messages, lastSeq, cancelTimer }] of this.#unreported) {
      cancelTimer();
      if (messages > 0) this.#emit(reason, messages, lastSeq);
    }
    this.#unreported.clear();
  }

  #add(reason: EvictionReason, messages: number, lastSeq: number): void {
    this.evicted += messages;
    const unreported = this.#unreported.get(reason);
    if (!unreported) this.#report(reason, messages, lastSeq);
    else {
      unreported.messages += messages;
      unreported.lastSeq = Math.max(unreported.lastSeq, lastSeq);
    }
  }

  #report(reason: EvictionReason, messages: number, lastSeq: number): void {
    const cancelTimer = this.#env.clock.after(EVENT_GAP_MS, () => {
      this.#unreported.delete(reason);
      if (next.messages > 0) this.#report(reason, next.messages, next.lastSeq);
    });
    const next: Unreported = { messages: 0, lastSeq: 0, cancelTimer };
    this.#unreported.set(reason, next);
    this.#emit(reason, messages, lastSeq);
  }

  #emit(reason: EvictionReason, messages: number, lastSeq: number): void {
    this.#env.emit({ type: "evicted", stream: this.#env.name, reason, messages, lastSeq });
  }
}
