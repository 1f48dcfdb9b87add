// Checks that `redrive` moves each dead letter back exactly once.

import { expect, it } from "vitest";
import { code, Rig, seqs } from "../consumer/rig.js";
import { collect, range } from "../support/stores.js";

async function failed(count, options = {}, seed = 1) {
  const rig = await Rig.open({ retention: "workqueue" }, options, seed);
  const consumer = await rig.stream.consumer("c", { deadLetter: "DEAD" });
  const jobs = range(1, count).map((n) => ({
    subject: n % 2 ? "odd" : "even",
    data: `${n}`,
    id: `${n}`,
    key: "k",
    headers: { N: `${n}` },
  }));
  await rig.stream.appendBatch(jobs);
  for (const job of await consumer.fetch()) await job.term();
  return { rig, consumer, dead: await rig.store.stream("DEAD") };
}
const payloads = async (stream) => (await collect(stream.read())).map((message) => message.json());

it("moves the matches as they were, and can move them again when they fail again", async () => {
  const { rig, consumer, dead } = await failed(7);
  await dead.append("odd", "0");
  expect(await dead.redrive({ subjects: "odd", from: 2, limit: 2 })).toBe(2);
  const [first] = await consumer.fetch({ max: 1 });
  expect([first.subject, first.key, first.headers, first.deliveryCount]).toEqual(["odd", "k", { N: "3" }, 1]);
  await first.term();
  expect(await Promise.all([dead.redrive({ to: 2 }), dead.redrive()])).toEqual([2, 4]);
  expect(await payloads(rig.stream)).toEqual([5, 1, 2, 4, 6, 7, 3]);
  expect(await payloads(dead)).toEqual([0]);
});

it("keeps the dead letters that their stream refuses, or that have no stream to go to", async () => {
  const { rig, dead } = await failed(4);
  await rig.stream.update({ maxMessages: 2, discard: "new" });
  await expect(dead.redrive()).rejects.toMatchObject(code("STREAM_FULL"));
  await expect(dead.redrive({ limit: -1 })).rejects.toMatchObject(code("INVALID_ARGUMENT", "limit"));
  expect(await payloads(rig.stream)).toEqual([1, 2]);
  await rig.store.deleteStream("S");
  await expect(dead.redrive()).rejects.toMatchObject(code("NOT_FOUND", '"S"'));
  expect(seqs(await collect(dead.read()))).toEqual([3, 4]);
});

it.each(["always", { intervalMs: 100 }] as const)(
  "moves each once through a power cut at any step, however late it is run again (sync: %o)",
  async (sync) => {
    for (let step = 0, finished = false; !finished; step++) {
      const { rig, dead } = await failed(3, { sync }, step);
      finished = await Promise.race([dead.redrive().then(() => true), rig.disk.haltAfter(step).then(() => false)]);
      rig.clock.jump(30 * 86_400_000);
      await rig.crash();
      const reopened = await rig.store.stream("DEAD");
      await reopened.redrive();
      expect([await payloads(rig.stream), await payloads(reopened)], `step ${step}`).toEqual([[1, 2, 3], []]);
    }
  },
);
