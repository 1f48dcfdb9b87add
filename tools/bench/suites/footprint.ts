// What the store costs its process, and how that grows. These always use `orders`.

import { closeSync, copyFileSync, cpSync, fsyncSync, linkSync, openSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { check, Tally } from "../checks.js";
import { type Figures, median, millisecondsOf } from "../measure.js";
import { inChild } from "../programs.js";
import { mapBy, type Run, type Suite, type Trial, withTenth } from "../run.js";
import { fill, OURS, STREAM, scanBatches, withStream } from "../stores/ours.js";

const MOST_MEGABYTES = { atMost: 200 };
const OPENINGS = 7;

function lifeTrial(run: Run, count: number): Trial {
  return async (folder) => {
    const closed = { folder: join(folder, "closed"), count };
    const killed = { folder: join(folder, "killed"), count };
    const figures: Figures = await inChild("write", closed);
    if (run.wants("open", "growth")) {
      figures.openClosed = (await inChild("open", closed)).open;
      await inChild("writeAndDie", killed);
      figures.openKilled = (await inChild("open", killed)).open;
    }
    return run.wants("memory", "growth") ? { ...figures, ...(await inChild("read", closed)) } : figures;
  };
}

export const life: Suite = {
  names: ["open", "memory", "growth"],
  async run(run) {
    const { report } = run;
    const { count } = run.settings;
    const [small, large] = [run.describe(count, "orders"), run.describe(10 * count, "orders")];
    const results = await run.interleave({
      [small]: lifeTrial(run, count),
      [large]: run.wants("growth") ? lifeTrial(run, 10 * count) : undefined,
    });
    const method =
      "Each step is a new process. Opening is `open`, `stream` and `state`. Peaks are resident memory, " +
      "with Node and the benchmark's 40,000 messages, which it appends over and over.";
    const rates = { append: "Appends a second", scan: "Scanned a second", get: "Random gets a second" };
    const openings = { openClosed: "Opening after a close, ms", openKilled: "Opening after a kill, ms" };
    const peaks = { writePeak: "Peak streaming in, MB", readPeak: "Peak streaming out, MB" };
    const columns = { ...rates, ...openings, ...peaks, getPeak: "Peak after the gets, MB" };
    report.table("Opening and memory", method, results, columns);

    const [base = {}, grown = {}] = [results[small], results[large]];
    report.limit(openings.openClosed, base.openClosed, { atMost: 50 });
    report.limit(openings.openKilled, base.openKilled, { atMost: 250 });
    for (const [figure, name] of Object.entries(peaks)) {
      report.limit(name, base[figure], MOST_MEGABYTES);
      report.limit(`${name}, at ten times the size`, grown[figure], MOST_MEGABYTES);
    }
    for (const [figure, name] of Object.entries({ ...rates, ...openings })) {
      const bound = figure in rates ? { atLeast: 0.8 } : { atMost: 2 };
      report.ratio(`${name}, at ten times the size`, grown[figure], small, base[figure], bound);
    }
  },
};

export const openAfterKill: Suite = {
  names: ["open-after-kill"],
  async run(run) {
    const trialOf =
      (count: number): Trial =>
      async (folder) => {
        const [killed, copy] = [join(folder, "killed"), join(folder, "copy")];
        await inChild("writeAndDie", { folder: killed, count });
        const [afterKill, afterClose]: number[][] = [[], []];
        while (afterKill.length < OPENINGS) {
          copyAsKilled(killed, copy);
          // The first opening recovers the store and closes it, so the second finds the same messages after a close.
          for (const times of [afterKill, afterClose])
            times.push(Number((await inChild("open", { folder: copy, count })).open));
          rmSync(copy, { recursive: true });
        }
        return { killed: median(afterKill), closed: median(afterClose) };
      };
    const sizes = withTenth(10 * run.settings.count);
    const results = await run.interleave(
      mapBy(sizes, (count) => [run.describe(count, "orders"), trialOf(count)]),
      1,
    );
    const method =
      "The writer is killed as its last batch resolves. Opening is `open`, `stream` and `state` in a new process. " +
      `The median of ${OPENINGS} openings, in one round.`;
    run.report.table("Opening after a kill", method, results, {
      closed: "After a close, ms",
      killed: "After a kill, ms",
    });
    for (const [name, figures] of Object.entries(results))
      run.report.ratio(`Opening ${name} after a kill, ms`, figures?.killed, "a close", figures?.closed, {
        atMost: 1.5,
      });
  },
};

/** Copies a store. Only its newest block can change in place, so the files that are older are linked. */
function copyAsKilled(from: string, to: string): void {
  const blocks = join("streams", STREAM, "msgs");
  cpSync(from, to, { recursive: true, filter: (path) => !path.endsWith(".blk") });
  const names = readdirSync(join(from, blocks)).filter((name) => name.endsWith(".blk"));
  const newest = `${Math.max(...names.map((name) => Number.parseInt(name, 10)))}.blk`;
  for (const name of names)
    (name === newest ? copyFileSync : linkSync)(join(from, blocks, name), join(to, blocks, name));
  // The killed writer had synced this file, so the opening must not be left to do that.
  const file = openSync(join(to, blocks, newest), "r+");
  fsyncSync(file);
  closeSync(file);
}

export const delay: Suite = {
  names: ["delay"],
  async run(run) {
    const { count } = run.settings;
    const results = await run.interleave({ [OURS]: (folder) => inChild("delay", { folder, count }) });
    const method =
      `${run.describe(count, "orders")} in batches of 1,000, then a compaction beside a quarter as many more. ` +
      "Milliseconds between the ticks of a 1 ms timer.";
    run.report.table("Event-loop delay", method, results, {
      writeP99: "Appending and sealing, p99",
      writeMax: "Longest",
      compactP99: "Compacting too, p99",
      compactMax: "Longest",
    });
    run.report.limit("Event-loop delay appending and sealing, p99 ms", results[OURS]?.writeP99, { atMost: 10 });
    run.report.limit("Event-loop delay compacting too, p99 ms", results[OURS]?.compactP99, { atMost: 10 });
  },
};

export const rare: Suite = {
  names: ["rare"],
  async run(run) {
    const subject = "rare.subject";
    const samples = run.samples.with(run.samples.length >> 1, { subject, data: Buffer.from("found") });
    const trial: Trial = async (folder) => {
      await withStream(folder, {}, (stream) => fill(stream, samples));
      const found: string[] = [];
      const filtered = await withStream(folder, {}, (stream) =>
        millisecondsOf(async () => {
          for await (const message of stream.read({ subjects: subject })) found.push(message.text());
        }),
      );
      check(found.join() === "found", "the rare message was not read exactly once");
      const whole = await withStream(folder, {}, (stream) => millisecondsOf(() => scanBatches(stream, new Tally())));
      return { filtered, whole };
    };
    const results = await run.interleave({ [OURS]: trial });
    const method = `One message among ${run.describe()}, each read just after a reopen.`;
    run.report.table("A rare subject", method, results, { filtered: "Its subject, ms", whole: "Every message, ms" });
    const { filtered, whole } = results[OURS] ?? {};
    run.report.ratio("Reading a rare subject, ms", filtered, "a whole scan", whole, { atMost: 0.25 });
  },
};

export const streams: Suite = {
  names: ["streams"],
  async run(run) {
    const { count } = run.settings;
    const results = await run.interleave({ [OURS]: (folder) => inChild("streams", { folder, count }, 256) }, 1);
    const method = `${run.describe(count, "orders")} over 1,000 open streams, under \`ulimit -n 256\`. One round.`;
    run.report.table("A thousand streams", method, results, {
      create: "Streams created a second",
      append: "Appends a second",
      scan: "Scanned a second",
      peak: "Peak memory, MB",
    });
    run.report.limit("Peak with a thousand streams, MB", results[OURS]?.peak, MOST_MEGABYTES);
  },
};
