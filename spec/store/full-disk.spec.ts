import { spawnSync } from "node:child_process";
import { mkdtempSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { salvage } from "../log/support.js";
import { sample } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { fill, noisy, range, refusal, seqs } from "../support/stores.js";

const [CAPACITY, LENGTH] = [1024 * 1024, 1000];
const MODES = { always: { sync: "always" }, interval: { sync: { intervalMs: 100 } } };

/** Appends until the disk refuses, and returns the last sequence that was acknowledged. */
async function fillDisk(stream) {
  for (let { lastSeq } = await stream.state(); ; ) {
    const appends = range(lastSeq + 1, lastSeq + 7).map((seq) => stream.append(`s.${seq % 10}`, noisy(seq, LENGTH)));
    const results = await Promise.allSettled(appends);
    const refused = results.filter(({ status }) => status === "rejected");
    lastSeq += results.length - refused.length;
    if (refused.length === 0) continue;
    expect(results.slice(-refused.length).map(({ reason }) => reason?.code)).toEqual(refused.map(() => "DISK_FULL"));
    return lastSeq;
  }
}

const stored = async (stream) => (await salvage(stream, LENGTH)).read;
const appendMore = (stream) => fill(stream, 20, { length: LENGTH });

describe.each(sample(Object.entries(MODES)))("on a full disk, with sync %s,", (_, mode) => {
  async function fullStore(config = { blockSize: 64 * 1024 }, seed = 1) {
    const disk = new SimulatedDisk({ seed, capacity: CAPACITY });
    const opened = await openOn(disk, mode, config);
    return { disk, ...opened, lastSeq: await fillDisk(opened.stream) };
  }

  it.each(sample([4096, 65_536, 8_388_608], [1]))(
    "nothing acknowledged is lost or refused stored: blocks of %i",
    async (blockSize) => {
      const { disk, stream, lastSeq } = await fullStore({ blockSize });
      await stream.flush();
      expect(await stored(stream)).toEqual(range(1, lastSeq));
      const reopened = await openOn(disk.powerCut(), mode);
      expect(await stored(reopened.stream)).toEqual(range(1, lastSeq));
      expect((await reopened.stream.verify()).ok).toBe(true);
    },
  );

  it("appends resume without a reopen when there is room", async () => {
    const { disk, stream, lastSeq } = await fullStore();
    disk.capacity *= 2;
    await appendMore(stream);
    await stream.seal();
    expect(await stored(stream)).toEqual(range(1, lastSeq + 20));
  });

  it("the store closes, opens, is read and has a stream deleted with not a byte free", async () => {
    const { disk, store, lastSeq } = await fullStore();
    await store.close();
    const { capacity } = disk;
    disk.capacity = 0;
    const reopened = await openOn(disk, mode);
    expect(await stored(reopened.stream)).toEqual(range(1, lastSeq));
    await refusal(reopened.store.stream("NEW"), "DISK_FULL");
    expect(await reopened.store.deleteStream("S")).toBe(true);
    disk.capacity = capacity;
    await appendMore(await reopened.store.stream("NEW"));
    expect(await reopened.store.streamNames()).toEqual(["NEW"]);
  });

  const REMOVALS = {
    "a purge of everything": [(stream) => stream.purge({ all: true }), () => false],
    "a purge of the oldest": [(stream) => stream.purge({ beforeSeq: 600 }), (seq) => seq >= 600],
    "a lower limit": [(stream) => stream.update({ maxMessages: 100 }), (seq, last) => seq > last - 100],
    "purges by subject": [
      (stream) => Promise.all(range(1, 9).map((digit) => stream.purge({ subject: `s.${digit}` }))),
      (seq) => seq % 10 === 0,
    ],
  };
  describe.each(sample([65_536, 262_144]))("and blocks of %i,", (blockSize) => {
    it.each(Object.entries(REMOVALS))("%s is durable and makes room", async (_, [remove, lives]) => {
      const { disk, stream, clock, lastSeq } = await fullStore({ blockSize });
      await remove(stream);
      const left = range(1, lastSeq).filter((seq) => lives(seq, lastSeq));
      expect(await stored(stream)).toEqual(left);
      await clock.advance(5000);
      await disk.idle();
      await stream.update({ maxMessages: null });
      await appendMore(stream);
      await stream.flush();
      expect(await stored((await openOn(disk.powerCut())).stream)).toEqual([
        ...left,
        ...range(lastSeq + 1, lastSeq + 20),
      ]);
    });
  });

  it("an append straight after a purge finds the room, though all was in the active block", async () => {
    const { disk, store, stream, lastSeq } = await fullStore({});
    await stream.purge({ all: true });
    await appendMore(await store.stream("OTHER"));
    await appendMore(stream);
    expect([await stored(stream), disk.usedBytes < CAPACITY / 2]).toEqual([range(lastSeq + 1, lastSeq + 20), true]);
  });

  it.each(sample(range(1, 4)))("removals succeed while seals keep failing beside them (seed %i)", async (seed) => {
    const { stream } = await fullStore({ blockSize: 512 * 1024 }, seed);
    const subjects = range(0, 9).map((digit) => `s.${digit}`);
    let sealing = true;
    const seals = (async () => {
      while (sealing) await stream.seal().catch((error) => expect(error.code).toBe("DISK_FULL"));
    })();
    try {
      for (let seq = 1; seq < 400; seq += 2) expect(await stream.delete(seq)).toBe(true);
    } finally {
      sealing = false;
      await seals;
    }
    expect([...(await stream.subjects()).keys()].sort()).toEqual(subjects);
  });

  it("messages expire, and appends resume by themselves", async () => {
    const { disk, stream, clock, lastSeq } = await fullStore({ blockSize: 65_536, maxAgeMs: 60_000 });
    await clock.advance(61_000);
    await disk.idle();
    await appendMore(stream);
    expect(await stored(stream)).toEqual(range(lastSeq + 1, lastSeq + 20));
  });

  it("a workqueue is drained, which makes room", async () => {
    const disk = new SimulatedDisk({ capacity: CAPACITY });
    const { stream, clock } = await openOn(disk, mode, { blockSize: 65_536, retention: "workqueue" });
    const lastSeq = await fillDisk(stream);
    const consumer = await stream.consumer("newcomer");
    for (let batch = await consumer.fetch(); batch.length > 0; batch = await consumer.fetch())
      await Promise.all(batch.map((delivery) => delivery.ack()));
    await clock.advance(5000);
    await disk.idle();
    await appendMore(stream);
    expect(await stored(stream)).toEqual(range(lastSeq + 1, lastSeq + 20));
  });
});

function mountTmpfs() {
  const folder = mkdtempSync(join(tmpdir(), "blkstore-tmpfs-"));
  if (spawnSync("mount", ["-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).status !== 0) return rmdirSync(folder);
  onTestFinished(() => {
    spawnSync("umount", ["--lazy", folder]);
    rmdirSync(folder);
  });
  return folder;
}

describe.skipIf(process.platform !== "linux" || process.getuid() !== 0)("on a small tmpfs (needs root)", () => {
  it.for(Object.entries(MODES))("with sync %s the store fills, reopens, purges and goes on", async ([, mode], test) => {
    const folder = mountTmpfs();
    test.skip(!folder, "mounting is not allowed here");
    const open = () => openOn(undefined, mode, { blockSize: 256 * 1024 }, join(folder, "store"));
    writeFileSync(join(folder, "ballast"), Buffer.alloc(CAPACITY / 2));
    let { store, stream } = await open();
    onTestFinished(() => store.close());
    const first = await fillDisk(stream);
    rmSync(join(folder, "ballast"));
    const lastSeq = await fillDisk(stream);
    expect(lastSeq).toBeGreaterThan(first);
    await store.close();

    ({ store, stream } = await open());
    expect(await stored(stream)).toEqual(range(1, lastSeq));
    await stream.purge({ beforeSeq: first });
    await appendMore(stream);
    expect(await seqs(stream)).toEqual(range(first, lastSeq + 20));
    expect((await stream.verify()).ok).toBe(true);
  });

  it("a workqueue that has filled the volume is worked off, though a third of its jobs fail", async (test) => {
    const folder = mountTmpfs();
    test.skip(!folder, "mounting is not allowed here");
    const config = { retention: "workqueue", blockSize: 128 * 1024 };
    const { store, stream } = await openOn(undefined, {}, config, join(folder, "store"));
    onTestFinished(() => store.close());
    const consumer = await stream.consumer("worker", { deadLetter: "FAILED" });
    const lastSeq = await fillDisk(stream);
    for (let batch = await consumer.fetch(); batch.length > 0; batch = await consumer.fetch())
      for (const job of batch) await (job.seq % 3 === 0 ? job.term("failed") : job.ack());
    expect((await stream.state()).messages).toBe(0);
    expect((await (await store.stream("FAILED")).state()).messages).toBe(Math.floor(lastSeq / 3));
    await appendMore(stream);
  });
});
