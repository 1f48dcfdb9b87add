// The real commands, as child processes.

import { appendFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { check } from "../checks.js";
import { millisecondsOf } from "../measure.js";
import { outputOf } from "../programs.js";
import { ROOT, type Suite, type Trial } from "../run.js";
import { OURS, STREAM, withStream } from "../stores/ours.js";
import { GENERATED } from "../workloads.js";

const BLOCKS = 1000;
const BLKSTORE = join(ROOT, "tools/blkstore");
const [PUT, IMPORT, BARE] = ["`blkstore put`", "`blkstore import`", "Ten lines on the library"];

export const put: Suite = {
  names: ["put"],
  async run(run) {
    const lines = GENERATED.orders(Math.min(run.settings.count, 20_000)).map(
      ({ subject, data }) => `{"subject":"${subject}",${data.subarray(1)}`,
    );
    const part = Buffer.from(`${lines.join("\n")}\n`);
    const parts = Math.ceil((run.settings.count * 1000) / part.length);
    const file = join(run.settings.scratch, "orders.jsonl");
    for (let written = 0; written < parts; written++) appendFileSync(file, part);
    const exported = join(run.settings.scratch, "orders.export");
    const trialOf =
      (commandFor: (dir: string) => string[]): Trial =>
      async (folder) => {
        const dir = join(folder, "store");
        const start = performance.now();
        const printPeak = new URL("../print-peak.js", import.meta.url).href;
        const output = await outputOf(process.execPath, ["--import", printPeak, ...commandFor(dir)]);
        const seconds = (performance.now() - start) / 1000;
        await withStream(dir, {}, async (stream) => {
          check((await stream.state()).messages === parts * lines.length, "put stored another number of records");
          check((await stream.last())?.text() === lines.at(-1), "put changed a record");
        });
        const input = (parts * part.length) / 1e6;
        return { input, seconds, speed: input / seconds, peak: Number(output.split("\n").at(-1)) };
      };
    const putInto = (dir: string): string[] => [BLKSTORE, "put", dir, STREAM, file, "--subject-field", "subject"];
    const source = join(run.settings.scratch, "orders");
    await outputOf(process.execPath, putInto(source));
    await outputOf(process.execPath, [BLKSTORE, "export", source, STREAM, exported]);
    const results = await run.interleave({
      [PUT]: trialOf(putInto),
      [IMPORT]: trialOf((dir) => [BLKSTORE, "import", dir, STREAM, exported]),
      [BARE]: trialOf((dir) => [fileURLToPath(new URL("../bare-put.js", import.meta.url)), dir, STREAM, file]),
    });
    for (const path of [file, exported, source]) rmSync(path, { recursive: true });
    const columns = { input: "Input, MB", seconds: "Seconds", speed: "MB/s", peak: "Peak memory, MB" };
    run.report.table(
      "Loading a file",
      "`orders` as JSON Lines, with `--subject-field`; `import` reads their export.",
      results,
      columns,
    );
    run.report.limit("Peak memory of `put`, MB", results[PUT]?.peak, { atMost: 200 });
    run.report.ratio("`put` of JSON Lines", results[PUT]?.speed, BARE, results[BARE]?.speed, { atLeast: 0.9 });
  },
};

export const duReport: Suite = {
  names: ["du-report"],
  async run(run) {
    const dir = join(run.settings.scratch, "many-blocks");
    const samples = GENERATED.orders(200);
    await withStream(dir, { stream: { blockSize: 65_536 } }, async (stream) => {
      // Two of these batches do not fit in one block.
      for (let block = 0; block < BLOCKS; block++) await stream.appendBatch(samples);
      await stream.seal();
      check((await stream.usage()).blocks.length >= BLOCKS, "the store has too few blocks");
    });
    const trial: Trial = async () => {
      const report = (...flags: string[]) => outputOf(process.execPath, [join(ROOT, "tools/du-report"), dir, ...flags]);
      const { streams } = JSON.parse(await report("--json"));
      check(streams[0].messages === BLOCKS * samples.length, "du-report counts another number of messages");
      return { time: await millisecondsOf(report) };
    };
    const results = await run.interleave({ [OURS]: trial });
    run.report.table("`du-report`", "1,000 sealed blocks of 64 KiB; the whole command.", results, { time: "ms" });
    run.report.limit("`du-report` on 1,000 blocks, ms", results[OURS]?.time, { atMost: 1000 });
  },
};
