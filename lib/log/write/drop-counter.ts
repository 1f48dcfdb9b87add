// Counts the messages that a transaction evicts before their consumers have settled them. The counts are stored in the
// frame that holds the removals, so no crash can keep the one and lose the other.

import type { Entry } from "../../block/columns/row.js";
import type { DropsRecord } from "../../block/control-record.js";
import type { WaitingConsumers } from "../settings.js";
import type { PendingControlState } from "../state/pending-control-state.js";

export class DropCounter {
  readonly #consumers: WaitingConsumers;
  readonly #controlState: PendingControlState;
  /** The drops since the last record, by the consumer's id. */
  #counts: Map<string, number> | undefined;

  constructor(consumers: WaitingConsumers, controlState: PendingControlState) {
    this.#consumers = consumers;
    this.#controlState = controlState;
  }

  /** Tells whether the messages up to this sequence have to be looked at before they are evicted. */
  mayDropUpTo(seq: number): boolean {
    return this.#consumers.firstAwaitedSeq() <= seq;
  }

  count({ seq, subject }: Pick<Entry, "seq" | "subject">): void {
    for (const id of this.#consumers.awaiting(seq, subject)) {
      this.#counts ??= new Map();
      this.#counts.set(id, (this.#counts.get(id) ?? 0) + 1);
    }
  }

  /** Returns the new totals, if anything has been dropped since the last call. Deleted consumers are left out. */
  takeRecord(): DropsRecord | undefined {
    const counts = this.#counts;
    if (!counts) return undefined;
    this.#counts = undefined;
    const totals = new Map(this.#controlState.drops?.totals);
    for (const [id, count] of counts) totals.set(id, (totals.get(id) ?? 0) + count);
    for (const id of totals.keys()) if (!this.#consumers.has(id)) totals.delete(id);
    return { type: "drops", serial: this.#controlState.nextSerial(), totals };
  }
}
