// Calls whose cost must not grow with the stream, measured by the files that they read.

import { expect, it } from "vitest";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { collect, seqs } from "../support/stores.js";

const batchOf = (count, subjectAt = (_) => "a") =>
  Array.from({ length: count }, (_, at) => ({ subject: subjectAt(at), data: "x".repeat(100) }));

async function blocksRead(disk, work) {
  const indexes = new Set();
  await disk.idle();
  disk.intercept = ({ call, path }) => {
    if (call === "read" && path.endsWith(".blk")) indexes.add(Number(/(\d+)\.blk$/.exec(path)[1]));
  };
  await work();
  disk.intercept = undefined;
  return [...indexes].sort((a, b) => a - b);
}

async function besideReader(blocks) {
  const disk = new SimulatedDisk();
  const { stream } = await openOn(disk);
  for (let at = 0; at < blocks; at++) await stream.appendBatch(batchOf(5)).then(() => stream.seal());
  const { stream: reader, events } = await openOn(disk, { readOnly: true });
  await reader.state();
  return { disk, stream, reader, events };
}

it("follows a rotation in a read-only store without reading the older blocks", async () => {
  const { disk, stream, reader, events } = await besideReader(10);
  for (let index = 11; index < 14; index++) {
    await stream.appendBatch(batchOf(5));
    await stream.seal();
    expect(await blocksRead(disk, () => reader.get(5 * index))).toEqual([index, index + 1]);
    expect(await reader.state()).toEqual(await stream.state());
  }
  expect([(await seqs(reader)).length, events]).toEqual([65, []]);
});

it.each([1, 2])("sees an erasure that no sealed block records, after %i rotations", async (rotations) => {
  const { stream, reader, events } = await besideReader(3);
  await collect(reader.read());
  for (let at = 1; at < rotations; at++) await stream.appendBatch(batchOf(5)).then(() => stream.seal());
  await stream.appendBatch(batchOf(5));
  await stream.delete(2, { erase: true });
  await stream.seal();
  expect(await reader.get(2)).toBeUndefined();
  expect([await reader.state(), events]).toEqual([await stream.state(), []]);
});

it("gives a stream's state without reading a large first message", async () => {
  const disk = new SimulatedDisk();
  const { stream, clock } = await openOn(disk, { cacheBytes: 0 });
  for (let at = 0; at < 3; at++) await stream.append("a", "x".repeat(100_000)).then(() => clock.advance(10));
  for (const firstSeq of [1, 2]) {
    const firstTime = (await stream.get(firstSeq)).timestamp;
    const check = async () => expect(await stream.state()).toMatchObject({ firstSeq, firstTime });
    expect(await blocksRead(disk, check)).toEqual([]);
    await stream.delete(firstSeq);
  }
});

it("counts a literal subject in the active block from its index", async () => {
  const disk = new SimulatedDisk();
  const { stream } = await openOn(disk, { cacheBytes: 0 });
  for (let at = 0; at < 4; at++) await stream.appendBatch(batchOf(400, (i) => (i % 4 === 0 ? "a" : "b")));
  const consumer = await stream.consumer("C", { subjects: ["a"] });
  expect((await consumer.state()).pending).toBe(400);
  await stream.delete(5);
  await stream.delete(6);
  await stream.append("a", "x");
  await stream.append("a", "x");
  expect((await consumer.state()).pending).toBe(401);
  const check = async () => expect(await stream.subjects("a")).toEqual(new Map([["a", 401]]));
  expect(await blocksRead(disk, check)).toEqual([]);
});
