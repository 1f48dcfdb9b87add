// The little that every part of an open stream shares, and the interface of the queue through which its log changes.

import type { Log } from "../log/log.js";
import type { Transaction } from "../log/write/transaction.js";
import type { Policies } from "../policy/policies.js";
import { StreamCounters } from "./counters.js";
import type { ExpiryMarkers } from "./expiry-markers.js";

export interface TransactOptions {
  /** While the queue is held for background work, this transaction goes ahead of the calls that are waiting. */
  passesHold?: boolean;
}

/** The one queue through which a log changes. */
export interface WriteQueue {
  /** Runs `work` in a transaction, and resolves once that is durable. Neighbouring transactions share a sync. */
  transact<T>(work: (transaction: Transaction) => Promise<T> | T, options?: TransactOptions): Promise<T>;
  /** Runs `work` with no transaction open, after everything that was queued before it has been committed. */
  exclusive<T>(work: () => Promise<T> | T): Promise<T>;
  /** If the catalog is behind what a caller has been told, returns a promise that resolves once it has caught up. */
  catchUp(): Promise<void> | undefined;
}

/** A stream's log, its current policies, its counters and its closing signal. */
export class StreamContext<L extends Log = Log> {
  readonly log: L;
  /** Aborts, with `CLOSED`, when the stream starts to close. */
  readonly closing: AbortSignal;
  readonly counters: StreamCounters;
  readonly markers: ExpiryMarkers;
  /** These hear of what `delete` and `purge` have removed, and not of what a limit, expiry or an ack has. */
  readonly deletionListeners = new Set<(isDeleted: (seq: number) => boolean) => void>();
  readonly #config: { readonly policies: Policies };

  constructor(log: L, config: { readonly policies: Policies }, closing: AbortSignal, markers: ExpiryMarkers) {
    this.log = log;
    this.#config = config;
    this.closing = closing;
    this.counters = new StreamCounters(log.env);
    this.markers = markers;
  }

  /** An update of the config replaces the policies, so they may differ after any `await`. */
  get policies(): Policies {
    return this.#config.policies;
  }

  /** Returns the way to stop listening. */
  watchDeletions(listener: (isDeleted: (seq: number) => boolean) => void): () => void {
    this.deletionListeners.add(listener);
    return () => this.deletionListeners.delete(listener);
  }

  /** Removes the messages that have expired, leaves their markers, and counts them. */
  sweep(transaction: Transaction, now: number): Promise<void> {
    return this.counters.evicting(transaction, "age", () => this.markers.sweep(transaction, this.policies, now));
  }
}
