// The zeros that a busy stream keeps past the end of its active block, and of its journals.

import { describe, expect, it } from "vitest";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";

const STREAM = "/store/streams/S";
const BLOCK = `${STREAM}/msgs/1.blk`;
const JOURNAL = `${STREAM}/consumers/C`;
const BUSY = 40;

const fileAt = (disk, path) => disk.snapshot().get(path);
const zerosIn = (disk, path) => fileAt(disk, path).length - 1 - fileAt(disk, path).findLastIndex((byte) => byte !== 0);
const zeroedBytes = async (store) => (await store.usage()).streams[0].zeroedBytes;

async function appendSingly(stream, count, data = "x".repeat(100)) {
  for (let at = 0; at < count; at++) await stream.append("a", data);
}

async function busy(options = {}, config = undefined, disk = new SimulatedDisk()) {
  const opened = await openOn(disk, options, config);
  await appendSingly(opened.stream, BUSY);
  return { disk, ...opened };
}

async function overwrite(disk, path, bytes, position) {
  const file = await disk.open(path, "write");
  await file.write(bytes, position);
  await file.close();
}

describe.each([
  ["always", true],
  ["always", false],
  ["inline", true],
])("with sync %s (a disk that can write through: %s)", (sync, canWriteThrough) => {
  it("commits into zeros, shows them, and recovers from a power cut with nothing trimmed", async () => {
    const { disk, store, stream } = await busy(
      { sync },
      undefined,
      Object.assign(new SimulatedDisk(), { canWriteThrough }),
    );
    const { length } = fileAt(disk, BLOCK);
    await appendSingly(stream, 10);
    expect(fileAt(disk, BLOCK).length).toBe(length);
    expect(await zeroedBytes(store)).toBe(zerosIn(disk, BLOCK));
    expect(zerosIn(disk, BLOCK)).toBeGreaterThan(50_000);
    expect((await stream.verify()).ok).toBe(true);

    const after = await openOn(disk.powerCut());
    expect([(await after.stream.state()).messages, after.events]).toEqual([BUSY + 10, []]);
    expect(await zeroedBytes(after.store)).toBe(0);
  });
});

it("writes no zeros for a trickle, for large commits, or with interval sync", async () => {
  const trickle = await openOn(new SimulatedDisk());
  for (let at = 0; at < 2 * BUSY; at++) await appendSingly(trickle.stream, 1).then(() => trickle.clock.advance(100));
  const bulk = await openOn(new SimulatedDisk());
  await appendSingly(bulk.stream, BUSY, "x".repeat(10_000));
  const interval = await openOn(new SimulatedDisk(), { sync: { intervalMs: 10 } });
  for (let at = 0; at < BUSY; at++) await appendSingly(interval.stream, 1).then(() => interval.stream.flush());
  for (const { store } of [trickle, bulk, interval]) expect(await zeroedBytes(store)).toBe(0);
});

it("gives the zeros back at a close, and when the stream falls quiet", async () => {
  const [closed, quiet] = [await busy(), await busy()];
  await closed.store.close();
  await quiet.clock.advance(31_000);
  await quiet.disk.idle();
  expect([zerosIn(closed.disk, BLOCK), zerosIn(quiet.disk, BLOCK)]).toEqual([0, 0]);
});

it("gives the zeros back before the next block is made", async () => {
  const { disk, stream } = await busy();
  let zeros = -1;
  disk.intercept = ({ call, path }) => {
    if (call === "create" && path.endsWith("2.blk.tmp")) zeros = zerosIn(disk, BLOCK);
  };
  await stream.seal();
  expect(zeros).toBe(0);
});

it("trims a torn write among the zeros, and keeps only its own bytes aside", async () => {
  const { disk } = await busy();
  const end = fileAt(disk, BLOCK).length - zerosIn(disk, BLOCK);
  await overwrite(disk, BLOCK, Buffer.from("torn"), end + 600);
  const { stream, events } = await openOn(disk.kill());
  expect(events).toMatchObject([{ type: "trimmed", bytes: 604 }]);
  expect((await stream.state()).messages).toBe(BUSY);
});

it("does not take frames that have turned to zeros for a zeroed tail", async () => {
  const { disk } = await busy();
  await overwrite(disk, BLOCK, Buffer.alloc(512), 1024);
  expect((await openOn(disk.kill())).events).toMatchObject([{ type: "damage" }]);

  const plain = new SimulatedDisk();
  const { stream } = await openOn(plain);
  const start = fileAt(plain, BLOCK).length;
  await appendSingly(stream, 1);
  await overwrite(plain, BLOCK, Buffer.alloc(fileAt(plain, BLOCK).length - start), start);
  expect((await openOn(plain.kill())).events).toMatchObject([{ type: "trimmed" }]);
});

it("lets a read-only process see frames that change no length, and back them up without the zeros", async () => {
  const { disk, stream } = await busy();
  const reader = await openOn(disk, { readOnly: true });
  for (let seq = BUSY + 1; seq < BUSY + 4; seq++) {
    await appendSingly(stream, 1);
    expect((await reader.stream.state()).lastSeq).toBe(seq);
  }
  expect([(await reader.stream.verify()).ok, reader.events]).toEqual([true, []]);
  await reader.store.backup("/copy");
  expect(zerosIn(disk, "/copy/streams/S/msgs/1.blk")).toBe(0);
  expect((await (await openOn(disk, {}, undefined, "/copy")).stream.state()).messages).toBe(BUSY + 3);
});

it("stores as much on a small disk as it would with no zeros", async () => {
  const disk = new SimulatedDisk();
  const { stream } = await openOn(disk);
  disk.capacity = disk.usedBytes + 5 * 4096;
  await expect(appendSingly(stream, 1000)).rejects.toMatchObject({ code: "DISK_FULL" });
  expect(6 * 4096 - fileAt(disk, BLOCK).length + zerosIn(disk, BLOCK)).toBeLessThan(200);
});

it.each([
  ["another stream's append", (_, other) => other.append("a", "x".repeat(30_000))],
  ["a new stream", (store) => store.stream("U")],
])("gives the zeros up on a full disk for %s", async (_, write) => {
  const { disk, store } = await busy();
  const other = await store.stream("T");
  disk.capacity = disk.usedBytes;
  await write(store, other);
  expect(zerosIn(disk, BLOCK)).toBe(0);
});

it("keeps the zeros within maxDiskBytes, even when that is lowered", async () => {
  const { disk, store, stream } = await busy();
  await stream.update({ maxDiskBytes: 65_536 });
  const peak = disk.watchPeak(STREAM);
  await appendSingly(stream, 400);
  expect(peak()).toBeLessThanOrEqual(65_536);
  expect((await store.usage()).streams[0].diskBytes).toBeLessThanOrEqual(65_536);
});

it("gives a busy journal zeros too, which recovery passes over and a close removes", async () => {
  for (const crashes of [true, false]) {
    const { disk, store, stream } = await busy();
    for (const delivery of await (await stream.consumer("C")).fetch({ max: BUSY })) await delivery.ack();
    expect(zerosIn(disk, JOURNAL)).toBeGreaterThan(4096);
    if (!crashes) await store.close();
    if (!crashes) expect(zerosIn(disk, JOURNAL)).toBeLessThan(16);
    const after = await openOn(disk.powerCut());
    expect(await (await after.stream.consumer("C")).state()).toMatchObject({ pending: 0, ackPending: 0 });
    expect(after.events).toEqual([]);
  }
});

it("does not fail a write for its own zeros when another write has just given them back", async () => {
  for (let seed = 1; seed <= 4; seed++) {
    const disk = new SimulatedDisk({ seed });
    const { store } = await openOn(disk);
    const streams = await Promise.all(["A", "B", "C", "D"].map((name) => store.stream(name)));
    // The streams become busy in the same instant, on a disk with room for their messages but for no zeroed tail.
    for (const stream of streams) await appendSingly(stream, 31);
    disk.capacity = disk.usedBytes + 8 * 4096;
    await Promise.all(streams.map((stream) => appendSingly(stream, 2)));
    for (const stream of streams) expect((await stream.state()).messages).toBe(33);
  }
});
