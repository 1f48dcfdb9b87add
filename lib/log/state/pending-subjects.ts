// The subject table as it will be after a transaction.

import type { Row } from "../../block/columns/row.js";
import { MAX_SUBJECTS, type SubjectState, type SubjectTable } from "./subject-table.js";

export class PendingSubjects {
  readonly table: SubjectTable;
  readonly #rows: readonly Row[];
  #rowsCounted = 0;
  readonly #changed = new Map<string, SubjectState>();

  constructor(table: SubjectTable, rows: readonly Row[]) {
    this.table = table;
    this.#rows = rows;
  }

  /** The caller may tighten the bounds. */
  get(subject: string): SubjectState {
    for (; this.#rowsCounted < this.#rows.length; this.#rowsCounted++) {
      const { subject, seq } = this.#rows[this.#rowsCounted];
      const state = this.#stateOf(subject);
      if (state.messages++ === 0) state.firstSeq = seq;
      state.lastSeq = seq;
    }
    return this.#stateOf(subject);
  }

  remove(subject: string): void {
    this.get(subject).messages--;
  }

  /** False if the log's table is no longer the one that the transaction began with, or would overflow. */
  writeTo(table: SubjectTable | undefined): boolean {
    if (table !== this.table || table.size + this.#rows.length > MAX_SUBJECTS) return false;
    for (const [subject, state] of this.#changed) table.set(subject, state);
    for (let at = this.#rowsCounted; at < this.#rows.length; at++) {
      const { subject, seq } = this.#rows[at];
      table.add(subject, 1, seq, seq);
    }
    return true;
  }

  #stateOf(subject: string): SubjectState {
    let state = this.#changed.get(subject);
    if (!state) {
      state = this.table.get(subject) ?? { messages: 0, firstSeq: 0, lastSeq: 0 };
      this.#changed.set(subject, state);
    }
    return state;
  }
}
