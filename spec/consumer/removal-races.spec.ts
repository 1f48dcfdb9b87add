// Checks that a fetch which does not wait still returns what is due when the message in front goes during that fetch.

import { describe, expect, it } from "vitest";
import { range } from "../support/stores.js";
import { Rig, seqs } from "./rig.js";

/** Each seed orders the disk's calls in its own way, and so puts the removal at another point of the fetch. */
const SEEDS = range(1, 12);

async function started(seed, config) {
  const rig = await Rig.open({}, {}, seed);
  const consumer = await rig.stream.consumer("c", config);
  await rig.fill(2);
  return { rig, consumer };
}

describe.each([
  ["its key", { ordered: true }, {}],
  ["the only place in the batch", {}, { max: 1 }],
  ["the only place under maxAckPending", { maxAckPending: 1 }, {}],
])("a message that holds %s", (_what, config, options) => {
  it.each(["first", "second"])("gives way to the next if it is removed during its %s delivery", async (which) => {
    const outcomes = new Set();
    for (const seed of SEEDS) {
      const { rig, consumer } = await started(seed, config);
      if (which === "second") await (await consumer.fetch(options))[0].nak();
      const [, deliveries] = await Promise.all([rig.stream.delete(1), consumer.fetch(options)]);
      expect(deliveries, `seed ${seed}`).toHaveLength(1);
      outcomes.add(deliveries[0].seq);
    }
    expect(outcomes).toContain(2);
  });
});

it("fills a batch with the message whose key was freed while the batch was being recorded", async () => {
  for (const seed of SEEDS) {
    const { rig, consumer } = await started(seed, { ordered: true });
    await rig.stream.append("b", "");
    const [, deliveries] = await Promise.all([rig.stream.delete(1), consumer.fetch()]);
    expect(deliveries.map(({ subject }) => subject).sort(), `seed ${seed}`).toEqual(["a", "b"]);
  }
});

it("returns a message whose key was freed while the fetch was finding nothing new", async () => {
  const rig = await Rig.open({}, { sync: { intervalMs: 1000 } });
  const consumer = await rig.stream.consumer("c", { ordered: true, subjects: "a" });
  await rig.fill(2);
  const [first] = await consumer.fetch();
  // The fetch has to wait for this append to be synced, and the ack comes in that time.
  await rig.stream.append("b", "");
  rig.disk.intercept = () => void first.ack();
  expect(seqs(await consumer.fetch())).toEqual([2]);
});

it.each([{ ordered: true }, { maxAckPending: 1 }])(
  "returns the message behind one that the same fetch sends to the dead letters (%j)",
  async (config) => {
    const { rig, consumer } = await started(1, { ...config, maxDeliver: 1, deadLetter: "DEAD", ackWaitMs: 1000 });
    await consumer.fetch();
    rig.clock.jump(1000);
    expect(seqs(await consumer.fetch())).toEqual([2]);
  },
);

it("answers a fetch though every message is replaced before its delivery is recorded", async () => {
  const rig = await Rig.open({ maxMessages: 1 }, { sync: { intervalMs: 1000 } });
  const consumer = await rig.stream.consumer("c");
  await rig.fill(1);
  let appends = 0;
  rig.disk.intercept = ({ path }) => {
    if (path.includes("consumers") && ++appends < 1000) void rig.stream.append("a", "").then(() => rig.stream.flush());
  };
  await consumer.fetch();
  expect(appends).toBeLessThan(20);
});
