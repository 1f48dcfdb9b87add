import { describe, expect, it } from "vitest";
import { IS_LONG, sample } from "../support/scale.js";
import { fill, noisy, range, refusal, seqs } from "../support/stores.js";
import { DAY, FOLDER, KiB, MiB, put, Rig, SYNC_MODES } from "./rig.js";

async function filled(config = {}, options = {}) {
  const rig = await Rig.open({ blockSize: 64 * KiB, ...config }, options);
  await fill(rig.stream, 4000, { batch: 50 });
  await rig.stream.seal();
  return rig;
}

const purgeSubjects = (stream, count) =>
  Promise.all(range(0, count - 1).map((at) => stream.purge({ subject: `s.${at}` })));

describe("space comes back unaided", () => {
  it.each([
    ["a purge", (rig) => rig.stream.purge({ all: true })],
    ["age", (rig) => rig.wait(61_000)],
  ])("from blocks that %s has emptied, which are not read", async (_, empty) => {
    const rig = await filled({ maxAgeMs: 60_000 });
    await rig.reopen();
    const reads = await rig.callsDuring("read", () => empty(rig).then(() => rig.wait()));
    expect(reads).toEqual([]);
    expect(rig.blockSizes).toHaveLength(1);
  });

  it("from dead blocks behind a live one, which are not read either", async () => {
    const rig = await Rig.open({ blockSize: 64 * KiB });
    await put(rig.stream, "cold");
    await rig.stream.seal();
    await fill(rig.stream, 4000, { batch: 50 });
    await rig.stream.seal();
    await rig.stream.purge({ subject: "s.*" });
    const reads = await rig.callsDuring("read", () => rig.wait());
    expect(reads.filter((path) => !path.endsWith("/1.blk"))).toEqual([]);
    expect(rig.blockBytes).toBeLessThan(2 * KiB);
  });

  it("from half-dead blocks, and small neighbours are merged", async () => {
    const rig = await filled();
    const [bytes, files] = [rig.blockBytes, rig.blockSizes.length];
    await purgeSubjects(rig.stream, 8);
    await rig.wait();
    expect(rig.blockBytes).toBeLessThan(0.25 * bytes);
    expect(rig.blockSizes.length).toBeLessThan(files / 2);
    expect(await rig.live()).toHaveLength(800);
  });

  it("but from blocks that are mostly live only on reclaim(), which removes nothing", async () => {
    const rig = await filled();
    await purgeSubjects(rig.stream, 2);
    const bytes = rig.blockBytes;
    await rig.wait();
    expect(rig.blockBytes).toBe(bytes);
    expect((await rig.stream.usage()).reclaimableBytes).toBeGreaterThan(0.1 * bytes);
    await rig.stream.reclaim();
    expect(rig.blockBytes).toBeLessThan(0.85 * bytes);
    expect(await rig.stream.usage()).toMatchObject({ reclaimableBytes: 0, messages: 3200 });
  });

  it.each([false, true])("from removed messages' ids once their window has passed (live first: %s)", async (pinned) => {
    const rig = await Rig.open({ blockSize: 64 * KiB, duplicateWindowMs: 10_000 });
    if (pinned) await put(rig.stream, "cold");
    await Promise.all(range(1, 2000).map((seq) => rig.stream.append("a", "x", { id: noisy(seq) })));
    await rig.stream.purge({ subject: "a" });
    await rig.wait(15_000);
    expect(rig.blockBytes).toBeLessThan(4 * KiB);
  });

  it.runIf(IS_LONG)("at a cost in writes that stays in proportion to the appends", async () => {
    const rig = await Rig.open({ blockSize: MiB, compression: "none" });
    let written = 0;
    rig.disk.intercept = ({ call, path }) => {
      if (call === "rename") written += rig.disk.snapshot(FOLDER).get(path).length;
    };
    for (let round = 0; round < 60; round++) {
      await fill(rig.stream, 1, { length: 16 * KiB });
      await rig.stream.seal();
      await rig.wait(400);
    }
    expect(rig.blockSizes.length).toBeLessThan(8);
    expect(written).toBeLessThan(8 * 60 * 16 * KiB);
  });
});

describe.each(sample(SYNC_MODES))("on a full disk, with sync %s", (_, sync) => {
  it.each([
    ["a purge", (stream) => stream.purge({ beforeSeq: 2001 }), 2000],
    ["a lower limit", (stream) => stream.update({ maxMessages: 1000 }), 999],
    ["expiry", (_, clock) => clock.advance(DAY), 0],
    ["deletes", (stream) => Promise.all(range(1001, 3000).map((seq) => stream.delete(seq))), 2000],
    ["an erase", (stream) => stream.purge({ subject: "s.1", erase: true }), 3600],
    ["reclaim()", (stream) => purgeSubjects(stream, 2).then(() => stream.reclaim()), 3200],
    ["compaction", (stream) => stream.update({ compaction: {} }).then(() => stream.compact()), 10],
  ])("%s makes room for appends", async (_, free, left) => {
    const rig = await filled({ maxAgeMs: DAY }, { sync });
    await rig.wait();
    rig.disk.capacity = rig.disk.usedBytes;
    await refusal(rig.stream.append("a", noisy(0, 200 * KiB)), "DISK_FULL");
    await free(rig.stream, rig.clock);
    await rig.wait();
    await rig.stream.append("a", noisy(0, 20 * KiB));
    await rig.stream.flush();
    await rig.crash();
    expect(await rig.live()).toHaveLength(left + 1);
  });
});

describe.each(sample(SYNC_MODES))("maxDiskBytes, with sync %s", (_, sync) => {
  async function capped(config) {
    const rig = await Rig.open(config, { sync });
    return Object.assign(rig, { peak: rig.disk.watchPeak(FOLDER) });
  }

  it.each(
    sample(
      [
        [64 * KiB, 100, 5],
        [256 * KiB, 100, 20],
        [MiB, 1000, 20],
        [MiB, 100 * KiB, 1],
      ],
      [0, 3],
    ),
  )("of %i holds at the peak under messages of %i bytes, and keeps the newest", async (cap, length, batch) => {
    const rig = await capped({ maxDiskBytes: cap });
    const count = Math.ceil(cap / length);
    for (let round = 0; round < 3; round++) {
      await Promise.all([fill(rig.stream, count, { length, batch }), rig.clock.advance(400)]);
      await rig.stream.flush();
    }
    await rig.reopen();
    const live = await rig.live();
    expect(rig.peak()).toBeLessThanOrEqual(cap);
    expect(live).toEqual(range(live[0], 3 * count));
    expect(live.length).toBeGreaterThan(count / (cap < 256 * KiB ? 8 : 2.5));
    expect(rig.eventsOf("error")).toEqual([]);
  });

  it.runIf(IS_LONG)("buys history with compression", async () => {
    const { stream, peak } = await capped({ maxDiskBytes: MiB });
    const batch = range(1, 40).map((at) => ({ subject: "a", data: `${at} all is well. `.repeat(60) }));
    for (let count = 0; count < 250; count++) await stream.appendBatch(batch);
    expect((await stream.state()).bytes).toBeGreaterThan(4 * MiB);
    expect(peak()).toBeLessThanOrEqual(MiB);
  });

  it("refuses appends under discard new, loses nothing, and takes more after a purge", async () => {
    const rig = await capped({ maxDiskBytes: 256 * KiB, discard: "new" });
    await refusal(fill(rig.stream, 4000), "STREAM_FULL");
    const live = await rig.live();
    expect(live).toEqual(range(1, live.length));
    for (const seq of live.filter((seq) => seq % 4 === 0)) await rig.stream.delete(seq);
    await rig.stream.reclaim();
    await rig.stream.purge({ keep: 100 });
    await fill(rig.stream, 500);
    expect(rig.peak()).toBeLessThanOrEqual(256 * KiB);
  });

  it("holds while only removals are written", async () => {
    const rig = await capped({ maxDiskBytes: 128 * KiB, discard: "new" });
    await refusal(fill(rig.stream, 10_000, { length: 4, batch: 50 }), "STREAM_FULL");
    const live = await rig.live();
    for (const seq of live.filter((seq) => seq % 3 > 0)) await rig.stream.delete(seq);
    expect(rig.peak()).toBeLessThanOrEqual(128 * KiB);
    expect(await rig.live()).toEqual(live.filter((seq) => seq % 3 === 0));
  });

  it("holds with ids, producers, erasure and compaction at work", async () => {
    const rig = await capped({ maxDiskBytes: 256 * KiB, compaction: {} });
    for (const round of range(0, 299)) {
      const batch = range(10 * round, 10 * round + 9).map((at) => ({
        subject: `s.${at % 700}`,
        data: noisy(at),
        id: noisy(at, 36),
      }));
      const producer = { id: `p${round % 20}`, epoch: 0, sequence: 10 * Math.floor(round / 20) };
      const { firstSeq } = await rig.stream.appendBatch(batch, { producer });
      if (round % 25 === 0) await rig.stream.delete(firstSeq, { erase: true });
      await rig.clock.advance(100);
    }
    await rig.reopen();
    expect(rig.peak()).toBeLessThanOrEqual(256 * KiB);
    expect((await rig.live()).slice(-200)).toEqual(range(2801, 3000));
  });

  it("evicts no live message while removed ones' ids take the room", async () => {
    const rig = await capped({ maxDiskBytes: 256 * KiB, maxMessagesPerSubject: 1, duplicateWindowMs: 1000 });
    await put(rig.stream, "cold");
    for (const round of range(0, 39)) {
      await Promise.all(range(0, 99).map((at) => rig.stream.append("hot", "x", { id: noisy(100 * round + at) })));
      await rig.wait(400);
    }
    expect(await rig.live()).toEqual([1, 4001]);
  });

  it("refuses a message that could never fit, and evicts nothing for it", async () => {
    const rig = await capped({ maxDiskBytes: 256 * KiB });
    await fill(rig.stream, 500);
    await refusal(rig.stream.append("a", noisy(0, 200 * KiB)), "MESSAGE_TOO_LARGE");
    expect(await rig.live()).toHaveLength(500);
  });

  it("keeps the newest messages when it is set on a stream of larger blocks", async () => {
    const rig = await Rig.open({}, { sync });
    await fill(rig.stream, 3000, { length: 1000, batch: 100 });
    await rig.stream.update({ maxDiskBytes: 2 * MiB });
    expect((await rig.stream.usage()).diskBytes).toBeLessThanOrEqual(2 * MiB);
    expect((await rig.live()).slice(-500)).toEqual(range(2501, 3000));
  });
});

describe.each(
  sample([
    ["compaction", { compaction: {} }],
    ["maxMessagesPerSubject", { maxMessagesPerSubject: 1 }],
  ]),
)("one cold key and one hot key, under %s", (_, config) => {
  async function costsAfter(overwrites) {
    const rig = await Rig.open({ ...config, blockSize: 32 * KiB });
    await put(rig.stream, "cold");
    const batch = range(1, 500).map(() => ({ subject: "hot", data: "x" }));
    for (let count = 0; count < overwrites; count += batch.length) {
      await rig.stream.appendBatch(batch);
      await rig.clock.advance(50);
    }
    await rig.stream.seal();
    await rig.wait();
    const { length: files } = rig.blockSizes;
    const bytes = [...rig.disk.snapshot(FOLDER).values()].reduce((sum, { length }) => sum + length, 0);
    await rig.crash();
    const opening = rig.disk.operations;
    const reads = await rig.callsDuring("read", async () => {
      expect(await seqs(rig.stream)).toEqual([1, overwrites + 1]);
      expect(await seqs(rig.stream, { reverse: true })).toEqual([overwrites + 1, 1]);
      expect(await rig.stream.state()).toMatchObject({ messages: 2, firstSeq: 1 });
      expect(await rig.stream.last("cold")).toMatchObject({ seq: 1 });
      expect(await rig.stream.get(overwrites / 2)).toBeUndefined();
    });
    return { files, bytes, opening, reads: reads.length };
  }

  it("cost no more to keep, open and read after 100,000 overwrites than after 2,000", async () => {
    const [few, many] = [await costsAfter(2000), await costsAfter(100_000)];
    expect(many.files).toBeLessThanOrEqual(3);
    expect(many.bytes).toBeLessThan(few.bytes + 4 * KiB);
    expect(many.opening).toBeLessThan(few.opening + 10);
    expect(many.reads).toBeLessThan(few.reads + 5);
  });
});

describe.each(sample(SYNC_MODES, [1]))("an idle stream, with sync %s", (_, sync) => {
  it.each([
    {},
    { maxMessages: 50, maxMessagesPerSubject: 2 },
    { maxDiskBytes: 64 * KiB },
    { maxAgeMs: 1000, maxBlockAgeMs: 500 },
    { compaction: { minLagMs: 500, maxLagMs: 1000, tombstoneRetentionMs: 1000, minDirtyRatio: 0 } },
  ])("does no I/O and holds only the timer of the scrub under %j", async (config) => {
    const rig = await Rig.open({ blockSize: 4 * KiB, duplicateWindowMs: 1000, ...config }, { sync });
    await put(rig.stream, "a", { id: "m", ttlMs: 1500 });
    await fill(rig.stream, 300);
    await rig.stream.append("s.1", null);
    for (const restart of [() => {}, () => rig.reopen(), () => rig.crash()]) {
      await restart();
      await rig.wait(5000);
      await rig.wait(DAY);
      await rig.wait(5000);
      const { operations } = rig.disk;
      expect([rig.clock.pendingTimers, rig.clock.keepsAlive]).toEqual([1, false]);
      await rig.wait(2 * DAY);
      expect(rig.disk.operations).toBe(operations);
    }
    expect(rig.eventsOf("error")).toEqual([]);
  });

  it("does none while it waits for a distant deadline", async () => {
    const rig = await Rig.open({ maxAgeMs: DAY, maxBlockAgeMs: DAY, compaction: { maxLagMs: DAY } }, { sync });
    await put(rig.stream, "a a", { ttlMs: DAY });
    await rig.wait();
    const { operations } = rig.disk;
    await rig.wait(DAY - 3000);
    expect([rig.disk.operations, rig.clock.keepsAlive]).toEqual([operations, false]);
  });
});
