// Finds a transaction's own rows by sequence and by subject.

import type { Row } from "../../block/columns/row.js";
import { firstWhere } from "../../util/search.js";

// Up to this many rows, looking at each is cheaper than listing them by subject.
const FEW_ROWS = 32;
const NO_ROWS: readonly Row[] = [];

export class PendingRows {
  readonly #rows: readonly Row[];
  #bySubject: Map<string, Row[]> | undefined;
  #listed = 0;

  constructor(rows: readonly Row[]) {
    this.#rows = rows;
  }

  /**
   * Visits the rows from `low` to `high`, and returns false as soon as `visitor` does. With a subject, it may leave out
   * the rows of other subjects.
   */
  visit(
    low: number,
    high: number,
    reverse: boolean,
    subject: string | undefined,
    visitor: (row: Row) => boolean,
  ): boolean {
    const rows = subject === undefined || this.#rows.length <= FEW_ROWS ? this.#rows : this.#rowsOf(subject);
    const start = firstWhere(rows.length, (at) => rows[at].seq >= low);
    const end = firstWhere(rows.length, (at) => rows[at].seq > high);
    for (let at = reverse ? end - 1 : start; at >= start && at < end; at += reverse ? -1 : 1) {
      if (!visitor(rows[at])) return false;
    }
    return true;
  }

  #rowsOf(subject: string): readonly Row[] {
    this.#bySubject ??= new Map();
    for (; this.#listed < this.#rows.length; this.#listed++) {
      const row = this.#rows[this.#listed];
      if (!this.#bySubject.get(row.subject)?.push(row)) this.#bySubject.set(row.subject, [row]);
    }
    return this.#bySubject.get(subject) ?? NO_ROWS;
  }
}
