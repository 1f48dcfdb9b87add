// Lists what a consumer has not settled, from its ack state and the stream's columns. It changes neither.

import type { Unsettled } from "../api/consumer.js";
import { describeDelivery } from "../queue/rules.js";
import type { PageRequest } from "../queue/unsettled.js";
import { SeqBitmap } from "../util/seq-bitmap.js";
import type { ConsumerSource } from "./source.js";
import type { AckState } from "./state/ack-state.js";

type Standing = Omit<Unsettled, "seq" | "subject" | "key">;

export async function unsettledPage(
  source: ConsumerSource,
  ackState: AckState,
  request: PageRequest,
): Promise<Unsettled[]> {
  const { state, from, max } = request;
  const found = state === "delayed" ? new Map<number, Unsettled>() : await findDelivered(source, ackState, request);
  if (state === undefined || state === "delayed") {
    const to = found.size < max ? source.lastSeq : Math.max(...found.keys());
    let left = max;
    await source.visitDelayed({ from, to, filter: ackState.filter }, source.clock.now(), (columns, i) => {
      const { seq, subject, key, deliverAt } = columns.rowAt(i);
      if (found.has(seq) || !ackState.waitsForDueTime(seq, subject)) return true;
      found.set(seq, { seq, subject, key, state: "delayed", deliveryCount: 0, dueAt: deliverAt });
      return --left > 0;
    });
  }
  const page = [...found.values()].sort((a, b) => a.seq - b.seq).slice(0, max);
  // A field that is undefined would not survive the trip to a client, and every role must give the same.
  return page.map((each) => Object.fromEntries(Object.entries(each).filter(([, v]) => v !== undefined)) as Unsettled);
}

/** Finds the pending and exhausted messages of a page, and passes over those that the stream no longer has. */
async function findDelivered(
  source: ConsumerSource,
  ackState: AckState,
  { state, from, max }: PageRequest,
): Promise<Map<number, Unsettled>> {
  const { pendingSeqs, exhausted } = ackState;
  const sets = state === undefined ? [pendingSeqs, exhausted] : [state === "exhausted" ? exhausted : pendingSeqs];
  const firstFrom = (seq: number): number => Math.min(...sets.map((set) => set.firstFrom(seq)));
  const found = new Map<number, Unsettled>();
  for (let next = firstFrom(from); next < Number.POSITIVE_INFINITY && found.size < max; next = firstFrom(next)) {
    const standings = new Map<number, Standing>();
    for (; next < Number.POSITIVE_INFINITY && found.size + standings.size < max; next = firstFrom(next + 1)) {
      const standing = standingOf(ackState, next, source.readOnly);
      if (state === undefined || standing.state === state) standings.set(next, standing);
    }
    await source.visitEach(SeqBitmap.of(standings.keys()), {
      live: ({ seq, subject, key }) => found.set(seq, { seq, subject, key, ...(standings.get(seq) as Standing) }),
    });
  }
  return found;
}

function standingOf({ pending, lastFailures, settings }: AckState, seq: number, isReadOnly: boolean): Standing {
  const entry = pending.get(seq);
  if (!entry) return { state: "exhausted", deliveryCount: settings.maxDeliver ?? 1, ...lastFailures.get(seq) };
  // A journal does not say when a lease ends, nor whether its worker is alive.
  const isLeased = entry.state === "leased" || (isReadOnly && entry.state === "interrupted");
  const hasDeadline = entry.dueAt > 0 && !(isLeased && entry.place < 0);
  return {
    state: isLeased ? "leased" : "retrying",
    deliveryCount: entry.count,
    dueAt: hasDeadline ? entry.dueAt : undefined,
    reason: entry.reason ?? (entry.failure && describeDelivery(entry.failure)),
  };
}
