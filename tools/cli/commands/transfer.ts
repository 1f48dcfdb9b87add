// Defines the commands `export` and `import`.

import { existsSync, statSync } from "node:fs";
import type { Command } from "commander";
import { Failure } from "../failure.js";
import { checkExtension, checkOutside } from "../files.js";
import { peek } from "../input/peek.js";
import { quote } from "../internal.js";
import { type OpenOptions, withStream } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { interruption } from "../terminal/interrupt.js";
import { printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { counted } from "../units.js";
import { damageReporter, SKIP_DAMAGE_OPTION } from "./cat.js";
import { checkInput, inputArgument, JSON_OPTION, streamCommand, YES_OPTION } from "./define.js";

export function defineTransfer(program: Command): void {
  streamCommand(program, "export", {
    summary: "write a stream as JSON Lines, with its settings and schedules",
    details: "The export is not encrypted, and leaves out consumers and producers.",
    examples: [
      "blkstore export ./data ORDERS orders.jsonl.gz",
      "blkstore export ./data ORDERS | blkstore import ./copy ORDERS",
    ],
  })
    .argument("[file]", "gzip if it ends in .gz; default: standard output")
    .option(...SKIP_DAMAGE_OPTION)
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(runExport);

  streamCommand(program, "import", {
    summary: "read an export back, with its sequences, times, settings and schedules",
    details: "If it is interrupted, run it again.",
    examples: ["blkstore import ./copy ORDERS orders.jsonl.gz"],
  })
    .addArgument(inputArgument())
    .option("--no-settings", "leave out the export's schedules, and its settings, whose limits may remove messages")
    .option(...JSON_OPTION)
    .action(runImport);
}

type ExportOptions = OpenOptions & { yes?: boolean; skipDamage?: boolean };

async function runExport(dir: string, name: string, file: string | undefined, options: ExportOptions): Promise<void> {
  const wayOut = "An export is JSON Lines: name it .jsonl or .jsonl.gz, or pipe it into another program.";
  checkExtension(file?.replace(/\.gz$/i, "") ?? "", wayOut);
  const { exportStream } = await import("../transfer/export.js");
  const onDamage = damageReporter(options);
  await withStream(dir, name, "read", options, async (stream) => {
    if (file === undefined || file === "-") {
      // A bar would only garble messages that go to the same terminal.
      if (process.stdout.isTTY) await exportStream(stream, "-", { signal: interruption(), onDamage });
      else await withProgress(`Exporting ${name}`, (job) => exportStream(stream, "-", { ...job, onDamage }));
      return;
    }
    checkOutside(file, dir);
    if (existsSync(file) && statSync(file).isFile() && statSync(file).size > 0) {
      await confirm(options, `This replaces the file ${quote(file)}.`);
    }
    const messages = await withProgress(`Exporting ${name}`, (job) => exportStream(stream, file, { ...job, onDamage }));
    await printResult(
      options,
      { stream: name, messages, file },
      `Exported ${counted(messages, "message")} to ${quote(file)}.`,
    );
  });
}

async function runImport(
  dir: string,
  name: string,
  file: string,
  options: OpenOptions & { settings: boolean },
): Promise<void> {
  checkInput(file);
  const { Import, readExport } = await import("../transfer/import.js");
  const { outcome, summary } = await withProgress(`Importing ${name}`, async (job) => {
    // An input that is missing, or wrong from its start, makes no store.
    const [head, lines] = await peek(readExport(file, job), () => true);
    if (head.length === 0) throw new Failure("The input is empty, which no export is. Nothing was imported.");
    return withStream(dir, name, "create", options, async (stream) => {
      const work = await Import.into(stream, options.settings);
      await work.run(lines);
      return work;
    });
  });
  await printResult(options, outcome, summary);
}
