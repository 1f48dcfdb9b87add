// Decides when a consumer's journal is written, and when it is started afresh to keep it small.

import type { CancelTimer } from "../../disk/clock.js";
import { Coalescer } from "../../util/coalescer.js";
import type { ConsumerSource } from "../source.js";
import type { AckState } from "./ack-state.js";
import type { Journal } from "./journal.js";
import { takeChanges, takeSnapshot } from "./records.js";

/** A change that nobody awaits may wait this long for a sync to share. */
const LAG_MS = 50;
/** A record of changes lists each deferred message, while a snapshot stores runs of them. Past this many, that is quicker. */
const MAX_LISTED_DEFERRALS = 16_384;

/** Writes one consumer's ack state to its journal. All changes made before a write share that write's sync. */
export class JournalWriter {
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #journal: Journal;
  readonly #writes: Coalescer;
  #snapshotBytes = 0;
  #mustRestart = false;
  #lag: { since: number; cancel: CancelTimer } | undefined;

  constructor(source: ConsumerSource, ackState: AckState, journal: Journal) {
    this.#source = source;
    this.#ackState = ackState;
    this.#journal = journal;
    this.#writes = new Coalescer(
      () => this.#write(),
      () => source.clock.nextTurn(),
    );
  }

  /** Resolves when the ack state, as it now stands, is durable. */
  sync(): Promise<void> {
    return this.#writes.next();
  }

  /** Syncs the ack state as a snapshot in a new file. Only a snapshot stores the settings. */
  rewrite(): Promise<void> {
    this.#mustRestart = true;
    return this.sync();
  }

  /** Makes sure that a sync starts within `LAG_MS`. */
  syncSoon(): void {
    const { clock } = this.#source;
    this.#lag ??= { since: clock.now(), cancel: clock.after(LAG_MS, () => void this.sync()) };
  }

  /** Returns true when a busy loop has kept the timer of `syncSoon` from firing. */
  isBehind(now: number): boolean {
    return this.#lag !== undefined && Math.abs(now - this.#lag.since) > LAG_MS;
  }

  /** Syncs and closes the journal. A failed sync is reported but not thrown, as it costs no more than a crash would. */
  async close(): Promise<void> {
    await this.sync().catch(() => {});
    await this.#journal.close();
  }

  async #write(): Promise<void> {
    this.#lag?.cancel();
    this.#lag = undefined;
    if (!this.#ackState.dirty && !this.#mustRestart) return;
    try {
      const isLong = this.#journal.bytes > Math.max(this.#source.journalBudget, 2 * this.#snapshotBytes);
      const hasManyDeferrals = this.#ackState.unrecordedDeferrals > Math.max(MAX_LISTED_DEFERRALS, this.#snapshotBytes);
      const restarts = this.#mustRestart || isLong || hasManyDeferrals || this.#journal.isOutdated;
      this.#mustRestart = false;
      const record = restarts ? takeSnapshot(this.#ackState) : takeChanges(this.#ackState);
      if (restarts) this.#snapshotBytes = record.length;
      // The record may count a removed message as settled, so no power cut may bring that message back.
      await this.#source.syncRemovals();
      await (restarts ? this.#journal.restart(record) : this.#journal.append(record, this.#source.journalBudget));
    } catch (error) {
      this.#mustRestart = true;
      this.#source.report(error);
      throw error;
    }
  }
}
