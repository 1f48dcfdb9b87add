import type { Log } from "../log/log.js";
import type { WritableLog } from "../log/writable-log.js";
import type { Transaction } from "../log/write/transaction.js";
import type { Policies } from "../policy/policies.js";

/** The one queue through which a log changes. */
export interface WriteQueue {
  /** Runs `work` in a transaction, and resolves once that is durable. Neighbouring changes share a sync. */
  transact<T>(work: (transaction: Transaction) => Promise<T> | T, options?: { needsSubjects?: boolean }): Promise<T>;
  /** Runs `work` after all before it is committed, with no transaction open. */
  exclusive<T>(work: () => Promise<T> | T): Promise<T>;
  /** Returns a promise if the catalog is behind what a caller has been told, which resolves once it has caught up. */
  catchUp(): Promise<void> | undefined;
}

/** What the pieces of one open stream know of each other. */
export interface StreamContext {
  readonly log: Log;
  readonly policies: Policies;
  readonly changes: WriteQueue;
  /** Aborts, with `CLOSED`, when the stream starts to close. */
  readonly closing: AbortSignal;
  /** Whether any consumer would be given a message on this subject. */
  isWanted(subject: string): boolean;
  /** The most that consumers' journals may take on disk. */
  journalBytes(): number;
}

export interface WritableContext extends StreamContext {
  readonly log: WritableLog;
}
