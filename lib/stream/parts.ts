import type { Draft } from "../log/draft.js";
import type { Log } from "../log/log.js";
import type { WritableLog } from "../log/writable-log.js";
import type { Policies } from "../policy/policies.js";

/** The one queue through which a log changes. */
export interface Changes {
  /** Runs `work` in a draft, and resolves once that is durable. Neighbouring changes share a sync. */
  change<T>(work: (draft: Draft) => Promise<T> | T, options?: { needsSubjects?: boolean }): Promise<T>;
  /** Runs `work` after all before it is committed, with no draft open. */
  exclusive<T>(work: () => Promise<T> | T): Promise<T>;
  /** Returns a promise if the catalog is behind what a caller has been told, which resolves once it has caught up. */
  catchUp(): Promise<void> | undefined;
}

/** What the pieces of one open stream know of each other. */
export interface StreamParts {
  readonly log: Log;
  readonly policies: Policies;
  readonly changes: Changes;
  /** Aborts, with `CLOSED`, when the stream starts to close. */
  readonly closing: AbortSignal;
  /** Whether any consumer would be given a message on this subject. */
  isWanted(subject: string): boolean;
  /** The most that consumers' journals may take on disk. */
  journalBytes(): number;
}

export interface WritableParts extends StreamParts {
  readonly log: WritableLog;
}
