import type { ConsumerState } from "../api/consumer.js";
import type { Settings } from "./config.js";
import type { ConsumerHost } from "./host.js";
import { Ledger } from "./ledger.js";

/** The ledger of a new consumer, placed where its `deliver` says. */
export async function startLedger(host: ConsumerHost, settings: Settings): Promise<Ledger> {
  const ledger = new Ledger(settings);
  const { deliver } = settings;
  if (deliver === "all") return ledger;
  // Appends called before this one count as old, and the position is never ahead of what is durable.
  await host.flush();
  if (typeof deliver === "object") {
    ledger.next = Math.max(1, "from" in deliver ? deliver.from : await host.firstSeqSince(deliver.since));
    return ledger;
  }
  const { lastSeq } = await host.state();
  const newest = new Map<string, number>();
  if (deliver !== "new" && lastSeq > 0) {
    await host.visit({ from: 1, to: lastSeq, filter: ledger.filter, reverse: true }, (seq, subject) => {
      if (!newest.has(subject)) newest.set(subject, seq);
      return deliver === "lastPerSubject";
    });
  }
  const picks = [...newest.values()].reverse();
  ledger.next = picks[0] ?? lastSeq + 1;
  if (deliver === "lastPerSubject") {
    ledger.picks = picks;
    ledger.picksTo = lastSeq;
  }
  return ledger;
}

/** How far a consumer has come, leaving out whatever the stream has since removed. */
export async function stateOf(host: ConsumerHost, ledger: Ledger): Promise<ConsumerState> {
  const { delivered, next, tailStart, filter } = ledger;
  const [unsettled, picks, tail] = await Promise.all([
    host.living([...ledger.pending.keys()]),
    host.living(ledger.picksFrom(next)),
    host.count(tailStart, filter),
  ]);
  // Only a workqueue's consumer whose filter has changed has pending messages ahead of it.
  const countedTwice = unsettled.filter((seq) => {
    const subject = ledger.pending.get(seq)?.subject;
    return seq >= next && (subject === undefined || ledger.matches(subject));
  });
  return {
    delivered,
    ackFloor: unsettled.reduce((floor, seq) => Math.min(floor, seq - 1), Math.min(delivered, next - 1)),
    ackPending: unsettled.length,
    pending: Math.max(0, picks.length + tail - countedTwice.length),
  };
}
