// Makes each change of a shared store's client happen once, however often a takeover makes the client repeat it. The
// change commits with a receipt, and a repeat is answered from that.

import type { BatchResult } from "../../api/producer.js";
import type { Row } from "../../block/columns/row.js";
import type { Log } from "../../log/log.js";
import type { CallId, Outcome } from "../../log/state/receipts.js";
import type { Transaction } from "../../log/write/transaction.js";
import { StoreError } from "../../message/errors.js";
import { resultsOf } from "../../policy/deduplication.js";

/** Returns what a repeated call did the first time, if anything. It marks a call that has been overtaken as such. */
export function earlierOutcome(log: Log, callId: CallId | undefined): Outcome | undefined {
  if (!callId?.isRepeat) return undefined;
  const found = log.receipts.find(callId);
  if (found !== "overtaken") return found;
  callId.isOvertaken = true;
  return undefined;
}

/** Refuses a repeat that would now succeed, where the call itself was refused for a reason that has passed. */
export function refuseIfOvertaken(callId: CallId | undefined): void {
  if (!callId?.isOvertaken) return;
  const problem = "The process that held the store refused this call, and ended before it could say why";
  throw new StoreError("BACKPRESSURE", `${problem}. Later calls have been stored, and this one has not. Try again.`);
}

/** The answer that a batch of `count` messages was given. */
export function repeatedBatch({ firstSeq, lastSeq, skipped }: Outcome, count: number): BatchResult {
  const result: BatchResult = { firstSeq, lastSeq, duplicate: false };
  if (skipped.length > 0) result.results = resultsOf(count, firstSeq, new Map(skipped));
  return result;
}

export function addAppendReceipt(
  transaction: Transaction,
  callId: CallId,
  rows: readonly Row[],
  skipped: Outcome["skipped"],
  now: number,
): void {
  transaction.addReceipt(
    callId,
    { firstSeq: rows[0].seq, lastSeq: rows[rows.length - 1].seq, removed: 0, skipped },
    now,
  );
}
