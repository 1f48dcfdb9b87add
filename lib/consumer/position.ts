import type { ConsumerState } from "../api/consumer.js";
import type { Settings } from "./config.js";
import type { ConsumerHost } from "./host.js";
import { AckState } from "./state/ack-state.js";

/** The ackState of a new consumer, placed where its `deliver` says. */
export async function startAckState(host: ConsumerHost, settings: Settings): Promise<AckState> {
  const ackState = new AckState(settings);
  const { deliver } = settings;
  if (deliver === "all") return ackState;
  // Appends called before this one count as old, and the position is never ahead of what is durable.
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
  const picks = [...newest.values()].reverse();
  ackState.next = picks[0] ?? lastSeq + 1;
  if (deliver === "lastPerSubject") {
    ackState.picks = picks;
    ackState.picksTo = lastSeq;
  }
  return ackState;
}

/** How far a consumer has come, leaving out whatever the stream has since removed. */
export async function stateOf(host: ConsumerHost, ackState: AckState): Promise<ConsumerState> {
  const { delivered, next, tailStart, filter } = ackState;
  const [unsettled, picks, tail] = await Promise.all([
    host.living([...ackState.pending.keys()]),
    host.living(ackState.picksFrom(next)),
    host.count(tailStart, filter),
  ]);
  // Only a workqueue's consumer whose filter has changed has pending messages ahead of it.
  const countedTwice = unsettled.filter((seq) => {
    const subject = ackState.pending.get(seq)?.subject;
    return seq >= next && (subject === undefined || ackState.matches(subject));
  });
  return {
    delivered,
    ackFloor: unsettled.reduce((floor, seq) => Math.min(floor, seq - 1), Math.min(delivered, next - 1)),
    ackPending: unsettled.length,
    pending: Math.max(0, picks.length + tail - countedTwice.length),
  };
}
