// The store's disk budget under three streams, and how much an incremental backup copies.

import { randomBytes } from "node:crypto";
import { lstatSync, readdirSync, type Stats } from "node:fs";
import { join } from "node:path";
import { FileStore } from "../../../lib/index.js";
import { check } from "../checks.js";
import { type Figures, millisecondsOf, rateOf, sum } from "../measure.js";
import type { Suite } from "../run.js";
import { batchesOf, logicalBytesOf, type Sample } from "../workloads.js";

/** The shares of the messages that the three streams get. */
const RATES = [0.8, 0.17, 0.03];
const SAMPLE_EVERY_MS = 2;

/** Every entry at or below a path. The store's own work goes on in the thread pool, so an entry may vanish. */
function entriesOf(path: string, found = new Map<string, Stats>()): Map<string, Stats> {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (stats) found.set(path, stats);
  if (stats?.isDirectory()) for (const name of readdirSync(path)) entriesOf(join(path, name), found);
  return found;
}

/** A file that is renamed during the walk may be met twice, so each inode counts once, as in `du`. */
function diskBytesOf(folder: string): number {
  return sum([...new Map([...entriesOf(folder).values()].map(({ ino, blocks }) => [ino, blocks * 512])).values()]);
}

async function fillThree(folder: string, samples: Sample[], maxDiskBytes?: number): Promise<Figures> {
  const store = await FileStore.open(folder, { maxDiskBytes });
  const streams = await Promise.all(RATES.map((_, at) => store.stream(`S${at}`)));
  let [isFull, highest, lowest] = [false, 0, Number.POSITIVE_INFINITY];
  // The folder is walked without a budget too, so that both rates pay for that.
  const timer = setInterval(() => {
    const bytes = diskBytesOf(folder);
    highest = Math.max(highest, bytes);
    if (isFull) lowest = Math.min(lowest, bytes);
  }, SAMPLE_EVERY_MS);
  const rate = await rateOf(samples.length, async () => {
    for (const batch of batchesOf(samples, 500)) {
      const parts = RATES.map((share) => batch.splice(0, 500 * share));
      await Promise.all(parts.map((part, at) => part.length > 0 && streams[at].appendBatch(part)));
      isFull ||= (await streams[0].state()).firstSeq > 1;
    }
  });
  clearInterval(timer);
  check((await streams[2].state()).firstSeq === 1, "the smallest stream lost messages");
  await store.close();
  return maxDiskBytes
    ? { rate, highest: highest / maxDiskBytes, lowest: isFull ? lowest / maxDiskBytes : undefined }
    : { rate };
}

export const budget: Suite = {
  names: ["budget"],
  async run(run) {
    const maxDiskBytes = Math.max(2 ** 21, Math.floor(sum(run.samples.map(logicalBytesOf)) / 8));
    const results = await run.interleave({
      "With a budget": (folder) => fillThree(folder, run.samples, maxDiskBytes),
      Without: (folder) => fillThree(folder, run.samples),
    });
    const method = `${run.describe()}, shared 80 to 17 to 3 among three streams, under a budget of ${maxDiskBytes.toLocaleString("en-US")} bytes. The folder is measured every ${SAMPLE_EVERY_MS} ms.`;
    const columns = { rate: "Messages a second", highest: "Highest share of the budget", lowest: "Lowest, once full" };
    run.report.table("One budget for three streams", method, results, columns);
    run.report.limit("Highest share of the store's budget", results["With a budget"]?.highest, { atMost: 1 });
    run.report.limit("Lowest share of the budget, once full", results["With a budget"]?.lowest, { atLeast: 0.7 });
  },
};

async function backUpTwice(folder: string, bytes: number): Promise<Figures> {
  const store = await FileStore.open(join(folder, "store"));
  // Blocks keep their proportion to the store in a smaller run.
  const stream = await store.stream("S", { blockSize: Math.max(4096, Math.min(8 * 2 ** 20, Math.floor(bytes / 119))) });
  const add = async (total: number): Promise<void> => {
    for (let added = 0; added < total; added += 64_000) {
      const noise = randomBytes(64_000);
      await stream.appendBatch(
        Array.from({ length: 16 }, (_, at) => ({ subject: "a", data: noise.subarray(4000 * at, 4000 * (at + 1)) })),
      );
    }
    await stream.usage();
  };
  const copy = join(folder, "copy");
  await add(bytes);
  const fullMs = await millisecondsOf(() => store.backup(copy, { incremental: true }));
  const before = entriesOf(copy);
  await add(bytes / 100);
  const incrementalMs = await millisecondsOf(() => store.backup(copy, { incremental: true }));
  const files = [...entriesOf(copy)].filter(([, stats]) => stats.isFile());
  const written = files.filter(([path, { mtimeMs }]) => before.get(path)?.mtimeMs !== mtimeMs);
  const [{ messages }, backedUp] = [await stream.state(), await FileStore.open(copy, { readOnly: true })];
  check((await (await backedUp.stream("S")).state()).messages === messages, "the backup lacks messages");
  await Promise.all([backedUp.close(), store.close()]);
  const sizeOf = (some: typeof files): number => sum(some.map(([, { size }]) => size));
  return { megabytes: sizeOf(files) / 1e6, fullMs, incrementalMs, copied: sizeOf(written) / sizeOf(files) };
}

export const backup: Suite = {
  names: ["backup"],
  async run(run) {
    const results = await run.interleave({ blkstore: (folder) => backUpTwice(folder, 1000 * run.settings.count) }, 1);
    const method =
      "Random payloads of 4,000 bytes are backed up, 1% more are appended, and the backup is brought up to date. One round.";
    const columns = {
      megabytes: "MB",
      fullMs: "First, ms",
      incrementalMs: "Second, ms",
      copied: "Share that the second copied",
    };
    run.report.table("An incremental backup", method, results, columns);
    run.report.limit("Share copied after 1% more data", results.blkstore?.copied, { atMost: 0.03 });
  },
};
