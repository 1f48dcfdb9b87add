import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { IS_LONG, sample, sized } from "../support/scale.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { fill, noisy, range, refusal, seqs } from "../support/stores.js";

const KiB = 1024;
const BUDGET = 1024 * KiB;
const budget = { maxDiskBytes: BUDGET };
const SEEDS = range(1, Number(process.env.BLKSTORE_SEEDS ?? sized(1, 2)));
const batch = (from, count = 4) => range(from, from + count - 1).map((n) => ({ subject: "a", data: noisy(n, 1000) }));
const big = { length: 1000, batch: 4 };
const open = (disk, options) => FileStore.open("/store", options, { disk, clock: new SimulatedClock() });

async function fillUntilRefused(stream) {
  for (let n = 1; ; n += 4) {
    const error = await stream.appendBatch(batch(n)).then(
      () => undefined,
      (thrown) => thrown,
    );
    if (error) return error;
  }
}

describe("a store's maxDiskBytes", () => {
  it.each(sample(["always", { intervalMs: 50 }]))(
    "bounds three streams at uneven rates, and stays mostly used (%o)",
    async (sync) => {
      const disk = new SimulatedDisk();
      const peak = disk.watchPeak("/store");
      const { store, stream, events } = await openOn(disk, { ...budget, sync });
      const streams = [stream, await store.stream("MEDIUM"), await store.stream("SLOW")];
      let lowest = BUDGET;
      for (let round = 0; round < 150; round++) {
        await Promise.all([12, 3, 1].map((count, at) => streams[at].appendBatch(batch(100 * round + 20 * at, count))));
        if ((await stream.state()).firstSeq > 1) lowest = Math.min(lowest, disk.usedBytes);
      }
      expect(peak()).toBeLessThanOrEqual(BUDGET);
      expect(lowest).toBeGreaterThan(0.7 * BUDGET);
      expect(lowest).toBeLessThan(BUDGET);
      // The two large streams end up about level, and the small one loses nothing.
      const [fast, medium, slow] = await Promise.all(streams.map((each) => each.state()));
      expect(Math.abs(fast.messages - medium.messages)).toBeLessThan(50);
      expect([medium.firstSeq > 1, slow.messages]).toEqual([true, 150]);
      expect(events.filter(({ type }) => type === "error")).toEqual([]);
    },
  );

  it("counts and evicts from streams that the application has not opened, and brings a larger store down", async () => {
    const disk = new SimulatedDisk();
    const first = await openOn(disk);
    await fill(await first.store.stream("OLD"), 1500, big);
    await first.store.close();
    const { store, stream } = await openOn(disk, budget);
    const peak = disk.watchPeak("/store");
    expect((await (await store.stream("OLD")).state()).messages).toBeGreaterThan(200);
    await fill(stream, 300, big);
    expect([peak() <= BUDGET, (await stream.state()).messages]).toEqual([true, 300]);
  });

  it("takes dead bytes before any message", async () => {
    const { store, stream } = await openOn(new SimulatedDisk(), budget);
    const other = await store.stream("OTHER");
    await fill(stream, 250, big);
    await fill(other, 250, big);
    for (const subject of ["s.1", "s.4", "s.6", "s.8"]) await other.purge({ subject });
    await fill(stream, 90, big);
    expect([(await stream.state()).messages, (await other.state()).messages]).toEqual([340, 150]);
  });

  it.each([{ retention: "workqueue", discard: "old" }, { discard: "new" }])("never evicts from %o", async (config) => {
    const disk = new SimulatedDisk();
    const peak = disk.watchPeak("/store");
    const { store, stream } = await openOn(disk, budget, config);
    const [logs, bucket] = [await store.stream("LOGS"), await store.bucket("b")];
    await bucket.put("key", "value");
    const consumer = await stream.consumer("c");
    await fill(logs, 100, big);
    const error = await fillUntilRefused(stream);
    expect([error.code, error.message]).toEqual(["STREAM_FULL", expect.stringContaining("the store's maxDiskBytes")]);
    const { messages, lastSeq } = await stream.state();
    expect([messages, (await bucket.get("key")).text(), disk.usedBytes > 0.7 * BUDGET]).toEqual([
      lastSeq,
      "value",
      true,
    ]);
    await refusal(store.stream("MORE"), "STREAM_FULL");

    await Promise.all((await consumer.fetch({ max: 200 })).map((delivery) => delivery.ack()));
    if (!config.retention) await stream.purge({ beforeSeq: 201 });
    await fill(stream, 100, big);
    await fillUntilRefused(stream);
    await store.close();
    const again = await openOn(disk, budget);
    expect([(await again.stream.state()).firstSeq, peak() <= BUDGET]).toEqual([201, true]);
  });

  it("refuses an append that could never fit, and evicts nothing for it", async () => {
    const { stream } = await openOn(new SimulatedDisk(), budget);
    await fill(stream, 200, big);
    await refusal(stream.append("a", noisy(1, 600 * KiB)), "MESSAGE_TOO_LARGE");
    await stream.append("a", noisy(1, 200 * KiB));
    expect((await stream.state()).messages).toBe(201);
  });

  it("is refused if it is too small, with the least that would do", async () => {
    const disk = new SimulatedDisk();
    const leastFor = async (maxDiskBytes) =>
      Number(/at least (\d+)/.exec((await refusal(open(disk, { maxDiskBytes }), "INVALID_ARGUMENT")).message)[1]);
    const least = await leastFor(1000);
    expect([await leastFor(least - 1), await disk.list("/")]).toEqual([least, []]);
    const small = await openOn(disk, { maxDiskBytes: least });
    await fill(small.stream, 100, { length: 1000, batch: 1 });
    await small.store.close();

    const { store, stream } = await openOn(disk);
    await fill(await store.stream("JOBS", { retention: "workqueue", blockSize: 32 * KiB }), 500, big);
    const before = await seqs(stream);
    await store.close();
    const enough = await leastFor(least);
    expect(enough).toBeGreaterThan(500 * KiB);
    expect(await seqs((await openOn(disk, { readOnly: true })).stream)).toEqual(before);
    await (await openOn(disk, { maxDiskBytes: enough })).stream.append("a", "x");
    for (const maxDiskBytes of [-1, 1.5, "1 GB"]) await refusal(open(disk, { maxDiskBytes }), "INVALID_ARGUMENT");
  });

  it.runIf(IS_LONG)("counts files that are not the store's, as du does, and shows in usage", async () => {
    const dir = tempFolder();
    await (await FileStore.open(dir)).close();
    writeFileSync(join(dir, "dump.bin"), noisy(1, 300 * KiB));
    await using store = await FileStore.open(dir, budget);
    await fill(await store.stream("S"), 800, big);
    const { diskBytes } = await store.usage();
    expect(diskBytes).toBe(Number.parseInt(execFileSync("du", ["-sB1", dir], { encoding: "utf8" }), 10));
    expect([diskBytes > 0.7 * BUDGET, diskBytes <= BUDGET]).toEqual([true, true]);
    expect((await FileStore.physicalUsage(dir)).maxDiskBytes).toBe(BUDGET);
  });

  it.each(SEEDS)("holds through crashes, and spares what it must (seed %i)", async (seed) => {
    const [random, maxDiskBytes] = [new Random(seed), 512 * KiB];
    let disk = new SimulatedDisk({ seed });
    const peak = disk.watchPeak("/store");
    let kept = 0;
    for (let life = 0; life < 12; life++) {
      const run = async () => {
        const store = await open(disk, { maxDiskBytes });
        const [a, b, keeper] = [
          await store.stream("A"),
          await store.stream("B"),
          await store.stream("K", { discard: "new" }),
        ];
        expect((await keeper.state()).messages).toBeGreaterThanOrEqual(kept);
        for (let n = 0; ; n++) {
          const keep = async () => {
            if (n % 8 === 0) kept = (await keeper.append("a", noisy(n))).seq;
          };
          await Promise.all([a.appendBatch(batch(n, 7)), b.appendBatch(batch(n, 2)), keep()]);
        }
      };
      await Promise.race([run(), disk.haltAfter(300 + random.below(1200))]);
      disk = random.chance(0.3) ? disk.kill() : disk.powerCut();
      expect(peak(), `life ${life}`).toBeLessThanOrEqual(maxDiskBytes);
    }
    const store = await open(disk, { maxDiskBytes });
    expect((await (await store.stream("A")).state()).firstSeq).toBeGreaterThan(1);
    for (const name of await store.streamNames()) expect((await (await store.stream(name)).verify()).ok).toBe(true);
  });
});
