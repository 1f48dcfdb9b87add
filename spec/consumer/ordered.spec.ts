// Checks that an ordered consumer works each pair of subject and key strictly in order, while the others go on.

import { describe, expect, it } from "vitest";
import { range } from "../support/stores.js";
import { code, Rig, seqs } from "./rig.js";

async function started(keys, config = {}, streamConfig = {}) {
  const rig = await Rig.open(streamConfig);
  const consumer = await rig.stream.consumer("c", { ordered: true, ...config });
  await rig.stream.appendBatch(keys.map((key) => ({ subject: "a", data: "", key })));
  return { rig, consumer };
}

describe("an ordered consumer", () => {
  it("gives out one message for each pair of subject and key, and keeps its turn through retries", async () => {
    const { rig, consumer } = await started(["x", "x", "", undefined, undefined], { backoffMs: [100] });
    await rig.stream.append("b", "", { key: "x" });
    const first = await consumer.fetch();
    expect(seqs(first)).toEqual([1, 3, 4, 6]);
    await Promise.all([first[0].nak(), first[2].ack()]);
    expect(seqs(await consumer.fetch())).toEqual([5]);
    expect(await consumer.state()).toMatchObject({ pending: 1, ackPending: 4, retrying: 1, ackFloor: 0 });
    await rig.pass(100);
    const [again, ...none] = await consumer.fetch();
    expect([again.seq, none]).toEqual([1, []]);
    const waiting = consumer.fetch({ waitMs: 1000 });
    await again.ack();
    expect(seqs(await waiting)).toEqual([2]);
  });

  it("goes on past a stuck key with a long backlog, and then works that in order, through a crash too", async () => {
    const keys = range(1, 2600).map((seq) => (seq % 500 === 0 ? `other ${seq}` : "stuck"));
    const { rig, consumer } = await started(keys, { maxAckPending: 10 });
    expect(seqs(await consumer.fetch())).toEqual([1, 500, 1000, 1500, 2000, 2500]);
    await rig.crash();
    const resumed = await rig.stream.consumer("c");
    const heads = await resumed.fetch();
    expect(seqs(heads)).toEqual([1, 500, 1000, 1500, 2000, 2500]);
    // A queue lists about a thousand messages, so these removals make it look up the rest twice.
    await rig.stream.purge({ key: "stuck", beforeSeq: 1020 });
    await Promise.all(heads.map((head) => head.ack()));
    const given = [];
    for (let batch = await resumed.fetch(); batch.length > 0; batch = await resumed.fetch()) {
      given.push(seqs(batch));
      await batch[0].ack();
      if (batch[0].seq === 1040) await rig.stream.purge({ beforeSeq: 2590 });
    }
    expect(given).toEqual([...range(1020, 1040), ...range(2590, 2600)].map((seq) => [seq]));
    expect(await resumed.state()).toMatchObject({ pending: 0, ackPending: 0 });
  });

  it.each([undefined, "DEAD"])(
    "moves a key on when a message runs out of deliveries (dead letters: %s)",
    async (deadLetter) => {
      const { consumer } = await started(["x", "x"], { maxDeliver: 1, deadLetter });
      await (await consumer.fetch())[0].nak();
      expect(seqs(await consumer.fetch())).toEqual([2]);
    },
  );

  it("lets a worker finish a message that has been replaced before the next one goes out", async () => {
    const { rig, consumer } = await started(["x"], {}, { maxMessagesPerSubject: 1 });
    const [first] = await consumer.fetch();
    await rig.stream.append("a", "", { key: "x" });
    expect(await consumer.fetch()).toEqual([]);
    await first.nak(5000);
    expect(seqs(await consumer.fetch())).toEqual([2]);
  });

  it("puts a delayed message in its key's order once it is due", async () => {
    const { rig, consumer } = await started(["x"]);
    await rig.stream.appendBatch([20, 10, undefined].map((delayMs) => ({ subject: "a", data: "", key: "x", delayMs })));
    await (await consumer.fetch())[0].ack();
    await rig.pass(20);
    for (const seq of [3, 2, 4]) {
      const batch = await consumer.fetch();
      expect(seqs(batch)).toEqual([seq]);
      await batch[0].ack();
    }
  });

  it("can be switched on and off", async () => {
    const { rig, consumer } = await started(["x", "x", "x", "x", "x"], { ordered: null });
    const early = await consumer.fetch({ max: 2 });
    await rig.stream.consumer("c", { ordered: true });
    await early[0].ack();
    expect(await consumer.fetch()).toEqual([]);
    await early[1].ack();
    expect(seqs(await consumer.fetch())).toEqual([3]);
    await rig.stream.consumer("c", { ordered: false });
    expect(seqs(await consumer.fetch())).toEqual([4, 5]);
  });

  it.each(["all", "none"] as const)("is refused with ack %s", async (ack) => {
    await expect(started(["x"], { ack })).rejects.toMatchObject(code("INVALID_CONFIG", "ordered"));
  });
});
