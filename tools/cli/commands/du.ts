// Defines the disk report, which is both `blkstore du` and `du-report`.

import { type Command, InvalidArgumentError, Option } from "commander";
import { UsageError } from "../failure.js";
import { checkExtension, checkOutside, startOfFile, writeReport } from "../files.js";
import { quote } from "../internal.js";
import type { MeasureOptions } from "../report/measure.js";
import { confirm } from "../terminal/confirm.js";
import { notify, print, printResult } from "../terminal/output.js";
import { describe, NATS_KEY_OPTION, onStore, YES_OPTION } from "./define.js";

type DuOptions = MeasureOptions & { blocks?: boolean; csv?: boolean; html?: string; yes?: boolean };

/** Makes `command` the disk report. `name` is how the user calls it. */
export function defineDu(command: Command, name: string): Command {
  const about = {
    summary: "show where a store's disk space went, and what to do about it",
    details: "It works beside a live writer, and on a store, account or stream folder of nats-server too.",
    examples: [
      `${name} ./data`,
      `${name} ./data --estimate --html report.html`,
      `${name} ./data --subjects 2`,
      `${name} /var/lib/nats/jetstream --blocks`,
    ],
  };
  return onStore(describe(command, about))
    .option("--blocks", "list every block")
    .addOption(
      new Option("--subjects [depth]", "list the largest subjects, or their prefixes of so many tokens")
        .preset("all")
        .argParser(parseDepth),
    )
    .option("--estimate", "try each codec, and cold blocks, on a sample of the messages")
    .option("--json", "print what store.usage() returns")
    .addOption(new Option("--csv", "print a row for each stream, or else each subject or block").conflicts("json"))
    .option("--html <file>", "also write one self-contained page with charts")
    .option(...YES_OPTION)
    .option(...NATS_KEY_OPTION)
    .action(du);
}

function parseDepth(text: string): number {
  if (text === "all") return Number.MAX_SAFE_INTEGER;
  if (/^[1-9]\d*$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError("Give a number of tokens, such as 2, or put --subjects after the folder.");
}

async function du(dir: string, options: DuOptions): Promise<void> {
  const { html } = options;
  if (options.csv && options.blocks && options.subjects)
    throw new UsageError("A CSV file holds one table. Pass --blocks or --subjects, not both.");
  if (html !== undefined) {
    checkOutside(html, dir);
    checkExtension(html, "The report is a page: name it .html.");
    const start = await startOfFile(html);
    if (start && !(await import("../report/html.js")).isReportPage(start))
      await confirm(options, `${quote(html)} is not an earlier report, and this replaces it.`);
  }
  const report = await (await import("../report/measure.js")).measure(dir, options);
  if (html !== undefined) {
    const page = (await import("../report/html.js")).htmlReport(report, options);
    await writeReport(html, page);
  }
  if (options.json) await printResult(options, (await import("../report/data.js")).jsonReport(report));
  else if (options.csv) await print((await import("../report/data.js")).csvReport(report, options));
  else await print((await import("../report/text.js")).textReport(report, options));
  if (html !== undefined) notify(`Wrote ${quote(html)}.`);
}
