// One block of each set of real records, sealed and then cold, beside nats-server and the zstd command.

import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { FileStore, type StreamConfig } from "../../../lib/index.js";
import { check } from "../checks.js";
import { becomesTrue, cpuMillisecondsOf, type Figures, median, millisecondsOf, scanRate, sum } from "../measure.js";
import { natsStoreTrial } from "../programs.js";
import { mapBy, type Run, type Suite, type Trial } from "../run.js";
import { STREAM, scanMessages, storeIn } from "../stores/ours.js";
import { batchesOf, lineWorkloads, logicalBytesOf, randomBelow, type Sample, type Workload } from "../workloads.js";

const BLOCK_BYTES = 8_000_000;
const GETS = 100;
const NEWLINE = Buffer.from("\n");

function firstBlock(workload: Workload): Sample[] {
  let bytes = 0;
  return workload(BLOCK_BYTES / 40).filter((sample) => {
    bytes += logicalBytesOf(sample);
    return bytes <= BLOCK_BYTES;
  });
}

/** Returns the length of what a program makes of the input, or undefined if the program is not there. */
function outputBytes(program: string | undefined, args: string[], input: Buffer): number | undefined {
  const result = program ? spawnSync(program, args, { input, maxBuffer: 2 ** 30 }) : undefined;
  return result?.status === 0 ? result.stdout.length : undefined;
}

/** A block as nats-server writes it. Some sets fill no block, and a real server would leave those uncompressed. */
function natsBlock(samples: Sample[]): Buffer {
  const below = randomBelow(3);
  let nanos = 1_800_000_000_000_000_000n;
  const records = samples.flatMap((sample, at) => {
    const head = Buffer.alloc(22);
    nanos += BigInt(2000 + below(4000));
    head.writeUInt32LE(logicalBytesOf(sample), 0);
    head.writeBigUInt64LE(BigInt(at + 1), 4);
    head.writeBigUInt64LE(nanos, 12);
    head.writeUInt16LE(Buffer.byteLength(sample.subject), 20);
    const checksum = Buffer.from(Uint32Array.of(below(2 ** 32), below(2 ** 32)).buffer);
    return [head, Buffer.from(sample.subject), sample.data, checksum];
  });
  return Buffer.concat(records);
}

/** Runs `work`, and returns the longest time between two turns of the event loop meanwhile. */
async function longestHold(work: () => Promise<unknown>): Promise<number> {
  let [longest, last] = [0, performance.now()];
  const ticker = setInterval(() => {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  }, 1);
  await work().finally(() => clearInterval(ticker));
  return longest;
}

async function measureStore(Store: typeof FileStore, folder: string, samples: Sample[]): Promise<Figures> {
  const cold: StreamConfig["cold"] = { afterMs: 0 };
  const writer = await Store.open(folder);
  const stream = await writer.stream(STREAM);
  const block = async () => (await stream.usage()).blocks[0];
  for (const batch of batchesOf(samples, 500)) await stream.appendBatch(batch);
  await stream.seal();
  const figures: Figures = { sealed: (await block()).fileBytes };
  await stream.update({ cold });
  figures.hold = await longestHold(async () => {
    figures.coldMs = await cpuMillisecondsOf(() => stream.recompress());
  });
  check(await becomesTrue(async () => (await block()).cold, 60_000), "the block did not go cold");
  figures.cold = (await block()).fileBytes;
  await writer.close();

  // With a cache that holds no chunk, every read is a first read.
  const reader = await Store.open(folder, { readOnly: true, cacheBytes: 64 * 1024 });
  const cooled = await reader.stream(STREAM);
  const [scans, gets, below]: [number[], number[], (bound: number) => number] = [[], [], randomBelow(4)];
  for (let n = 0; n < 5; n++) scans.push(await scanRate(samples, (tally) => scanMessages(cooled, tally)));
  for (let n = 0; n < GETS; n++) {
    const at = below(samples.length);
    let data: Uint8Array | undefined;
    gets.push(await millisecondsOf(async () => ({ data } = (await cooled.get(at + 1)) ?? { data })));
    check(data !== undefined && samples[at].data.equals(data), "a get from a cold block gave another payload");
  }
  await reader.close();
  return { ...figures, scan: median(scans), get: median(gets) };
}

async function measureSet(run: Run, folder: string, samples: Sample[]): Promise<Figures> {
  const { baseline } = run.settings;
  const figures = await measureStore(FileStore, join(folder, "ours"), samples);
  figures.nats = outputBytes(run.program("s2ref"), ["encode-stream"], natsBlock(samples));
  const lines = Buffer.concat(samples.flatMap(({ data }) => [data, NEWLINE]));
  const zstdMs = await millisecondsOf(() => {
    figures.zstd = outputBytes(run.settings.peers.includes("zstd") ? "zstd" : undefined, ["-19", "-c"], lines);
  });
  if (figures.zstd) figures.zstdMs = zstdMs;
  // nats-server compresses a block only when the next begins, so it is given the set several times over.
  const repeats = Math.ceil((4 * BLOCK_BYTES) / sum(samples.map(logicalBytesOf)));
  figures.natsGet = (await natsStoreTrial(run, "async", Array(repeats).fill(samples).flat())?.(folder))?.firstGet;
  if (!baseline) return figures;
  const { sealed, scan } = await measureStore(await storeIn(baseline), join(folder, "baseline"), samples);
  return { ...figures, baselineSealed: sealed, baselineScan: scan };
}

const geometricMean = (values: number[]): number => Math.exp(sum(values.map(Math.log)) / values.length);

export const cold: Suite = {
  names: ["cold"],
  async run(run) {
    const { constant: _constant, noise: _noise, ...real } = run.settings.workloads;
    const trials = mapBy(Object.entries({ ...real, ...lineWorkloads() }), ([name, workload]): [string, Trial] => [
      name,
      (folder) =>
        measureSet(
          run,
          folder,
          firstBlock((count) => workload(Math.min(count, run.settings.count))),
        ),
    ]);
    const results = await run.interleave(trials, 1);
    const method = "The first 8 MB of each set, in one block. Sizes are whole files, in bytes. One round.";
    run.report.table("Cold blocks", method, results, {
      ...{ sealed: "Sealed", cold: "Cold", nats: "nats-server", zstd: "zstd -19" },
      ...{ coldMs: "Going cold, CPU ms", zstdMs: "zstd -19, ms", hold: "Longest hold, ms" },
      ...{ scan: "Scan, a second", baselineScan: "Baseline's", get: "Get, ms", natsGet: "nats-server's first, ms" },
    });
    /** Joins the sets' ratios of one figure to another, if all have both. */
    const over = (join: (ratios: number[]) => number, name: string, other?: string): number | undefined => {
      const ratios = Object.values(results).map((each) => Number(each?.[name]) / (other ? Number(each?.[other]) : 1));
      return ratios.some(Number.isNaN) ? undefined : join(ratios);
    };
    const worst = (ratios: number[]): number => Math.max(...ratios);
    const { report } = run;
    report.limit("Cold size to nats-server's, mean", over(geometricMean, "cold", "nats"), { atMost: 0.23 });
    report.limit("Cold size to `zstd -19`'s, mean", over(geometricMean, "cold", "zstd"), { atMost: 0.95 });
    report.limit("Sealed size to nats-server's, worst", over(worst, "sealed", "nats"), { atMost: 1.05 });
    report.limit("Sealed size to the baseline's, worst", over(worst, "sealed", "baselineSealed"), { atMost: 1 });
    report.limit("Speed of going cold to `zstd -19`'s, mean", over(geometricMean, "zstdMs", "coldMs"), { atLeast: 10 });
    report.limit("Longest hold while going cold, ms", over(worst, "hold"), { atMost: 20 });
    report.limit("Cold scan to the baseline's, mean", over(geometricMean, "scan", "baselineScan"), { atLeast: 0.7 });
    report.limit("Cold get to nats-server's first read, mean", over(geometricMean, "get", "natsGet"), { atMost: 0.1 });
  },
};
