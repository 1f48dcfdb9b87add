// Gives rows their sequences and times, and adds them to a transaction.

import type { Row } from "../../block/columns/row.js";
import type { Transaction } from "../../log/write/transaction.js";

/** The rows form one batch, unless they are a run of separate appends. */
export function place(transaction: Transaction, rows: readonly Row[], now: number, isRun = false): void {
  const time = Math.max(now, transaction.lastTime);
  const skewMs = time - Math.max(0, now);
  let seq = transaction.lastSeq;
  const batchLastSeq = seq + rows.length;
  for (const row of rows) {
    row.seq = ++seq;
    row.time = time;
    row.skewMs = skewMs;
    row.batchLastSeq = isRun ? seq : batchLastSeq;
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
