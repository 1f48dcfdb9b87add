// Batched appends, then every kind of read on what they wrote.

import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Stream } from "../../../lib/index.js";
import { checkMessage } from "../checks.js";
import { type Figures, lookupRate, median, millisecondsOf, rateOf, scanRate, sum } from "../measure.js";
import { natsStoreTrial } from "../programs.js";
import type { Run, Suite, Trial } from "../run.js";
import type { Contender, Opener } from "../stores/contender.js";
import { INDEXED_SQLITE, indexedSqlite } from "../stores/embedded.js";
import { peerTrials } from "../stores/field.js";
import { BASELINE, OURS, ours, scanBatches, storeIn, withStream } from "../stores/ours.js";
import { batchesOf, randomBelow, type Sample } from "../workloads.js";

const NATS_STORE = "nats-store (no sync)";

async function getRate(run: Run, samples: Sample[], get: Contender["get"]): Promise<number | undefined> {
  if (!get || !run.wants("get", "last")) return undefined;
  return lookupRate(
    run.durationMs,
    samples.length,
    (index) => get(index + 1),
    (index) => samples[index],
  );
}

function megabytesIn(folder: string): number {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return sum(paths.map((path) => (statSync(join(folder, path), { throwIfNoEntry: false })?.blocks ?? 0) * 512)) / 1e6;
}

function commonTrial(run: Run, open: Opener, samples: Sample[]): Trial {
  return async (folder) => {
    const writer = await open(folder);
    const append = await rateOf(samples.length, async () => {
      for (const batch of batchesOf(samples)) await writer.appendBatch(batch);
      await writer.settle?.();
    });
    await writer.close();
    const disk = megabytesIn(folder);

    const reader = await open(folder);
    const scan = run.wants("scan") ? await scanRate(samples, (tally) => reader.scan(tally)) : undefined;
    const get = await getRate(run, samples, reader.get);
    const getSync = await getRate(run, samples, reader.getSync);
    await reader.close();
    return { append, disk, scan, get, getSync };
  };
}

/** The median over 21 openings, not counting the opening, as nats-store takes it. */
async function firstGetMs(folder: string, samples: Sample[]): Promise<number> {
  const below = randomBelow(4);
  const times: number[] = [];
  while (times.length < 21) {
    const index = below(samples.length);
    const get = async (stream: Stream): Promise<void> => checkMessage(await stream.get(index + 1), samples[index]);
    times.push(await withStream(folder, {}, (stream) => millisecondsOf(() => get(stream))));
  }
  return median(times);
}

function lastRate(run: Run, stream: Stream): Promise<number> {
  const newest = [...new Map(run.samples.map((sample) => [sample.subject, sample])).values()];
  return lookupRate(
    run.durationMs,
    newest.length,
    (index) => stream.last(newest[index].subject),
    (index) => newest[index],
  );
}

async function checkEveryByte(stream: Stream, samples: Sample[]): Promise<void> {
  for await (const batch of stream.read().batches()) {
    for (const message of batch) checkMessage(message, samples[message.seq - 1]);
  }
}

function ourTrial(run: Run): Trial {
  const { samples } = run;
  return async (folder) => {
    const figures: Figures = await commonTrial(run, ours(), samples)(folder);
    const reopened = <Result>(use: (stream: Stream) => Promise<Result>) => withStream(folder, {}, use);
    if (run.wants("scan")) {
      figures.batches = await reopened((stream) => scanRate(samples, (tally) => scanBatches(stream, tally)));
    }
    if (run.wants("first-get")) figures.firstGet = await firstGetMs(folder, samples);
    if (run.wants("last")) figures.last = await reopened((stream) => lastRate(run, stream));
    if (run.wants("batch")) await reopened((stream) => checkEveryByte(stream, samples));
    return figures;
  };
}

async function baselineTrial(run: Run): Promise<Trial | undefined> {
  const { baseline } = run.settings;
  if (baseline === undefined) return undefined;
  return commonTrial(run, ours(undefined, await storeIn(baseline)), run.samples);
}

export const throughput: Suite = {
  names: ["batch", "indexed-batch", "scan", "first-get", "get", "last"],
  async run(run) {
    const withIndexed = run.wants("indexed-batch") && run.settings.peers.includes("better-sqlite3");
    const results = await run.interleave({
      [OURS]: ourTrial(run),
      ...(run.wants("batch", "scan", "get") && peerTrials(run, (open, samples) => commonTrial(run, open, samples))),
      [INDEXED_SQLITE]: withIndexed ? commonTrial(run, indexedSqlite, run.samples) : undefined,
      [BASELINE]: await baselineTrial(run),
      [NATS_STORE]: natsStoreTrial(run, "default"),
    });
    const method =
      `${run.describe()}, appended 1,000 at a time (nats-store: one at a time, in process) and read after a reopen. ` +
      "Messages a second; blkstore's appends include sealing.";
    run.report.table("Batched appends and reads", method, results, {
      append: "Append",
      scan: "Scan",
      batches: "Scan in batches",
      get: "Random get",
      getSync: "Random getSync",
      last: "Last on a subject",
      firstGet: "First get, ms",
      disk: "Disk, MB",
    });

    const { report } = run;
    const [us = {}, nats = {}] = [results[OURS], results[NATS_STORE]];
    if (run.wants("batch")) {
      report.ratio("Durable `appendBatch` of 1,000", us.append, "lmdb", results.lmdb?.append, { atLeast: 1.2 });
      report.ratio("Durable `appendBatch` of 1,000", us.append, "nats-store", nats.append, { atLeast: 2 });
    }
    const [indexed, baseline] = [results[INDEXED_SQLITE], results[BASELINE]];
    if (indexed)
      report.ratio("Durable `appendBatch` of 1,000", us.append, INDEXED_SQLITE, indexed.append, { atLeast: 8 });
    if (baseline) {
      report.ratio("Durable `appendBatch` of 1,000", us.append, BASELINE, baseline.append, { atLeast: 0.9 });
      report.ratio("Scan with `for await`", us.scan, BASELINE, baseline.scan, { atLeast: 1 });
    }
    report.ratio("Scan with `for await`", us.scan, "nats-store", nats.scan, { atLeast: 2 });
    report.ratio("Scan with `batches()`", us.batches, "nats-store", nats.scan, { atLeast: 4 });
    report.ratio("First `get` from a sealed block, ms", us.firstGet, "nats-store", nats.firstGet, { atMost: 1 / 20 });
  },
};
