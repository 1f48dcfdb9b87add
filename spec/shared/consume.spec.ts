// A client's `consume` loop, for which the holder reads ahead.

import { expect, it } from "vitest";
import { fill, range } from "../support/stores.js";
import { simulatedOpeners } from "./simulated.js";

async function queue(config = {}, retention = "limits") {
  const { processes, inTime } = await simulatedOpeners(3);
  const streams = [];
  for (const { store } of processes) streams.push(await store.stream("S", { retention }));
  await fill(streams[0], 100);
  const consumers = [];
  for (const stream of streams) consumers.push(await stream.consumer("c", config));
  const loops = consumers.map((consumer) => consumer.consume()[Symbol.asyncIterator]());
  const take = async (from, count = 1) => {
    const deliveries = [];
    while (deliveries.length < count) deliveries.push((await loops[from].next()).value);
    return deliveries;
  };
  return { processes, streams, consumers, take, inTime };
}

const seqsOf = (deliveries) => deliveries.map(({ seq }) => seq);

it("takes no disk call for a message that has been read ahead", async () => {
  const { processes, take } = await queue();
  await take(1);
  const before = processes[0].disk.operations;
  expect(seqsOf(await take(1, 99))).toEqual(range(2, 100));
  expect(processes[0].disk.operations).toBe(before);
});

it("leaves what has been read ahead to other workers and to removals, and counts none of it when it dies", async () => {
  const { processes, streams, consumers, take, inTime } = await queue();
  await take(1, 2);
  expect(await consumers[2].state()).toMatchObject({ ackPending: 2, pending: 98 });
  await streams[2].delete(3);
  expect(seqsOf([...(await take(2)), ...(await take(1))])).toEqual([4, 5]);
  processes[1].kill();
  await inTime(streams[2].append("a", ""));
  const counts = (await consumers[2].fetch({ max: 5 })).map(({ seq, deliveryCount }) => [seq, deliveryCount]);
  expect(Object.fromEntries(counts)).toEqual({ 1: 2, 2: 2, 5: 2, 6: 1, 7: 1 });
});

it.each(["limits", "workqueue", "interest"])(
  "keeps the leases and acks that a killed holder had yet to record, with retention by %s",
  async (retention) => {
    const { processes, streams, consumers, take, inTime } = await queue({}, retention);
    if (retention === "interest") await fill(streams[0], 100);
    const [first, acked, refused] = await take(1, 3);
    const [lost] = await take(0);
    const [held] = await take(2);
    processes[0].kill();
    await inTime(Promise.all([acked.ack(), refused.nak()]));
    const others = await consumers[1].fetch({ max: 200 });
    const rest = range(held.seq + 1, first.seq + 99);
    expect(seqsOf(others).sort((a, b) => a - b)).toEqual([refused.seq, lost.seq, ...rest]);
    expect(others.find(({ seq }) => seq === refused.seq).deliveryCount).toBe(2);
    await Promise.all([first, held, ...others].map((delivery) => delivery.ack()));
    expect(await consumers[1].state()).toMatchObject({ ackPending: 0, pending: 0 });
  },
);

it("keeps an ack for an unrecorded delivery whose lease has run out", async () => {
  const { processes, consumers, take, inTime } = await queue({ ackWaitMs: 1 });
  const [, , late] = await take(1, 3);
  processes[0].kill();
  await inTime(consumers[2].state());
  await late.ack();
  expect(seqsOf(await consumers[1].fetch({ max: 200 }))).toEqual(expect.not.arrayContaining([late.seq]));
});

it("lets a late ack cover the earlier deliveries after a kill, if one ack stands for all", async () => {
  const { processes, consumers, take, inTime } = await queue({ ack: "all", ackWaitMs: 1 });
  const [, , , late] = await take(1, 4);
  processes[0].kill();
  await inTime(consumers[2].state());
  await late.ack();
  expect(seqsOf(await consumers[1].fetch({ max: 200 }))).toEqual(range(5, 100));
});

it("repeats nothing after a kill if the consumer takes no acks", async () => {
  const { processes, take, inTime } = await queue({ ack: "none" });
  await take(1, 3);
  processes[0].kill();
  expect(seqsOf(await inTime(take(1, 2)))).toEqual([4, 5]);
});
