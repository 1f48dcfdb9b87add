// What limits, compaction and encryption cost.

import { randomBytes } from "node:crypto";
import type { StoreOptions, StreamConfig } from "../../../lib/index.js";
import { check, checkMessage } from "../checks.js";
import { rateOf, scanRate, sum } from "../measure.js";
import { inChild } from "../programs.js";
import { mapBy, type Suite, type Trial } from "../run.js";
import { fill, OURS, scanBatches, scanMessages, withStream } from "../stores/ours.js";
import { logicalBytesOf } from "../workloads.js";

export const maxBytes: Suite = {
  names: ["max-bytes"],
  async run(run) {
    const { samples } = run;
    const head = samples.slice(0, Math.ceil(samples.length / 4));
    const limit = sum(head.map(logicalBytesOf));
    const trialOf =
      (config: StreamConfig): Trial =>
      (folder) =>
        withStream(folder, { stream: config }, async (stream) => {
          await fill(stream, head);
          const append = await rateOf(samples.length, () => fill(stream, samples));
          const { bytes, lastSeq } = await stream.state();
          check(bytes <= (config.maxBytes ?? bytes), "the stream is over its limit");
          checkMessage(await stream.get(lastSeq), samples[samples.length - 1]);
          return { append };
        });
    const results = await run.interleave({ full: trialOf({ maxBytes: limit }), unlimited: trialOf({}) });
    const method = `${run.describe()} in batches of 1,000, into a stream that already holds a quarter as many.`;
    run.report.table("Appending at a full `maxBytes`", method, results, { append: "Messages a second" });
    const [full, unlimited] = [results.full?.append, results.unlimited?.append];
    run.report.ratio("Appending at a full `maxBytes`", full, "unlimited", unlimited, { atLeast: 0.7 });
  },
};

export const compaction: Suite = {
  names: ["compaction"],
  async run(run) {
    const { samples } = run;
    const newest = new Map(samples.map((sample) => [sample.subject, sample]));
    const trial: Trial = (folder) =>
      withStream(folder, {}, async (stream) => {
        await fill(stream, samples);
        const rate = await rateOf(samples.length, () => stream.update({ compaction: {} }).then(() => stream.compact()));
        check((await stream.state()).messages === newest.size, "compaction did not leave one message a subject");
        for (const [subject, sample] of newest) checkMessage(await stream.last(subject), sample);
        return { rate };
      });
    const results = await run.interleave({ [OURS]: trial });
    const method = `\`compact()\` over ${run.describe()}, giving back the space included.`;
    run.report.table("Compaction", method, results, { rate: "Messages a second" });
    run.report.limit("Compaction, messages a second", results[OURS]?.rate, { atLeast: 300_000 });
  },
};

export const subjects: Suite = {
  names: ["subjects"],
  async run(run) {
    const { count } = run.settings;
    const configs: Record<string, StreamConfig> = {
      "no limits": {},
      "`maxMessagesPerSubject`": { maxMessagesPerSubject: 1 },
      "`compaction`": { compaction: {} },
    };
    const trials = mapBy(Object.entries(configs), ([name, config]): [string, Trial] => [
      name,
      (folder) => inChild("subjects", { folder, count, config }),
    ]);
    const results = await run.interleave(trials, 1);
    const method = `Growth of the heap and of buffers over ${count.toLocaleString("en-US")} subjects, with a 1 MiB cache. One round.`;
    run.report.table("Memory for each subject", method, results, { bytes: "Bytes" });
    for (const name in configs) run.report.limit(`Bytes a subject, ${name}`, results[name]?.bytes, { atMost: 200 });
  },
};

export const encryption: Suite = {
  names: ["encryption"],
  async run(run) {
    const { samples } = run;
    const trialOf =
      (store: StoreOptions): Trial =>
      async (folder) => {
        const written = await withStream(folder, { store }, async (stream) => ({
          append: await rateOf(samples.length, () => fill(stream, samples)),
          size: sum((await stream.usage()).blocks.map((block) => (block.sealed ? block.fileBytes : 0))) / 1000,
        }));
        const rateWith = (scan: typeof scanMessages): Promise<number> =>
          withStream(folder, { store }, (stream) => scanRate(samples, (tally) => scan(stream, tally)));
        return { ...written, scan: await rateWith(scanMessages), batches: await rateWith(scanBatches) };
      };
    const key = randomBytes(32);
    const results = await run.interleave({
      plain: trialOf({}),
      "aes-256-gcm": trialOf({ encryption: { key } }),
      "chacha20-poly1305": trialOf({ encryption: { key, cipher: "chacha20-poly1305" } }),
    });
    const columns = { append: "Batched append", scan: "Scan", batches: "Scan in batches", size: "Sealed blocks, kB" };
    run.report.table("Encryption", `${run.describe()}; messages a second.`, results, columns);
    for (const [figure, name] of Object.entries(columns)) {
      const bound = figure === "size" ? { atMost: 1.01 } : { atLeast: 0.8 };
      run.report.ratio(`${name}, with AES`, results["aes-256-gcm"]?.[figure], "plain", results.plain?.[figure], bound);
    }
  },
};
