// Faults that the model has found, each cut down to its cause.

import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { collect } from "../support/stores.js";
import { simulate } from "./simulation.js";

const open = (disk, options = {}) => FileStore.open("/store", options, { disk, clock: new SimulatedClock() });
const play = (...steps) =>
  simulate({ seed: 1, syncMode: "always", streams: { S: { retention: "limits", config: {} } }, steps });

it("reports no damage after a crash anywhere in the making of a store", async () => {
  for (let after = 0; after < 50; after++) {
    await expect(play({ type: "crash", crash: { how: "kill", after }, inRecovery: [] })).resolves.toBeDefined();
  }
});

it("stores the first dead letter of a small queue on a full disk", async () => {
  const step = { type: "fillAndEmpty", stream: "S", disk: { freePages: 3 }, size: 700, ways: ["workOff"] };
  const streams = { S: { retention: "workqueue", config: {} } };
  await expect(simulate({ seed: 1, syncMode: "always", streams, steps: [step] })).resolves.toBeDefined();
});

it("redelivers after a restart though the clock was set back a year", async () => {
  const played = play(
    { type: "append", stream: "S", appends: [{ messages: [{ subject: "a.1", size: 40 }] }] },
    { type: "consume", stream: "S", consumer: "A", replies: ["nak"] },
    { type: "jump", ms: -365 * 86_400_000 },
  );
  await expect(played).resolves.toBeDefined();
});

it.each([
  ["a subject's limit", { maxMessagesPerSubject: 1 }, {}],
  ["a rollup", {}, { rollup: true }],
])("never keeps an append without %s when a read fails under interval sync", async (_name, config, options) => {
  const disk = new SimulatedDisk();
  const first = await open(disk);
  const written = await first.stream("S", config);
  await written.append("a", "old");
  await written.seal();
  await first.close();

  const stream = await (await open(disk, { sync: { intervalMs: 50 } })).stream("S");
  await stream.subjects();
  disk.intercept = ({ call }) => (call === "read" ? "EIO" : undefined);
  await stream.append("a", "new", options).catch((error) => expect(error.code).toBe("IO"));
  disk.intercept = undefined;
  await stream.flush();
  expect(await collect(stream.read())).toHaveLength(1);
});

it("makes a consumer's deletion durable when it is repeated after a failed folder sync", async () => {
  for (let seed = 0; seed < 10; seed++) {
    const disk = new SimulatedDisk({ seed });
    const stream = await (await open(disk)).stream("S");
    await stream.consumer("A");
    disk.intercept = ({ call }) => (call === "syncFolder" ? "EIO" : undefined);
    await expect(stream.deleteConsumer("A")).rejects.toMatchObject({ code: "IO" });
    disk.intercept = undefined;
    await stream.deleteConsumer("A");
    expect(await (await (await open(disk.powerCut())).stream("S")).consumerNames()).toEqual([]);
  }
});

it("knows a rebuilt block from its copy, though nothing has been written to it", async () => {
  const disk = new SimulatedDisk(1);
  const stream = await (await open(disk, { sync: "inline" })).stream("S");
  await stream.append("a", "kept");
  // The first fault makes the block need rebuilding, and the second ends the next append once the new file is in place.
  for (const failing of ["sync", "syncFolder"]) {
    disk.intercept = ({ call }) => (call === failing ? "EIO" : undefined);
    await expect(stream.append("a", "refused")).rejects.toMatchObject({ code: "IO" });
  }
  disk.intercept = undefined;
  await disk.idle();
  disk.displace("/store/streams/S", true);
  await expect(stream.flush()).rejects.toThrow(/Stopped writing/);
});

it.each([{}, null])("lets a tombstone expire early after the clock went back (compaction: %o)", async (compaction) => {
  const append = (size) => ({ type: "append", stream: "S", appends: [{ messages: [{ subject: "a.1", size }] }] });
  const update = (config) => ({ type: "update", stream: "S", config });
  const history = play(
    update({ compaction: { minDirtyRatio: 1, tombstoneRetentionMs: 1000 } }),
    append(40),
    { type: "jump", ms: -10_000 },
    append(null),
    { type: "jump", ms: 10_000 },
    { type: "check" },
    update({ maxAgeMs: 5000, compaction }),
    { type: "check" },
  );
  await expect(history).resolves.toBeDefined();
});

it("makes the erasing of a key that has no value durable, with interval sync", async () => {
  const steps = [
    { type: "bucket", changes: [{ key: "k.*", size: 20 }] },
    { type: "bucket", changes: [{ key: "k1", size: 20 }], erase: true },
    { type: "append", stream: "S", appends: [{ messages: [{ subject: "a.1", size: 40 }] }] },
  ];
  const streams = { S: { retention: "limits", config: {} }, T: { retention: "limits", config: {} } };
  const history = { seed: 1480713671, syncMode: "interval", busyCommits: 1, canWriteThrough: true, streams, steps };
  await expect(simulate(history)).resolves.toBeDefined();
});

it.each(["raises the limit", "opens again", "flushes"])(
  "makes the evictions that a failed read put off before it %s",
  async (next) => {
    const disk = new SimulatedDisk();
    const first = await open(disk);
    const written = await first.stream("S", { maxMessages: 1 });
    await written.append("a", "old");
    await written.seal();
    await first.close();

    const store = await open(disk, { sync: { intervalMs: 50 } });
    let stream = await store.stream("S");
    disk.intercept = ({ call }) => (call === "read" ? "EIO" : undefined);
    await stream.append("a", "new");
    await expect(stream.flush()).rejects.toMatchObject({ code: "IO" });
    disk.intercept = undefined;
    if (next === "raises the limit") await stream.update({ maxMessages: 10 });
    else if (next === "flushes") await stream.flush();
    else stream = await store.close().then(async () => (await open(disk)).stream("S"));
    expect((await collect(stream.read())).map((message) => message.text())).toEqual(["new"]);
  },
);

it("reports no damage when a rewrite finds that the store has been moved", async () => {
  const batch = (...sizes) => ({ messages: sizes.map((size) => ({ subject: "a.1", size })) });
  const history = play(
    { type: "append", stream: "S", appends: [batch(5000, 40, 40)] },
    { type: "fillDisk", freePages: 0 },
    { type: "delete", stream: "S", back: 17 },
    { type: "displace", stream: "S", what: "store", leaveCopy: false, appends: [batch(0), batch(5000, 5000)] },
  );
  await expect(history).resolves.toBeDefined();
});

it("writes no journal in a copy that has taken the place of the stream's folder", async () => {
  const history = play(
    { type: "append", stream: "S", appends: [{ messages: [{ subject: "a.1", size: 40, delayMs: 100_000 }] }] },
    { type: "drain", stream: "S", consumer: "A" },
    { type: "displace", stream: "S", what: "stream", leaveCopy: true, appends: [] },
  );
  await expect(history).resolves.toBeDefined();
});

it("compacts an old message when a clock that was set back returns to its arrival", async () => {
  const clock = new SimulatedClock();
  const store = await FileStore.open("/store", {}, { disk: new SimulatedDisk(), clock });
  const stream = await store.stream("S", { compaction: { minLagMs: 500 } });
  const textsAfterCompaction = async () => {
    await stream.compact();
    return (await collect(stream.read())).map((message) => message.text());
  };
  await stream.append("a", "old");
  await clock.advance(6000);
  await stream.compact();
  clock.jump(-10_000);
  await stream.append("a", "new");
  expect(await textsAfterCompaction()).toEqual(["old", "new"]);
  await clock.advance(4000);
  expect(await textsAfterCompaction()).toEqual(["new"]);
});

it("returns no expired message from a read-only store that finds a block rewritten during the read", async () => {
  const [disk, clock] = [new SimulatedDisk(), new SimulatedClock()];
  const written = await (await open(disk)).stream("S", { compression: "none" });
  await written.append("a", "kept");
  await written.append("a", "expires", { ttlMs: 1000 });
  await written.seal();
  await written.update({ compression: "gzip" });
  const options = { readOnly: true, cacheBytes: 0 };
  const stream = await (await FileStore.open("/store", options, { disk: disk.forAnotherProcess(), clock })).stream("S");
  await clock.advance(1000);
  expect((await stream.state()).messages).toBe(1);
  await written.recompress();
  // At a rotation the reader closes its idle files, and so comes to open the new one.
  await written.append("a", "later");
  await written.seal();
  const messages = (await collect(stream.read().batches())).flat();
  expect(messages.map((message) => message.text())).toEqual(["kept", "later"]);
});

it.each([
  ["deletion", "unlink", (stream) => stream.deleteConsumer("A")],
  ["creation", "syncFolder", (stream) => stream.consumer("B").catch((error) => expect(error.code).toBe("IO"))],
])("leaves no journal in clear when it encrypts after a consumer's %s has failed", async (_name, failing, change) => {
  const [disk, damage] = [new SimulatedDisk(), []];
  const store = await open(disk, { onEvent() {} });
  const stream = await store.stream("S", { retention: "interest" });
  await stream.consumer("A");
  disk.intercept = ({ call, path }) => (call === failing && path.includes("/consumers") ? "EIO" : undefined);
  await change(stream);
  disk.intercept = undefined;
  const encryption = { key: Buffer.alloc(32, 1) };
  await store.encrypt(encryption);
  await store.close();
  const reopened = await open(disk, { encryption, onEvent: (event) => event.type === "damage" && damage.push(event) });
  expect((await (await reopened.stream("S")).verify()).ok).toBe(true);
  expect(damage).toEqual([]);
});
