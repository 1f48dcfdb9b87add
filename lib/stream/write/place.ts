// Gives rows their sequences and times, and adds them to a transaction.

import type { Row } from "../../block/columns/row.js";
import type { Transaction } from "../../log/write/transaction.js";

export function place(transaction: Transaction, rows: readonly Row[], now: number): void {
  const time = Math.max(now, transaction.lastTime);
  const skewMs = time - Math.max(0, now);
  const batchLastSeq = transaction.lastSeq + rows.length;
  let seq = transaction.lastSeq;
  for (const row of rows) {
    row.seq = ++seq;
    row.time = time;
    row.skewMs = skewMs;
    row.batchLastSeq = batchLastSeq;
  }
  transaction.add(rows);
}

/** A restored message is as old as its timestamp says, unless that lies in the future: then its age counts from now. */
export function placeRestored(transaction: Transaction, rows: readonly Row[], now: number): void {
  let time = transaction.lastTime;
  for (const row of rows) {
    time = Math.max(time, row.time);
    row.time = time;
    row.skewMs = Math.max(0, time - Math.max(0, now));
  }
  transaction.add(rows);
}
