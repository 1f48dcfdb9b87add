// Checks what a consumer makes of the deliveries that were out at a restart, a crash or a takeover.

import { expect, it } from "vitest";
import { simulatedOpeners } from "../shared/simulated.js";
import { Rig, seqs } from "./rig.js";

it("counts no delivery for a message that a loop had only read ahead at a crash", async () => {
  const rig = await Rig.open();
  await rig.fill(3);
  const loop = (await rig.stream.consumer("c")).consume()[Symbol.asyncIterator]();
  await (await loop.next()).value.ack();
  await rig.crash();
  expect(await (await rig.stream.consumer("c")).fetch()).toMatchObject([
    { seq: 2, deliveryCount: 1 },
    { seq: 3, deliveryCount: 1 },
  ]);
});

it.each(["restart", "crash"])("keeps a key waiting for a redelivery that is removed after a %s", async (how) => {
  const rig = await Rig.open();
  await rig.fill(3, ["a", "a", "b"]);
  await (await rig.stream.consumer("c", { ordered: true })).fetch({ max: 1 });
  await rig[how]();
  const consumer = await rig.stream.consumer("c");
  const [held] = await consumer.fetch({ max: 1 });
  await rig.stream.delete(held.seq);
  expect(seqs(await consumer.fetch())).toEqual([3]);
  await held.ack();
  expect(seqs(await consumer.fetch())).toEqual([2]);
});

it("keeps a key waiting for a message that was removed from under its worker before a takeover", async () => {
  const { processes, inTime } = await simulatedOpeners(2);
  const stream = await processes[1].store.stream("S");
  for (const data of ["1", "2"]) await stream.append("a", data);
  const consumer = await stream.consumer("c", { ordered: true });
  const [held] = await consumer.fetch();
  await stream.delete(held.seq);
  processes[0].kill();
  expect(await inTime(consumer.fetch())).toEqual([]);
  await held.ack();
  expect(seqs(await consumer.fetch())).toEqual([2]);
});
