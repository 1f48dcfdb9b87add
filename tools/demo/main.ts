// The compression experiment: `npm run demo`.
import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { UsageError } from "../cli/failure.js";
import { writeWhole } from "../cli/files.js";
import { openStore, using } from "../cli/open.js";
import { textReport } from "../cli/report/text.js";
import { run } from "../cli/run.js";
import { section, table } from "../cli/terminal/layout.js";
import { print } from "../cli/terminal/output.js";
import { withProgress } from "../cli/terminal/progress.js";
import { formatCount, formatSize } from "../cli/units.js";
import { chart } from "./chart.js";
import { Experiment, MESSAGES, PAYLOAD, type Point, type Switch } from "./experiment.js";

const SHOWN = [10_000, 100_000, 110_000, 120_000, MESSAGES];

await run(
  new Command("demo")
    .description("Stores the same payload in a plain and a compressed stream, and compares their sizes.")
    .exitOverride()
    .option("--keep <dir>", "make the store in this new folder, and leave it there")
    .option("--chart <file>", "draw what was measured as SVG")
    .action(demo),
);

async function demo(options: { keep?: string; chart?: string }): Promise<void> {
  if (options.keep && existsSync(options.keep)) throw new UsageError("--keep needs a folder that does not exist yet.");
  const dir = options.keep ?? (await mkdtemp(join(tmpdir(), "blkstore-demo-")));
  try {
    await using(await openStore(dir, "create"), async (store) => {
      const experiment = await Experiment.start(store);
      const points: Point[] = [];
      await withProgress("Appending", async ({ signal, onProgress }) => {
        for await (const point of experiment.fill()) {
          signal.throwIfAborted();
          points.push(point);
          onProgress(point.messages, MESSAGES);
        }
      });
      await print(growth(points));
      await print(recompression(await experiment.switchCompressionOn()));
      const report = textReport({ dir, owner: "blkstore", physicalOnly: false, usage: await store.usage() });
      await print(section("3. What du-report says of the store", ["", ...report]));
      if (options.chart) await writeWhole(options.chart, (target) => writeFile(target, chart(points)));
    });
  } finally {
    if (!options.keep) await rm(dir, { recursive: true, force: true });
  }
}

function growth(points: Point[]): string[] {
  const rows = points
    .filter(({ messages }) => SHOWN.includes(messages))
    .map(({ messages, plain, compressed }) => [
      formatCount(messages),
      ...[plain, compressed].flatMap((usage) => [usage.logicalBytes, usage.diskBytes].map(formatCount)),
    ]);
  const heading = ["Messages", "Plain: logical", "on disk", "S2: logical", "on disk"];
  const firstSeal = points.find(({ compressed }) => compressed.blocks[0].sealed)?.compressed;
  const sealedAt = formatCount(firstSeal?.blocks[0].messages ?? 0);
  return section(`1. The same ${PAYLOAD.length}-byte payload into NO_COMPRESSION and WITH_COMPRESSION, in bytes`, [
    "",
    ...table("rrrrr", heading, rows),
    "",
    `Compression starts when the first block fills, here at ${sealedAt} messages.`,
    "The logical size never shows it: only the disk does.",
  ]);
}

function recompression({ before, after }: Switch): string[] {
  const rows = Object.entries({ "Before recompress()": before, "After recompress()": after }).map(([when, usage]) => [
    when,
    ...[usage.logicalBytes, usage.diskBytes, usage.blocks.filter((block) => block.outdated).length].map(formatCount),
  ]);
  return section("2. Compression switched on for NO_COMPRESSION", [
    "",
    ...table("lrrr", ["", "Logical", "On disk", "Blocks left plain"], rows),
    "",
    "The setting applies to later blocks.",
    `recompress() rewrote the older ones, and gave back ${formatSize(before.diskBytes - after.diskBytes)}.`,
  ]);
}
