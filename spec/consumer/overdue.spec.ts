// Checks that delayed messages go by due time, however late the worker is, and that none is accepted in vain.

import { expect, it } from "vitest";
import { Random } from "../support/random.js";
import { range } from "../support/stores.js";
import { code, Rig } from "./rig.js";

it.each(range(1, 24))("overdue messages come by due time (seed %i)", async (seed) => {
  const random = new Random(seed);
  const rig = await Rig.open({ retention: "workqueue" }, {}, seed);
  let consumer = await rig.stream.consumer("c", { ordered: seed % 2 === 0 });
  const due = new Map<number, number>();
  for (let left = 150; left > 0; left--) {
    const delayMs = random.below(4) === 0 ? undefined : 10_000 + random.below(5000);
    const { seq } = await rig.stream.append("a", "", { delayMs, key: "k" });
    if (delayMs) due.set(seq, rig.clock.now() + delayMs);
    if (random.below(10) === 0 && (await rig.stream.delete(seq))) due.delete(seq);
    // The consumer passes some of the messages before they are due.
    if (left > 75 && random.below(30) === 0) for (const job of await consumer.fetch()) await job.ack();
    await rig.pass(random.below(20));
  }
  rig.clock.jump(60_000);
  const order = [];
  for (let jobs = await consumer.fetch({ max: 3 }); jobs.length > 0; jobs = await consumer.fetch({ max: 3 })) {
    order.push(...jobs.map(({ seq }) => seq).filter((seq) => due.has(seq)));
    await Promise.all(jobs.map((job) => job.ack()));
    if (random.below(30) > 0) continue;
    await rig.restart();
    consumer = await rig.stream.consumer("c");
  }
  expect(order).toEqual([...due.keys()].sort((a, b) => due.get(a) - due.get(b)));
  expect(await rig.live()).toEqual([]);
});

it("refuses a delay that the message would not outlive", async () => {
  const { stream, clock } = await Rig.open({ maxAgeMs: 1000 });
  const refused = (call, limit) => expect(call).rejects.toMatchObject(code("INVALID_ARGUMENT", limit));
  await refused(stream.append("a", "", { delayMs: 1000 }), "maxAgeMs");
  await refused(
    stream.appendBatch([{ subject: "a", data: "", deliverAt: new Date(clock.now() + 600), ttlMs: 500 }]),
    "ttlMs",
  );
  await refused((await stream.producer()).send("a", "", { delayMs: 2000 }), "maxAgeMs");
  expect(await stream.append("a", "", { delayMs: 999 })).toMatchObject({ seq: 1 });
});
