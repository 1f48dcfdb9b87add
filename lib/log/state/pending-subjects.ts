// The subject table as it will be after a transaction.

import type { Row } from "../../block/columns/row.js";
import type { Catalog } from "./catalog.js";
import { type SubjectState, SubjectTable } from "./subject-table.js";

interface PendingState extends SubjectState {
  /** The subject's newest message, if that is a row of the transaction. */
  newest?: Row;
}

export class PendingSubjects {
  readonly #catalog: Catalog;
  readonly #rows: readonly Row[];
  /** The catalog's table when this last looked. Damage makes the catalog start a new one. */
  #seen: SubjectTable;
  /** The table that the counts go by, which is an empty one after `forget`. */
  #table: SubjectTable;
  #changed: Map<string, PendingState> | undefined;
  #rowsCounted = 0;

  constructor(catalog: Catalog, rows: readonly Row[]) {
    this.#catalog = catalog;
    this.#rows = rows;
    this.#seen = this.#table = catalog.subjects;
  }

  /** The subject's state, if it is known. The caller may tighten `firstSeq`. */
  get(subject: string): SubjectState | undefined {
    return this.#countRows() ? this.#stateOf(subject) : undefined;
  }

  /** Takes the result of counting a subject's messages, the transaction's rows among them. */
  learn(subject: string, messages: number, newest: Row | undefined): SubjectState {
    this.#countRows();
    const state = { messages, firstSeq: 0, firstSize: 0, newest };
    noteIfOnly(state);
    this.#changed ??= new Map();
    this.#changed.set(subject, state);
    return state;
  }

  remove(subject: string, seq: number): void {
    const state = this.#countRows() && this.#stateOf(subject);
    if (!state) return;
    state.messages--;
    if (seq === state.firstSeq) [state.firstSeq, state.firstSize] = [seq + 1, 0];
    if (seq === state.newest?.seq) state.newest = undefined;
    noteIfOnly(state);
  }

  /** Forgets every count, so that messages can be removed without reading their subjects. */
  forget(): void {
    if (!this.#table.isEmpty) this.#table = new SubjectTable();
    this.#changed = undefined;
  }

  /** Returns the table as it is after the transaction. */
  apply(): SubjectTable {
    this.#countRows();
    if (this.#changed) for (const [subject, state] of this.#changed) this.#table.set(subject, state);
    return this.#changed && this.#table.isFull ? new SubjectTable() : this.#table;
  }

  /** Counts the new rows of the subjects that are known. Returns false if none is. */
  #countRows(): boolean {
    if (this.#seen !== this.#catalog.subjects) {
      this.#seen = this.#catalog.subjects;
      this.forget();
    }
    const knowsAny = this.#changed !== undefined || !this.#table.isEmpty;
    for (let at = this.#rowsCounted; knowsAny && at < this.#rows.length; at++) {
      const row = this.#rows[at];
      const state = this.#stateOf(row.subject);
      if (!state) continue;
      state.messages++;
      state.newest = row;
      noteIfOnly(state);
    }
    this.#rowsCounted = this.#rows.length;
    return knowsAny;
  }

  #stateOf(subject: string): PendingState | undefined {
    const changed = this.#changed?.get(subject);
    const state = changed ?? this.#table.get(subject);
    if (state && !changed) {
      this.#changed ??= new Map();
      this.#changed.set(subject, state);
    }
    return state;
  }
}

/** If a subject's only message is a row of the transaction, its place and size are known without a read. */
function noteIfOnly(state: PendingState): void {
  if (state.messages !== 1 || !state.newest) return;
  state.firstSeq = state.newest.seq;
  state.firstSize = state.newest.size;
}
