// Works out a consumer's `state` from what the server counts, and refuses the fields that it does not count.

import type { ConsumerState } from "../../api/consumer.js";
import { isWaitingSubject } from "../schedules.js";
import { mayHaveExhausted, settingsOf, startsPerSubject } from "./consumer-settings.js";
import type { Delays } from "./delays.js";
import { unsupported } from "./errors.js";
import { inOrder, type Remote } from "./remote.js";

const MOST_RECOUNTS = 3;
const WAYS_OUT = {
  pending: "Use drained, or compare delivered with the stream's lastSeq",
  retrying: "Use ackPending, which includes those messages",
  dropped: "Compare ackFloor with the stream's firstSeq",
  exhausted: "Give the consumer a deadLetter stream, and count that",
};

/** The part of a consumer's state that the server counts. */
export type Progress = Omit<ConsumerState, "retrying" | "dropped" | "exhausted">;

/** A field that cannot be known throws when it is read. It is not enumerable, so the rest can be printed or copied. */
export async function stateOf(remote: Remote, delays: Delays): Promise<ConsumerState> {
  const state: Partial<ConsumerState> = await withExhausted(remote, delays);
  if (startsPerSubject(delays.consumer.config)) delete state.pending;
  for (const [field, wayOut] of Object.entries(WAYS_OUT)) {
    const get = (): never => {
      throw unsupported(`${field} in this consumer's state, as it keeps no true count`, wayOut);
    };
    if (!(field in state)) Object.defineProperty(state, field, { get });
  }
  return state as ConsumerState;
}

export async function progressOf(remote: Remote, delays: Delays): Promise<Progress> {
  const { info, delayed, ahead, held } = await delays.count();
  const [ackPending, due] = [info.num_ack_pending - held, info.num_pending - ahead];
  const [delivered, ackFloor] = [info.delivered.stream_seq, info.ack_floor.stream_seq];
  const progress = { delivered, ackFloor, ackPending, pending: due + delayed, delayed };
  if (ackPending + due === 0 && !startsPerSubject(info.config)) return progress;
  const oldestTime = await timeOfFirstAfter(
    remote,
    settingsOf(info.config).subjects,
    ackPending ? ackFloor : delivered,
  );
  return oldestTime === undefined ? progress : { ...progress, oldestTime };
}

/** The timestamp of the first match after a sequence, unless that one is not due yet. */
export async function timeOfFirstAfter(
  remote: Remote,
  subjects: string[] | undefined,
  seq: number,
): Promise<number | undefined> {
  const [first] = inOrder(await Promise.all((subjects ?? [">"]).map((filter) => remote.nextStored(seq + 1, filter))));
  return first && !isWaitingSubject(first.subject) ? first.timestamp : undefined;
}

/**
 * A work queue's exhausted jobs are the matches that are neither pending nor unsettled. That is exact only if the
 * stream stood still while they were counted, and has no replicas, among which a job is removed some time after its ack.
 */
async function withExhausted(remote: Remote, delays: Delays): Promise<Progress & { exhausted?: number }> {
  for (let recounts = 0; ; recounts++) {
    const { state: before, config: stream } = await remote.info();
    const progress = await progressOf(remote, delays);
    const { config } = delays.consumer;
    if (!mayHaveExhausted(config)) return { ...progress, exhausted: 0 };
    if (stream.retention !== "workqueue" || stream.num_replicas > 1 || recounts === MOST_RECOUNTS) return progress;
    const { subjects } = settingsOf(config);
    const counts = subjects ? [...(await remote.subjects(subjects)).values()] : [before.messages];
    const exhausted = counts.reduce((sum, count) => sum + count, 0) - progress.pending - progress.ackPending;
    const { state: after } = await remote.info();
    if (after.messages === before.messages && after.last_seq === before.last_seq && exhausted >= 0)
      return { ...progress, exhausted };
  }
}
