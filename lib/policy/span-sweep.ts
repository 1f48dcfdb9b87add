// Finds the messages of one span that expire out of order: by their `ttlMs`, or by an age that their timestamp hides.

import type { Columns } from "../block/columns/reader.js";
import type { Entry } from "../block/columns/row.js";
import type { Deadlines, Span } from "../block/span.js";
import type { Transaction } from "../log/write/transaction.js";
import { UPCOMING_MESSAGES, Upcoming } from "./upcoming.js";

// Reading this many messages one by one costs about as much as reading their whole span.
const MOST_SINGLE_READS = 8;

/** A list lasts as long as its block's list of spans does, which for a sealed block is while that is cached. */
const upcomingOf = new WeakMap<Span, Upcoming>();

/** Gives `expire` each message of the span that is due, and returns the deadlines of those that stay. */
export async function sweepSpan(
  transaction: Transaction,
  span: Span,
  cutoffs: Deadlines,
  expire: (entry: Entry) => void,
): Promise<Deadlines> {
  const visitor = (entry: Entry): boolean => {
    expire(entry);
    return true;
  };
  const now = cutoffs.nextExpiry;
  const upcoming = span.oldestSkewed > cutoffs.oldestSkewed ? upcomingOf.get(span) : undefined;
  const due = upcoming?.between(span.nextExpiry, now);
  if (!upcoming || !due) return sweepWhole(transaction, span, cutoffs, visitor);
  if (due.length <= MOST_SINGLE_READS && transaction.catalog.blockAt(span.firstSeq).sealed)
    for (const seq of due) await transaction.visit({ from: seq, to: seq }, visitor);
  else if (due.length > 0) {
    const isWanted = (columns: Columns, i: number): boolean => columns.expiryAt(i) <= now;
    await transaction.visit({ from: due[0], to: due[due.length - 1], isWanted }, visitor);
  }
  return { nextExpiry: upcoming.nextAfter(now), oldestSkewed: span.oldestSkewed };
}

async function sweepWhole(
  transaction: Transaction,
  span: Span,
  cutoffs: Deadlines,
  visitor: (entry: Entry) => boolean,
): Promise<Deadlines> {
  const now = cutoffs.nextExpiry;
  const upcoming = new Upcoming(now);
  const hasSkew = span.oldestSkewed < Number.POSITIVE_INFINITY;
  let oldestSkewed = Number.POSITIVE_INFINITY;
  const isWanted = (columns: Columns, i: number): boolean => {
    const expiry = columns.expiryAt(i);
    if (expiry <= now) return true;
    if (hasSkew && columns.arrivalAt(i) < columns.timeAt(i)) {
      if (columns.arrivalAt(i) <= cutoffs.oldestSkewed) return true;
      oldestSkewed = Math.min(oldestSkewed, columns.arrivalAt(i));
    }
    upcoming.add(columns.seqAt(i), expiry);
    return false;
  };
  await transaction.visit({ from: span.firstSeq, to: span.lastSeq, isWanted }, visitor);
  upcoming.trim();
  // The list leaves out what this transaction removes. If the commit fails, the span's `nextExpiry` stays behind the
  // times that the list covers, so the list is not used.
  if (span.messages > UPCOMING_MESSAGES && span.nextExpiry <= now) upcomingOf.set(span, upcoming);
  return { nextExpiry: upcoming.nextAfter(now), oldestSkewed };
}
