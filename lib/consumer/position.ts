// Works out where in the stream a new consumer starts, and how far an existing consumer has come.

import type { ConsumerState } from "../api/consumer.js";
import type { Settings } from "./config.js";
import type { ConsumerHost } from "./host.js";
import { AckState } from "./state/ack-state.js";

/** Returns the ack state of a new consumer, positioned where its `deliver` setting says. */
export async function startAckState(host: ConsumerHost, settings: Settings): Promise<AckState> {
  const ackState = new AckState(settings);
  const { deliver } = settings;
  if (deliver === "all") return ackState;
  // The flush makes earlier appends count as old messages, and keeps the position from passing what is durable.
  await host.flush();
  if (typeof deliver === "object") {
    ackState.next = Math.max(1, "from" in deliver ? deliver.from : await host.firstSeqSince(deliver.since));
    return ackState;
  }
  const { lastSeq } = await host.state();
  const newest = new Map<string, number>();
  if (deliver !== "new" && lastSeq > 0) {
    await host.visit({ from: 1, to: lastSeq, filter: ackState.filter, reverse: true }, (seq, subject) => {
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

/** Reports how far a consumer has come, and leaves out the messages that the stream has since removed. */
export async function stateOf(host: ConsumerHost, ackState: AckState): Promise<ConsumerState> {
  const { delivered, next, tailStart, filter } = ackState;
  const [unsettled, initialSeqs, tail] = await Promise.all([
    host.living([...ackState.pending.keys()]),
    host.living(ackState.initialSeqsFrom(next)),
    host.count(tailStart, filter),
  ]);
  // Pending messages lie ahead of the position only in a workqueue, after the consumer's filter has changed.
  const countedTwice = unsettled.filter((seq) => {
    const subject = ackState.pending.get(seq)?.subject;
    return seq >= next && (subject === undefined || ackState.matches(subject));
  });
  return {
    delivered,
    ackFloor: unsettled.reduce((floor, seq) => Math.min(floor, seq - 1), Math.min(delivered, next - 1)),
    ackPending: unsettled.length,
    pending: Math.max(0, initialSeqs.length + tail - countedTwice.length),
    delayed: 0,
    retrying: 0,
    exhausted: 0,
    dropped: 0,
  };
}
