// The same reads through each way of calling them: the library, a read-only store, a shared client and the command.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { StoreOptions, Stream } from "../../../lib/index.js";
import { check, checkMessage } from "../checks.js";
import { type Figures, keepInFlight, lookupRate, rateOf, scanRate } from "../measure.js";
import { ROOT, type Run, type Suite, type Trial } from "../run.js";
import { fill, STREAM, scanBatches, scanMessages, withStream } from "../stores/ours.js";
import { randomBelow } from "../workloads.js";
import { startHolder } from "./shared.js";

const LINE_FEED = 0x0a;

async function measure({ samples, durationMs }: Run, stream: Stream): Promise<Figures> {
  const newest = [...new Map(samples.map((sample) => [sample.subject, sample])).values()];
  const below = randomBelow(6);
  const gets = samples.slice(0, Math.ceil(samples.length / 50));
  const getAny = async (): Promise<void> => {
    const index = below(samples.length);
    checkMessage(await stream.get(index + 1), samples[index]);
  };
  return {
    scan: await scanRate(samples, (tally) => scanMessages(stream, tally)),
    batches: await scanRate(samples, (tally) => scanBatches(stream, tally)),
    follow: await scanRate(samples, async (tally) => {
      for await (const { subject, data } of stream.read({ follow: true, limit: samples.length }))
        tally.add(subject, data);
    }),
    get: await lookupRate(
      durationMs,
      samples.length,
      (index) => stream.get(index + 1),
      (index) => samples[index],
    ),
    inFlight: await rateOf(gets.length, () => keepInFlight(gets, getAny)),
    last: await lookupRate(
      durationMs,
      newest.length,
      (index) => stream.last(newest[index].subject),
      (index) => newest[index],
    ),
    subjects: await rateOf(newest.length, async () =>
      check((await stream.subjects()).size === newest.length, "another number of subjects came back"),
    ),
  };
}

/** Runs the command, and counts the lines that it prints without keeping them. */
async function linesOf(args: string[]): Promise<number> {
  const command = [join(ROOT, "tools/blkstore"), ...args];
  const child = spawn(process.execPath, command, { stdio: ["ignore", "pipe", "inherit"] });
  let lines = 0;
  child.stdout.on("data", (bytes: Buffer) => {
    for (let at = bytes.indexOf(LINE_FEED); at >= 0; at = bytes.indexOf(LINE_FEED, at + 1)) lines++;
  });
  const [status] = await once(child, "close");
  check(status === 0, `${args[0]} failed`);
  return lines;
}

export const reads: Suite = {
  names: ["reads"],
  async run(run) {
    const { samples } = run;
    const dir = mkdtempSync(join(run.settings.scratch, "reads-"));
    await withStream(dir, {}, (stream) => fill(stream, samples));
    const opened = (store: StoreOptions): Promise<Figures> =>
      withStream(dir, { store }, (stream) => measure(run, stream));
    const client: Trial = async () => {
      const holder = await startHolder(dir);
      const figures = await opened({ shared: true });
      holder.stdin?.end();
      await once(holder, "close");
      return figures;
    };
    const command =
      (args: string[], otherLines = 0): Trial =>
      async () => ({
        scan: await rateOf(samples.length, async () =>
          check((await linesOf(args)) === samples.length + otherLines, `${args[0]} printed another number of lines`),
        ),
      });
    const results = await run.interleave({
      Library: () => opened({}),
      "Read-only": () => opened({ readOnly: true }),
      Client: client,
      "`blkstore cat`": command(["cat", dir, STREAM]),
      "`blkstore export`": command(["export", dir, STREAM, "-"], 2),
    });
    rmSync(dir, { recursive: true });
    const method =
      `${run.describe()}, sealed, and read after a reopen. Messages or subjects a second. The client's holder is ` +
      "another process. A command is timed from its start, and prints to a pipe.";
    run.report.table("Reads, by each way of calling them", method, results, {
      scan: "Scan",
      batches: "Scan in batches",
      follow: "Follow from the start",
      get: "Random get",
      inFlight: "Gets, 1,000 in flight",
      last: "Last on a subject",
      subjects: "`subjects()`",
    });
  },
};
