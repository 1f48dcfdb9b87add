// Defines the disk report, which is both `blkstore du` and `du-report`.

import { type Command, Option } from "commander";
import { checkOutside, writeReport } from "../files.js";
import { quote } from "../internal.js";
import type { MeasureOptions } from "../report/measure.js";
import { notify, print, printResult } from "../terminal/output.js";
import { describe, NATS_KEY_OPTION, onStore } from "./define.js";

type DuOptions = MeasureOptions & { blocks?: boolean; csv?: boolean; html?: string };

/** Makes `command` the disk report. `name` is how the user calls it. */
export function defineDu(command: Command, name: string): Command {
  const about = {
    summary: "show where a store's disk space went, and what to do about it",
    details: "It works beside a live writer, and on a store, account or stream folder of nats-server too.",
    examples: [
      `${name} ./data`,
      `${name} ./data --estimate --html report.html`,
      `${name} /var/lib/nats/jetstream --blocks`,
    ],
  };
  return onStore(describe(command, about))
    .option("--blocks", "list every block")
    .option("--estimate", "try each codec on a sample of the payloads")
    .option("--json", "print what store.usage() returns")
    .addOption(new Option("--csv", "print a row for each stream, or with --blocks each block").conflicts("json"))
    .option("--html <file>", "also write one self-contained page with charts")
    .option(...NATS_KEY_OPTION)
    .action(du);
}

async function du(dir: string, options: DuOptions): Promise<void> {
  const { html } = options;
  if (html !== undefined) checkOutside(html, dir);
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
