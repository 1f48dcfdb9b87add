// Works out where in the stream a new consumer starts, and how far an existing consumer has come.

import { randomBytes } from "node:crypto";
import type { ConsumerState } from "../api/consumer.js";
import { SeqBitmap } from "../util/seq-bitmap.js";
import type { Settings, Start } from "./config.js";
import type { Deferrals } from "./delivery/deferrals.js";
import type { ConsumerSource } from "./source.js";
import { AckState } from "./state/ack-state.js";

/** Returns the ack state of a new consumer, positioned where `deliver` says. */
export async function startAckState(
  source: ConsumerSource,
  settings: Settings,
  deliver: Start = settings.deliver,
): Promise<AckState> {
  const ackState = new AckState(randomBytes(9).toString("base64url"), settings);
  if (deliver === "all") return ackState;
  // The flush makes earlier appends count as old messages, and keeps the position from passing what is durable.
  await source.flush();
  if (typeof deliver === "object") {
    ackState.next = Math.max(1, "from" in deliver ? deliver.from : await source.firstSeqSince(deliver.since));
    return ackState;
  }
  const { lastSeq } = await source.state();
  const newest = new Map<string, number>();
  if (deliver !== "new" && lastSeq > 0) {
    await source.visit({ from: 1, to: lastSeq, filter: ackState.filter, reverse: true }, ({ seq, subject }) => {
      if (!newest.has(subject)) newest.set(subject, seq);
      return deliver === "lastPerSubject";
    });
  }
  const initialSeqs = [...newest.values()].reverse();
  ackState.next = initialSeqs[0] ?? lastSeq + 1;
  if (deliver === "lastPerSubject") {
    ackState.initialSeqs = initialSeqs;
    ackState.initialSeqsTo = lastSeq;
  }
  return ackState;
}

/** Finds the pending and exhausted messages that the stream no longer has. `forgetPending` settles each pending one. */
export async function forgetGone(
  source: ConsumerSource,
  ackState: AckState,
  forgetPending: (seq: number) => void,
): Promise<void> {
  const { pending, exhausted } = ackState;
  await source.visitEach(SeqBitmap.of(pending.keys()), {
    live: ({ seq, subject }) => {
      const entry = pending.get(seq);
      if (entry) entry.subject = subject;
    },
    gone: forgetPending,
  });
  await source.visitEach(exhausted, { gone: (seq) => exhausted.delete(seq) });
}

/** Reports how far a consumer has come. Its ack state must hold no message that the stream has removed. */
export async function stateOf(
  source: ConsumerSource,
  ackState: AckState,
  deferrals: Deferrals,
): Promise<ConsumerState> {
  // What has expired leaves `pending`, and must count as dropped in the same answer.
  await source.expire();
  const now = source.clock.now();
  await deferrals.catchUp(now);
  // Workers go on meanwhile, so all that is in memory is taken in this one instant.
  const { delivered, next, tailStart, filter, deferred, madeDue } = ackState;
  const state: ConsumerState = {
    delivered,
    ackFloor: Math.min(delivered, ackState.firstUnsettled - 1),
    ackPending: ackState.pending.size,
    pending: deferred.size,
    delayed: deferrals.delayedCount,
    retrying: 0,
    exhausted: ackState.exhausted.size,
    dropped: source.dropped(ackState.id),
  };
  let oldest = deferrals.firstDue;
  for (const { seq, subject, state: stage, dueAt, removed } of ackState.pending.values()) {
    if (!removed) oldest = Math.min(oldest, seq);
    if (stage === "waiting" && dueAt > now) state.retrying++;
    // Pending messages lie ahead of the position only in a workqueue, after the consumer's filter has changed.
    if (seq >= next && (subject === undefined || ackState.matches(subject))) state.pending--;
  }

  await source.visitEach(SeqBitmap.of(ackState.initialSeqsFrom(next)), {
    live: ({ seq, deliverAt = 0 }) => {
      state.pending++;
      if (deliverAt > now && !madeDue.has(seq)) state.delayed++;
      else oldest = Math.min(oldest, seq);
    },
  });
  const delayedTail = await source.countDelayed(tailStart, filter, now, madeDue);
  const tail = await source.count(tailStart, filter);
  state.pending = Math.max(0, state.pending + tail);
  state.delayed = Math.min(state.pending, state.delayed + delayedTail);

  // If the oldest message has just been settled and removed, the one after it stands in.
  const from = oldest < tailStart || tail <= delayedTail ? oldest : tailStart;
  if (from === Number.POSITIVE_INFINITY) return state;
  await source.visit({ from, to: Number.POSITIVE_INFINITY, filter: from < tailStart ? undefined : filter }, (entry) => {
    if (entry.seq === oldest || (entry.deliverAt ?? 0) <= now || madeDue.has(entry.seq)) state.oldestTime = entry.time;
    return state.oldestTime === undefined;
  });
  return state;
}
