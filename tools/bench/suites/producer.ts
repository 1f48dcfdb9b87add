// What a producer's batching buys in size and costs in latency.

import { setTimeout as sleep } from "node:timers/promises";
import type { Producer, ProducerOptions } from "../../../lib/index.js";
import { percentile, rateOf, scanRate, sum } from "../measure.js";
import { mapBy, type Suite, type Trial } from "../run.js";
import { scanBatches, withStream } from "../stores/ours.js";
import { batchesOf, type Sample } from "../workloads.js";

const SENDS_PER_MS = 10;
const SETTINGS = [4, 16, 128].flatMap((kibibytes) => [0, 5, 20].map((lingerMs) => ({ kibibytes, lingerMs })));

/** Sends at a steady rate, and returns how long each message waited for its answer. */
async function sendSteadily(producer: Producer, samples: Sample[]): Promise<number[]> {
  const start = performance.now();
  const latencies: Promise<number>[] = [];
  for (const [index, { subject, data }] of samples.entries()) {
    while (performance.now() - start < index / SENDS_PER_MS) await sleep(1);
    const sentAt = performance.now();
    latencies.push(producer.send(subject, data).then(() => performance.now() - sentAt));
  }
  return Promise.all(latencies);
}

async function sendFlatOut(producer: Producer, samples: Sample[]): Promise<void> {
  const answers: Promise<unknown>[] = [];
  for (const batch of batchesOf(samples, 100)) {
    await producer.ready();
    answers.push(Promise.all(batch.map(({ subject, data }) => producer.send(subject, data))));
  }
  await Promise.all([producer.flush(), ...answers]);
}

function trialOf(options: ProducerOptions, steady: Sample[], flatOut: Sample[]): Trial {
  const setup = { stream: { compression: "producer" } } as const;
  return async (folder) => {
    const latencies = await withStream(folder, setup, async (stream) =>
      sendSteadily(await stream.producer(options), steady),
    );
    return withStream(folder, setup, async (stream) => {
      const { logicalBytes, blocks } = await stream.usage();
      const producer = await stream.producer(options);
      const rate = await rateOf(flatOut.length, () => sendFlatOut(producer, flatOut));
      await scanRate([...steady, ...flatOut], (tally) => scanBatches(stream, tally));
      const ratio = logicalBytes / sum(blocks.map((block) => block.fileBytes));
      return { ratio, p50: percentile(latencies, 0.5), p99: percentile(latencies, 0.99), rate };
    });
  };
}

export const producer: Suite = {
  names: ["producer"],
  async run(run) {
    const steady = run.samples.slice(0, (SENDS_PER_MS * run.durationMs) / 4);
    const flatOut = run.samples.slice(0, Math.ceil(run.samples.length / 20));
    const trials = mapBy(SETTINGS, ({ kibibytes, lingerMs }) => [
      `\`batchSize\` ${kibibytes} KiB, \`lingerMs\` ${lingerMs}`,
      trialOf({ compression: "s2", batchSize: kibibytes * 1024, lingerMs }, steady, flatOut),
    ]);
    const method =
      `A producer with S2. Ratio (logical bytes to the active block's) and latency are for ${run.describe(steady.length)} ` +
      `sent at 10,000 a second; the rate is for ${run.describe(flatOut.length)} sent as fast as \`ready()\` allows.`;
    run.report.table("Producer batching", method, await run.interleave(trials), {
      ratio: "Ratio",
      p50: "Latency p50, ms",
      p99: "Latency p99, ms",
      rate: "Messages a second",
    });
  },
};
