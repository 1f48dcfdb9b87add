import { existsSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { FileStore } from "../../lib/index.js";
import { WritableStream } from "../../lib/local/writable-stream.js";
import { fillBlocks } from "../log/support.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { delayed, openOn } from "../support/simulated-store.js";
import { filesHolding, fill, flip, range, refusal, seqs } from "../support/stores.js";
import { SMALL_BLOCKS } from "./churn.js";

const ROLES = ["a lone writer", "a holder", "a client", "a read-only store"];
const incremental = { incremental: true };

async function open(dir, options, dependencies = {}) {
  const store = await FileStore.open(dir, options, dependencies);
  onTestFinished(() => store.close());
  return store;
}

/** Opens a store to write, and the opener that copies it. `beforeCall` runs before each of the copier's calls. */
async function inRole(role, options = {}, beforeCall = undefined) {
  const [dir, shared] = [tempFolder(), role === "a holder" || role === "a client"];
  const slow = beforeCall ? { disk: delayed(nodeDisk, beforeCall) } : {};
  const isWriter = role === "a lone writer" || role === "a holder";
  const store = await open(dir, { ...options, shared }, isWriter ? slow : {});
  const copier = isWriter ? store : await open(dir, { ...options, shared, readOnly: !shared }, slow);
  return { dir, store, copier, target: join(tempFolder(), "copy") };
}

function mockTime(change) {
  const now = performance.now.bind(performance);
  const mock = vi.spyOn(performance, "now").mockImplementation(() => change(now()));
  onTestFinished(() => mock.mockRestore());
}

async function countIn(store, name) {
  return (await store.streamNames()).includes(name) ? (await (await store.stream(name)).state()).messages : 0;
}

function fileOf({ contents }, path) {
  return contents.streams.find(({ name }) => name === "S").files.find((file) => file.path === path);
}

describe.each(ROLES)("a backup by %s", (role) => {
  it("is one instant of streams that are written in turn", async () => {
    const { store, copier, target } = await inRole(role);
    const names = ["B", "C", "A"];
    const streams = await Promise.all(names.map((name) => store.stream(name, SMALL_BLOCKS)));
    let isDone = false;
    const writing = (async () => {
      while (!isDone) for (const stream of streams) await stream.append("a", "x".repeat(200));
    })();
    for (const at of range(1, 4)) await copier.backup(`${target}${at}`);
    isDone = true;
    await writing;
    for (const at of range(1, 4)) {
      const copy = await open(`${target}${at}`, { readOnly: true });
      const counts = await Promise.all(names.map((name) => countIn(copy, name)));
      expect(counts).toEqual(counts.toSorted((a, b) => b - a));
      expect(counts[0] - counts[2]).toBeLessThanOrEqual(1);
    }
  });

  it.each([
    ["dead-lettered into a new stream", false],
    ["redriven", true],
  ])("has a job that is %s between its looks at the two streams", async (_, isRedrive) => {
    let [hasBegun, hasMoved] = [false, false];
    const { store, copier, target } = await inRole(role, {}, async (call, path) => {
      hasBegun ||= basename(path) === "copy";
      // The stream that the job goes to has been looked at, or found missing, and the one that it leaves has not.
      const isBetween = call === "list" && path.endsWith(join(isRedrive ? "LETTERS" : "JOBS", "msgs"));
      if (!hasBegun || !isBetween || hasMoved) return;
      hasMoved = true;
      await (letters ? letters.redrive() : job.term("failed"));
    });
    const jobs = await store.stream("JOBS", { retention: "workqueue" });
    const worker = await jobs.consumer("w", { deadLetter: "LETTERS" });
    await jobs.append("job", "precious");
    const [job] = await worker.fetch();
    if (isRedrive) await job.term("failed");
    const letters = isRedrive ? await store.stream("LETTERS") : undefined;
    await copier.backup(target);
    const copy = await open(target, { readOnly: true });
    expect([await countIn(copy, "JOBS"), await countIn(copy, "LETTERS")]).toEqual(isRedrive ? [1, 0] : [0, 1]);
  });

  it("drops what has been erased since the last", async () => {
    const { store, copier, target } = await inRole(role, { compression: "none" });
    const stream = await store.stream("S");
    await stream.appendBatch(["a", "a secret", "c"].map((data) => ({ subject: "a", data })));
    await stream.seal();
    await copier.backup(target, incremental);
    expect(filesHolding(target, "a secret")).toHaveLength(1);
    await stream.delete(2, { erase: true });
    await copier.backup(target, incremental);
    expect(filesHolding(target, "a secret")).toEqual([]);
  });

  it("copies again a block that was damaged at the last, and has been mended", async () => {
    const { dir, store, copier, target } = await inRole(role, { compression: "none", onEvent() {} });
    const stream = await store.stream("S");
    await fillBlocks(stream, 1, 300, 250);
    const [block, copy] = [dir, target].map((folder) => join(folder, "streams/S/msgs/1.blk"));
    const sound = readFileSync(block);
    flip(block, 20_000);
    for (const _ of range(1, 2)) await copier.backup(target, incremental);
    expect(readFileSync(copy).equals(sound)).toBe(false);
    await stream.repair();
    await copier.backup(target, incremental);
    expect([readFileSync(copy).equals(readFileSync(block)), readFileSync(block).equals(sound)]).toEqual([true, true]);
  });

  it("opens only with the present secret", async () => {
    const [retired, present] = [1, 2].map((byte) => ({ key: Buffer.alloc(32, byte) }));
    const { store, copier, target } = await inRole(role, { encryption: retired });
    await fill(await store.stream("S"), 2);
    await store.rotateKey(present);
    await copier.backup(target);
    await refusal(FileStore.open(target, { encryption: retired }), "WRONG_KEY");
    expect(await countIn(await open(target, { encryption: present }), "S")).toBe(2);
  });
});

describe.each(ROLES.slice(0, 3))("with interval sync, a backup by %s", (role) => {
  /** The writer's writes to the stream "A" wait for `beforeWrite`. */
  async function withSlowStream(beforeWrite) {
    const dir = tempFolder();
    const options = { sync: { intervalMs: 60_000 }, shared: role !== "a lone writer", onEvent() {} };
    const pause = (call, path) => call === "write" && path.startsWith(join(dir, "streams", "A")) && beforeWrite();
    const store = await open(dir, options, { disk: delayed(nodeDisk, pause) });
    const streams = [await store.stream("A"), await store.stream("B")];
    // Only an append that finds the stream ready is acknowledged at once.
    for (const stream of streams) await stream.append("a", "x").then(() => stream.flush());
    const copier = role === "a client" ? await open(dir, options) : store;
    return { streams, copier, target: join(tempFolder(), "copy") };
  }

  it("holds what was acknowledged before the call, and then lets the writer write behind again", async () => {
    let wait: Promise<unknown> | undefined;
    const { streams, copier, target } = await withSlowStream(() => wait);
    wait = sleep(300);
    await streams[0].append("a", "x");
    await copier.backup(target);
    expect(await countIn(await open(target, { readOnly: true }), "A")).toBe(2);
    let letWrite = () => {};
    wait = new Promise<void>((resolve) => {
      letWrite = resolve;
    });
    await streams[0].append("a", "x").finally(letWrite);
  });

  it("is one instant of streams that are written at different speeds", async () => {
    const { streams, copier, target } = await withSlowStream(() => sleep(20));
    let isDone = false;
    const writing = (async () => {
      while (!isDone) for (const stream of streams) await stream.append("a", "x").then(() => sleep(1));
    })();
    await copier.backup(target).finally(() => {
      isDone = true;
    });
    await writing;
    const copy = await open(target, { readOnly: true });
    expect([0, 1]).toContain((await countIn(copy, "A")) - (await countIn(copy, "B")));
  });

  it("is refused while the disk has no room for what was acknowledged", async () => {
    let isFull = false;
    const noRoom = Object.assign(new Error("no room"), { code: "ENOSPC" });
    const { streams, copier, target } = await withSlowStream(() => isFull && Promise.reject(noRoom));
    isFull = true;
    await streams[0].append("a", "x");
    await refusal(copier.backup(target), "DISK_FULL").finally(() => {
      isFull = false;
    });
    await copier.backup(target);
    expect(await countIn(await open(target, { readOnly: true }), "A")).toBe(2);
  });
});

describe("a backup", () => {
  it("never pairs a new limit with old messages, wherever the change falls", async () => {
    for (let calls = 0, hasChanged = true; hasChanged; calls += 3) {
      const disk = new SimulatedDisk();
      const { stream } = await openOn(disk, {}, { maxMessagesPerSubject: 5 });
      await stream.appendBatch(range(1, 5).map(() => ({ subject: "a", data: "x" })));
      let left = Number.POSITIVE_INFINITY;
      const lower = (_, path) =>
        path.startsWith("/store") && left-- === 0 && stream.update({ maxMessagesPerSubject: 1 });
      const { store } = await openOn(delayed(disk, lower), { readOnly: true });
      left = calls;
      await store.backup("/copy");
      hasChanged = left < 0;
      const copy = (await openOn(disk, {}, undefined, "/copy")).stream;
      expect((await copy.state()).messages, `after ${calls} calls`).toBe(copy.config.maxMessagesPerSubject);
    }
  });

  it("gets its turn after an encrypt beside streams that keep coming and going", async () => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk);
    await fill(stream, 2);
    const { encrypt } = WritableStream.prototype;
    let renewals = 0;
    // Whenever "S" is converted, the stream that is next in turn is deleted and made again.
    const spy = vi.spyOn(WritableStream.prototype, "encrypt").mockImplementation(async function (job) {
      if (this.name === "S" && renewals++ < 5) await store.deleteStream("T").then(() => store.stream("T"));
      return encrypt.call(this, job);
    });
    onTestFinished(() => spy.mockRestore());
    await store.stream("T");
    const encryption = { key: Buffer.alloc(32, 1) };
    await Promise.all([store.encrypt(encryption), store.backup("/copy")]);
    expect([renewals, await seqs((await openOn(disk, { encryption }, undefined, "/copy")).stream)]).toEqual([
      1,
      [1, 2],
    ]);
  });

  it("pauses a writer of its own process that never rests", async () => {
    const disk = new SimulatedDisk();
    let isDone = false;
    const slowly = (call) => call === "length" && !isDone && new Promise(setImmediate);
    const { store } = await openOn(delayed(disk, slowly));
    const streams = await Promise.all(range(1, 6).map((at) => store.stream(`T${at}`)));
    const writing = streams.map(async (stream) => {
      while (!isDone) await stream.append("a", "x").then(() => new Promise(setImmediate));
    });
    await store.backup("/copy").finally(() => {
      isDone = true;
    });
    await Promise.all(writing);
    expect(await (await openOn(disk, {}, undefined, "/copy")).store.streamNames()).toHaveLength(7);
  });

  it("pauses the writer for longer if its files take long to look at", async () => {
    const disk = new SimulatedDisk();
    let isDone = false;
    const slowly = (call, path) => call === "length" && path.endsWith(".blk") && !isDone && sleep(6);
    const { store } = await openOn(delayed(disk, slowly));
    const streams = await Promise.all(range(1, 6).map((at) => store.stream(`T${at}`)));
    const writing = streams.map(async (stream) => {
      while (!isDone) await stream.append("a", "x").then(() => sleep(1));
    });
    const snapshot = await store
      .snapshots()
      .take({ has: ({ length }) => length })
      .finally(() => {
        isDone = true;
      });
    await Promise.all(writing);
    expect(snapshot.contents.streams).toHaveLength(7);
  }, 30_000);

  it("by a client pauses a holder that never rests", async () => {
    let streams = [];
    const { store, copier, target } = await inRole("a client", {}, async (call, path) => {
      if (call !== "length" || !path.endsWith(".blk")) return;
      await Promise.race([Promise.all(streams.map((stream) => stream.append("a", "x"))), sleep(2)]);
    });
    streams = await Promise.all(["A", "B"].map((name) => store.stream(name)));
    await copier.backup(target);
    streams = [];
    expect(await countIn(await open(target, { readOnly: true }), "B")).toBeGreaterThan(0);
  });

  it("is refused, with the way out, if the files of another process never stand still", async () => {
    const disk = new SimulatedDisk();
    const writer = await openOn(disk);
    const streams = [writer.stream, await writer.store.stream("T")];
    let isBusy = false;
    const append = (call, path) =>
      isBusy && call === "length" && path.includes("/T/") && Promise.all(streams.map((each) => each.append("a", "x")));
    const { store } = await openOn(delayed(disk, append), { readOnly: true });
    await store.stream("T");
    isBusy = true;
    mockTime((now) => now * 100);
    expect((await refusal(store.backup("/copy"), "IO")).message).toMatch(/one instant.*process that writes it/);
    expect(await disk.list("/")).toEqual(["store"]);
  });

  it("goes on from a later instant if a file for which it had no room is replaced", async () => {
    const { store, copier, target } = await inRole("a read-only store", { compression: "none" }, async (call, path) => {
      if (call !== "makeFolder" || path !== target || hasPurged) return;
      hasPurged = true;
      await stream.append("a", "later");
      await stream.purge({ beforeSeq: 71, erase: true });
    });
    const stream = await store.stream("S");
    let hasPurged = false;
    for (const _ of range(1, 72)) await stream.append("a", Buffer.alloc(1_000_000));
    await copier.backup(target);
    const copy = await (await open(target, { readOnly: true })).stream("S");
    expect([await seqs(copy), (await copy.verify()).ok]).toEqual([[71, 72, 73], true]);
  });

  it.each(["s3://bucket/app", "https://example.com/app", "me@host:/backups"])("to %s is refused", async (place) => {
    const store = await open(tempFolder(), {});
    expect((await refusal(store.backup(place), "INVALID_ARGUMENT")).message).toMatch(/is not a folder/);
    expect(existsSync(place.split("/")[0])).toBe(false);
  });
});

describe("a source of snapshots", () => {
  it.each(ROLES)(
    "of %s keeps the id of a file that is unchanged or has grown, and reads what was added",
    async (role) => {
      const { store, copier } = await inRole(role, { compression: "none" });
      const stream = await store.stream("S");
      await fillBlocks(stream, 1, 10);
      // So many small commits give the block a zeroed tail.
      for (const _ of range(1, 40)) await stream.append("a", "x");
      await stream.append("a", "first");
      const snapshots = copier.snapshots();
      const before = await snapshots.take();
      await stream.append("a", "second");
      const after = await snapshots.take({ has: ({ path }) => fileOf(before, path)?.length ?? 0 });
      await stream.purge({ all: true, erase: true });

      const [was, is] = [before, after].map((snapshot) => fileOf(snapshot, "msgs/2.blk"));
      expect([is.id, fileOf(after, "msgs/1.blk").id]).toEqual([was.id, fileOf(before, "msgs/1.blk").id]);
      expect(is.length - was.length).toBeLessThan(64);
      expect((await after.read(is, was.length)).toString()).toMatch(/second$/);
      expect((await before.read(was)).toString()).toMatch(/first$/);
      expect(await after.read(is)).toBeUndefined();
      after.close();
      await refusal(after.read(is), "CLOSED");
    },
  );

  it("sees a config that was changed and changed back, with no help from file times", async () => {
    const disk = new SimulatedDisk();
    const { store, stream } = await openOn(disk, {}, { maxMessages: 1 });
    const snapshots = store.snapshots();
    const before = await snapshots.take();
    for (const maxMessages of [5, 1]) await stream.update({ maxMessages });
    expect(fileOf(await snapshots.take(), "meta.json").id).not.toBe(fileOf(before, "meta.json").id);
  });

  it("sees every change within one tick of a coarse clock, though inodes are used again", async () => {
    const disk = new SimulatedDisk();
    const { stream } = await openOn(disk);
    await fillBlocks(stream, 1, 10);
    const coarse = { ...delayed(disk, () => {}), stampNow: () => "one inode and time" };
    const snapshots = (await openOn(coarse, { readOnly: true })).store.snapshots();
    let time = 0;
    mockTime(() => time);
    const ids = new Set();
    for (const seq of range(1, 5)) {
      await stream.delete(seq, { erase: true });
      ids.add(fileOf(await snapshots.take(), "msgs/1.blk").id);
      time += 500;
    }
    expect(ids.size).toBe(5);
  });

  it("gives a new id to a file whose last write was taken back", async () => {
    const disk = new SimulatedDisk();
    let [snapshots, during] = [undefined, undefined];
    const failSync = async (call) => {
      if (call !== "sync" || !snapshots || during) return;
      during = await snapshots.take();
      throw Object.assign(new Error("no room"), { code: "ENOSPC" });
    };
    const { stream } = await openOn(delayed(disk, failSync));
    snapshots = (await openOn(disk, { readOnly: true })).store.snapshots();
    await expect(stream.append("a", "lost")).rejects.toThrow();
    await stream.append("a", "kept");
    const [was, is] = [during, await snapshots.take()].map((snapshot) => fileOf(snapshot, "msgs/1.blk"));
    expect([is.length, is.id === was.id]).toEqual([was.length, false]);
  });

  it.skipIf(process.platform === "win32")("looks at no sealed block of an idle store, until one changes", async () => {
    const [dir, touched] = [tempFolder(), new Set()];
    const stream = await (await open(dir, {})).stream("S");
    await fillBlocks(stream, 3, 10);
    const noting =
      (call) =>
      (path, ...rest) =>
        touched.add(path) && nodeDisk[call](path, ...rest);
    const stampNow = (path) => String(statSync(path, { throwIfNoEntry: false, bigint: true })?.ctimeNs);
    const disk = { ...nodeDisk, stampNow, open: noting("open"), readClosedNow: noting("readClosedNow") };
    const snapshots = (await open(dir, { readOnly: true }, { disk })).snapshots();
    const { contents } = await snapshots.take();
    mockTime((now) => now + 3000);
    await snapshots.take();
    touched.clear();
    expect((await snapshots.take({ has: ({ length }) => length })).contents).toBe(contents);
    expect([...touched].filter((path) => path.includes("streams"))).toEqual([join(dir, "streams/S/msgs/4.blk")]);
    await stream.delete(1, { erase: true });
    expect(fileOf(await snapshots.take(), "msgs/1.blk").id).not.toBe(fileOf({ contents }, "msgs/1.blk").id);
  });
});
