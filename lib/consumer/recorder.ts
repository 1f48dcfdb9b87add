import type { CancelTimer } from "../disk/clock.js";
import { Coalescer } from "../util/coalescer.js";
import { report } from "./background.js";
import type { ConsumerHost } from "./host.js";
import type { AckState } from "./state/ack-state.js";
import type { Journal } from "./state/journal.js";
import { takeChanges, takeSnapshot } from "./state/records.js";

/** How long a change that nobody awaits may wait for a sync to share. */
const LAG_MS = 50;

/** Keeps a ackState's journal up to date and small. All changes made before a write share its sync. */
export class Recorder {
  readonly #host: ConsumerHost;
  readonly #ackState: AckState;
  readonly #journal: Journal;
  readonly #writes: Coalescer;
  #snapshotBytes = 0;
  #mustRestart = false;
  #lag: { since: number; cancel: CancelTimer } | undefined;

  constructor(host: ConsumerHost, ackState: AckState, journal: Journal) {
    this.#host = host;
    this.#ackState = ackState;
    this.#journal = journal;
    this.#writes = new Coalescer(
      () => this.#write(),
      () => host.clock.nextTurn(),
    );
  }

  /** Resolves when the ackState as it stands is durable. */
  sync(): Promise<void> {
    return this.#writes.next();
  }

  /** As `sync`, in a new file. Only this stores the settings. */
  rewrite(): Promise<void> {
    this.#mustRestart = true;
    return this.sync();
  }

  /** Has the ackState written before long. */
  soon(): void {
    const { clock } = this.#host;
    this.#lag ??= { since: clock.now(), cancel: clock.after(LAG_MS, () => void this.sync()) };
  }

  /** True when a busy loop has kept the timer of `soon` from firing. */
  isBehind(now: number): boolean {
    return this.#lag !== undefined && Math.abs(now - this.#lag.since) > LAG_MS;
  }

  /** A last write that fails has been reported, and costs no more than a crash would. */
  async close(): Promise<void> {
    await this.sync().catch(() => {});
    await this.#journal.close();
  }

  async #write(): Promise<void> {
    this.#lag?.cancel();
    this.#lag = undefined;
    if (!this.#ackState.dirty && !this.#mustRestart) return;
    try {
      if (this.#mustRestart || this.#journal.bytes > Math.max(this.#host.journalBudget(), 2 * this.#snapshotBytes)) {
        this.#mustRestart = false;
        const snapshot = takeSnapshot(this.#ackState);
        this.#snapshotBytes = snapshot.length;
        await this.#journal.restart(snapshot);
      } else {
        await this.#journal.append(takeChanges(this.#ackState));
      }
    } catch (error) {
      this.#mustRestart = true;
      report(this.#host, error);
      throw error;
    }
  }
}
