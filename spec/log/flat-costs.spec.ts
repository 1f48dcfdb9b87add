// Calls whose cost must not grow with the stream, measured by the files that they read.

import { randomBytes } from "node:crypto";
import { expect, it } from "vitest";
import { Random } from "../support/random.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { collect, seqs, testStore } from "../support/stores.js";
import { watchedDisk } from "../support/watched-disk.js";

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

it("takes in blocks that were made and sealed between two read-only calls, without reading the older ones", async () => {
  const { disk, stream, reader, events } = await besideReader(10);
  for (let at = 0; at < 3; at++) await stream.appendBatch(batchOf(5)).then(() => stream.seal());
  await stream.appendBatch(batchOf(5));
  await stream.delete(58);
  await stream.purge({ beforeSeq: 6 });
  await stream.seal();
  const read = await blocksRead(disk, () => reader.get(70));
  expect(read).toEqual([11, 12, 13, 14, 15]);
  expect([await reader.state(), await seqs(reader), events]).toEqual([await stream.state(), await seqs(stream), []]);
});

it.each([1, 2, 3])(
  "sees an erasure that was carried out before its record was sealed, after %i rotations",
  async (rotations) => {
    const { stream, reader, events } = await besideReader(3);
    await collect(reader.read());
    for (let at = 1; at < rotations; at++) await stream.appendBatch(batchOf(5)).then(() => stream.seal());
    await stream.appendBatch(batchOf(5));
    await stream.delete(2, { erase: true });
    await stream.seal();
    expect(await reader.get(2)).toBeUndefined();
    expect([await reader.state(), events]).toEqual([await stream.state(), []]);
  },
);

it("counts right when a missed block was sealed after the floor had moved into the active one", async () => {
  const disk = new SimulatedDisk();
  const { stream } = await openOn(disk, {}, { blockSize: 4096 });
  const { stream: reader } = await openOn(disk, { readOnly: true });
  // An id keeps its block from being deleted once the floor has passed it.
  for (const id of ["a", "b"]) await stream.appendBatch(batchOf(20), { id });
  disk.intercept = ({ call, path }) => (call === "create" && path.endsWith("2.blk.tmp") ? "EIO" : undefined);
  await stream.appendBatch(batchOf(20));
  await disk.idle();
  disk.intercept = undefined;
  await stream.purge({ beforeSeq: 51 });
  await disk.idle();
  expect(await reader.state()).toEqual({ ...(await stream.state()), messages: 10 });
});

it.each([1, 2])("keeps a read-only store's totals right, however late the seals come (seed %i)", async (seed) => {
  const random = new Random(seed);
  const disk = new SimulatedDisk();
  const { stream } = await openOn(disk, {}, { blockSize: 4096 });
  const { stream: reader, events } = await openOn(disk, { readOnly: true });
  for (let round = 0; round < 25; round++) {
    // Calls that are made together outrun the sealing, so a seal leaves out messages that later blocks remove.
    let { lastSeq } = await stream.state();
    const calls = Array.from({ length: 1 + random.below(8) }, () => {
      const [kind, seq] = [random.below(8), Math.max(1, lastSeq - random.below(60))];
      if (kind === 0) return stream.purge({ beforeSeq: seq });
      if (kind === 1) return stream.delete(seq, { erase: random.below(2) === 0 });
      lastSeq += 20;
      return stream.appendBatch(batchOf(20));
    });
    await Promise.all(calls);
    await disk.idle();
    expect([await reader.state(), await seqs(reader)]).toEqual([await stream.state(), await seqs(stream)]);
  }
  expect(events).toEqual([]);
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

it.each(["active", "sealed"])("gives the state after an opening without reading a large batch (%s)", async (form) => {
  const { stream, reopen } = await testStore();
  await stream.appendBatch([randomBytes(500_000), "x"].map((data) => ({ subject: "a", data })));
  const firstTime = (await stream.get(1)).timestamp;
  if (form === "sealed") await stream.seal();
  const disk = watchedDisk();
  const reopened = await reopen(undefined, {}, { disk });
  expect(await reopened.state()).toMatchObject({ firstSeq: 1, firstTime });
  await reopened.delete(2);
  disk.reset();
  expect(await reopened.state()).toMatchObject({ messages: 1, firstSeq: 1, firstTime });
  expect(disk.bytesRead.size).toBe(0);
});

it("counts no subjects after a kill, or at an update that leaves the limit for each as it is", async () => {
  let disk = new SimulatedDisk();
  const first = await openOn(disk, {}, { maxMessagesPerSubject: 2 });
  for (let at = 0; at < 4; at++)
    await first.stream.appendBatch(batchOf(5, (i) => `k.${at}.${i}`)).then(() => first.stream.seal());
  await first.stream.update({ maxMessagesPerSubject: 1 });
  await first.store.close();
  await (await openOn(disk)).stream.append("k.new", "x");
  disk = disk.kill();
  const reads = [];
  disk.intercept = ({ call, path }) => void (call === "read" && path.endsWith("2.blk") && reads.push(path));
  const { stream } = await openOn(disk);
  await stream.update({ maxMessages: 1000 });
  // This is the read of the block's header.
  expect(reads).toHaveLength(1);
});

it("finishes the removals of a lowered limit for each subject after a kill at any step", async () => {
  for (let steps = 0, finished = false; !finished; steps++) {
    const disk = new SimulatedDisk();
    const { stream } = await openOn(disk, {}, { maxMessagesPerSubject: 3 });
    await stream.appendBatch(batchOf(3));
    const halted = disk.haltAfter(steps).then(() => false);
    finished = await Promise.race([halted, stream.update({ maxMessagesPerSubject: 1 }).then(() => true)]);
    const { stream: reopened } = await openOn(disk.kill());
    expect((await reopened.state()).messages).toBe(reopened.config.maxMessagesPerSubject);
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
