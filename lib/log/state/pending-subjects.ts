// The subject table as it will be after a transaction.

import type { Row } from "../../block/columns/row.js";
import type { Catalog } from "./catalog.js";
import { type PlacedState, type SubjectState, SubjectTable } from "./subject-table.js";

interface PendingState extends PlacedState {
  /** The subject's newest message, if that is a row of the transaction. */
  newest?: Row;
}

const NO_MESSAGES: PlacedState = { slot: undefined, messages: 0, firstSeq: 0, firstSize: 0 };

export class PendingSubjects {
  readonly #catalog: Catalog;
  readonly #rows: readonly Row[];
  /** The catalog's table when this last looked. Damage makes the catalog start a new one. */
  #seen: SubjectTable;
  /** The table that the counts go by, which is an empty one after `forget`. */
  #table: SubjectTable;
  #changed: Map<string, PendingState> | undefined;
  #rowsCounted = 0;
  /** Whether a subject that is not in the table is sure to have no stored message. The first `get` decides it. */
  #hasAll: boolean | undefined;

  constructor(catalog: Catalog, rows: readonly Row[]) {
    this.#catalog = catalog;
    this.#rows = rows;
    this.#seen = this.#table = catalog.subjects;
  }

  /** The subject's state, if it is known. The caller may tighten `firstSeq`. */
  get(subject: string): PendingState | undefined {
    const catalog = this.#catalog;
    this.#hasAll ??=
      this.#rowsCounted === 0 &&
      this.#table.messages === catalog.messages &&
      !catalog.totalsAreStale &&
      !catalog.hasLoss;
    return this.#countRows() ? this.#stateOf(subject) : undefined;
  }

  /** The subject's last sequence, or 0 if it has no messages. It is undefined if only a read can tell. */
  lastSeqOf(subject: string): number | undefined {
    const state = this.#catalog.hasLoss ? undefined : this.get(subject);
    if (state?.messages === 0) return 0;
    return state?.messages === 1 && state.firstSize > 0 ? state.firstSeq : state?.newest?.seq;
  }

  /** Takes the result of counting a subject's messages, the transaction's rows among them. */
  learn(subject: string, messages: number, newest: Row | undefined): SubjectState {
    this.#countRows();
    const state = { slot: this.#stateOf(subject)?.slot, messages, firstSeq: 0, firstSize: 0, newest };
    noteIfOnly(state);
    this.#changed ??= new Map();
    this.#changed.set(subject, state);
    return state;
  }

  remove(subject: string, seq: number): void {
    const state = this.#countRows() && this.#stateOf(subject);
    if (!state) return;
    state.messages--;
    if (seq === state.firstSeq) {
      state.firstSeq++;
      state.firstSize = 0;
    }
    if (seq === state.newest?.seq) state.newest = undefined;
    noteIfOnly(state);
  }

  /** Forgets every count, so that messages can be removed without reading their subjects. */
  forget(): void {
    if (!this.#table.isEmpty) this.#table = new SubjectTable();
    this.#changed = undefined;
    this.#hasAll = false;
  }

  /** Returns the table as it is after the transaction. */
  apply(): SubjectTable {
    this.#countRows();
    this.#changed?.forEach((state, subject) => {
      this.#table.set(subject, state);
    });
    return this.#changed && this.#table.isFull ? new SubjectTable() : this.#table;
  }

  /** Counts the new rows of the subjects that are known. Returns false if none is. */
  #countRows(): boolean {
    if (this.#seen !== this.#catalog.subjects) {
      this.#seen = this.#catalog.subjects;
      this.forget();
    }
    const knowsAny = this.#hasAll || this.#changed !== undefined || !this.#table.isEmpty;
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
    if (changed) return changed;
    const stored = this.#table.get(subject) ?? (this.#hasAll ? NO_MESSAGES : undefined);
    if (!stored) return undefined;
    const { slot, messages, firstSeq, firstSize } = stored;
    const state = { slot, messages, firstSeq, firstSize, newest: undefined };
    this.#changed ??= new Map();
    this.#changed.set(subject, state);
    return state;
  }
}

/** If a subject's only message is a row of the transaction, its place and size are known without a read. */
function noteIfOnly(state: PendingState): void {
  if (state.messages !== 1 || !state.newest) return;
  state.firstSeq = state.newest.seq;
  state.firstSize = state.newest.size;
}
