// Whether the cost of upkeep follows the work: compaction, expiry, ids and new blocks. Each is measured at the size
// asked for and at a tenth of it.

import { randomUUID } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { NewMessage } from "../../../lib/index.js";
import { check } from "../checks.js";
import { cpuMillisecondsOf, millisecondsOf, rateWithin, sum } from "../measure.js";
import { mapBy, named, type Suite, type Trial, withTenth } from "../run.js";
import { fillWith, STREAM, withStream } from "../stores/ours.js";
import { randomBelow } from "../workloads.js";

const MB = 1e6;
const BATCH = 1000;

/** The heap and the buffers that are still in use. Buffers are freed a moment after their collection. */
async function liveMegabytes(): Promise<number> {
  for (let pass = 0; pass < 2; pass++) {
    globalThis.gc?.();
    await sleep(50);
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / MB;
}

function blockMegabytes(folder: string): number {
  const blocks = join(folder, "streams", STREAM, "msgs");
  return (
    sum(readdirSync(blocks).map((name) => statSync(join(blocks, name), { throwIfNoEntry: false })?.size ?? 0)) / MB
  );
}

export const busyCompaction: Suite = {
  names: ["busy-compaction"],
  async run(run) {
    const below = randomBelow(1);
    const values = Array.from({ length: 997 }, () => Buffer.from(Array.from({ length: 100 }, () => 48 + below(40))));
    const overwrite = (): NewMessage => ({ subject: "k", key: `k${below(1000)}`, data: values[below(values.length)] });
    const trialOf =
      (writes: number): Trial =>
      (folder) =>
        withStream(folder, { stream: { compaction: {} } }, async (stream) => {
          let [sent, peak, wait] = [0, 0, 0];
          const writer = async (): Promise<void> => {
            while (sent < writes) {
              sent += BATCH;
              const took = await millisecondsOf(() => fillWith(stream, BATCH, overwrite));
              [peak, wait] = [Math.max(peak, blockMegabytes(folder)), Math.max(wait, took)];
            }
          };
          const took = await millisecondsOf(() => Promise.all(Array.from({ length: 16 }, writer)));
          check((await stream.state()).lastSeq === sent, "a write is missing");
          return { rate: (1000 * sent) / took, peak, wait };
        });
    const sizes = withTenth(4 * run.settings.count);
    const results = await run.interleave(mapBy(sizes, (writes) => [`${named(writes)} writes`, trialOf(writes)]));
    const method = "16 writers overwrite 1,000 keys of 100 bytes, in durable batches of 1,000.";
    const columns = { rate: "Messages a second", peak: "Peak of the blocks, MB", wait: "Slowest batch, ms" };
    run.report.table("Compaction under busy writers", method, results, columns);
    // The bound is 16 blocks of the default size.
    for (const [name, figures] of Object.entries(results))
      run.report.limit(`Peak disk under compaction, ${name}, MB`, figures?.peak, { atMost: 134 });
  },
};

export const mixedTtl: Suite = {
  names: ["mixed-ttl"],
  async run(run) {
    const spreadMs = 300_000;
    const data = Buffer.alloc(100, "x");
    const durationMs = 2 * run.durationMs;
    const trialOf =
      (count: number, mixed: boolean): Trial =>
      (folder) => {
        const below = randomBelow(2);
        const start = Date.now();
        let runsSince: number | undefined;
        const now = (): number => start + (runsSince === undefined ? 0 : Date.now() - runsSince);
        return withStream(folder, { store: { now } }, async (stream) => {
          const ttlOf = (at: number): number => 1 + (mixed ? below(spreadMs) : Math.floor((at / count) * spreadMs));
          await fillWith(stream, count, (at) => ({ subject: `k.${at % 100}`, data, ttlMs: ttlOf(at) }));
          await stream.seal();
          globalThis.gc?.();
          runsSince = Date.now();
          let appends = { rate: 0, steps: 0 };
          const busy = await cpuMillisecondsOf(async () => {
            appends = await rateWithin(durationMs, () => stream.append("a", "x"));
          });
          const idle = await cpuMillisecondsOf(() => sleep(durationMs));
          check((await stream.state()).messages < count + appends.steps, "nothing expired");
          return { rate: appends.rate, each: (1000 * busy) / appends.steps, idle: (100 * idle) / durationMs };
        });
      };
    const sizes = withTenth(run.settings.count);
    const trials = sizes.flatMap((count): [string, Trial][] => [
      [`${named(count)} in order`, trialOf(count, false)],
      [`${named(count)} in no order`, trialOf(count, true)],
    ]);
    const results = await run.interleave(Object.fromEntries(trials));
    const method = "The messages expire over five minutes, first beside single durable appends and then with no calls.";
    const columns = { rate: "Appends a second", each: "CPU an append, µs", idle: "With no calls, % of a core" };
    run.report.table("Expiry by `ttlMs`", method, results, columns);
    for (const count of sizes) {
      const [mixed, ordered] = [results[`${named(count)} in no order`], results[`${named(count)} in order`]];
      const measure = `CPU an append, ${named(count)} expiring in no order`;
      run.report.ratio(measure, mixed?.each, "in order", ordered?.each, { atMost: 2 });
    }
  },
};

export const ids: Suite = {
  names: ["ids"],
  async run(run) {
    const trialOf =
      (count: number): Trial =>
      async (folder) => {
        let time = Date.now();
        const setup = { store: { now: () => time, cacheBytes: 1024 * 1024 } };
        const firstId = randomUUID();
        const make = (at: number): NewMessage => ({ subject: "a", data: "x", id: at === 0 ? firstId : randomUUID() });
        const took = await withStream(folder, setup, (stream) => millisecondsOf(() => fillWith(stream, count, make)));
        const before = await liveMegabytes();
        const start = performance.now();
        return withStream(folder, setup, async (stream) => {
          const reopen = performance.now() - start;
          check((await stream.append("a", "x", { id: firstId })).duplicate, "an id was forgotten");
          const held = (await liveMegabytes()) - before;
          time += 120_000;
          await sleep(1500);
          return { rate: (1000 * count) / took, reopen, held, left: Math.max(0, (await liveMegabytes()) - before) };
        });
      };
    const sizes = withTenth(run.settings.count);
    const results = await run.interleave(mapBy(sizes, (count) => [`${named(count)} ids`, trialOf(count)]));
    const method = "UUIDs in batches of 1,000. Memory is the growth of the heap and of buffers over a reopening.";
    run.report.table("Ids in the duplicate window", method, results, {
      rate: "Appends a second",
      reopen: "Reopening, ms",
      held: "Memory, MB",
      left: "After the window, with no calls, MB",
    });
    for (const [name, figures] of Object.entries(results)) {
      run.report.limit(`Memory for ${name}, MB`, figures?.held, { atMost: 80 });
      run.report.limit(`Memory for ${name} after the window, MB`, figures?.left, { atMost: 8 });
    }
  },
};

export const manyBlocks: Suite = {
  names: ["many-blocks"],
  async run(run) {
    const batch = Array.from({ length: 25 }, () => ({ subject: "a", data: Buffer.alloc(100, "x") }));
    const [few, many] = withTenth(Math.max(100, Math.ceil(run.settings.count / 50)));
    const sample = Math.ceil(few / 2);
    const trial: Trial = (folder) =>
      withStream(folder, { stream: { blockSize: 4096 } }, async (stream) => {
        let blocks = 0;
        const growTo = async (count: number): Promise<void> => {
          for (; blocks < count; blocks++) await stream.appendBatch(batch);
        };
        const costUpTo = async (count: number): Promise<number> => {
          await growTo(count - sample);
          return (1000 * (await cpuMillisecondsOf(() => growTo(count)))) / sample;
        };
        const figures = { few: await costUpTo(few), many: await costUpTo(many) };
        check((await stream.usage()).blocks.length >= many, "there are fewer blocks than batches");
        return figures;
      });
    const results = await run.interleave({ "CPU a block, µs": trial }, 1);
    const method = `Each batch fills a block of 4 KiB, which is then sealed. The last ${named(sample)} are timed. One round.`;
    const columns = { few: `At ${named(few)} blocks`, many: `At ${named(many)} blocks` };
    run.report.table("Making a block", method, results, columns);
    const figures = results["CPU a block, µs"];
    run.report.ratio(`Making a block at ${named(many)}`, figures?.many, `at ${named(few)}`, figures?.few, {
      atMost: 1.3,
    });
  },
};
