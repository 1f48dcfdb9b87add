// Defines the commands `create` and `config`.

import type { Command } from "commander";
import type { Stream, StreamConfig } from "../../../lib/index.js";
import { countOverLimits } from "../counts.js";
import { Failure, UsageError } from "../failure.js";
import { changedConfig, checkName, quote } from "../internal.js";
import { type OpenOptions, withStore, withStream } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { columns } from "../terminal/layout.js";
import { notify, printResult } from "../terminal/output.js";
import { counted } from "../units.js";
import { DRY_RUN_OPTION, JSON_OPTION, streamCommand, YES_OPTION } from "./define.js";
import { scheduleLines, scheduleReports } from "./schedules.js";
import { changesFrom, hasChanges, settingOptions, settingRows } from "./settings.js";

type ConfigOptions = OpenOptions & { yes?: boolean; dryRun?: boolean } & Record<string, unknown>;

export function defineCreate(program: Command): void {
  const command = streamCommand(program, "create", {
    summary: "create an empty stream, and the store if need be",
    examples: ["blkstore create ./data ORDERS --max-age 7d", "blkstore create ./data JOBS --retention workqueue"],
  });
  for (const option of settingOptions()) command.addOption(option);
  command.option(...JSON_OPTION).action(create);
}

export function defineConfig(program: Command): void {
  const command = streamCommand(program, "config", {
    summary: "show or change a stream's settings",
    details: 'The value "default" puts a setting back. A change that would remove messages asks first.',
    examples: [
      "blkstore config ./data ORDERS",
      "blkstore config ./data ORDERS --max-age 7d --max-bytes 512MiB",
      "blkstore config ./data ORDERS --compression zstd --max-age default",
    ],
  });
  for (const option of settingOptions()) command.addOption(option);
  command
    .option(...DRY_RUN_OPTION)
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(configure);
}

async function create(dir: string, name: string, options: ConfigOptions): Promise<void> {
  // The checks come first, so that a mistake leaves no empty store behind.
  checkName(name, "stream");
  const settings = await changedConfig(undefined, changesFrom(options, {}));
  const config = await withStore(dir, "create", options, async (store) => {
    if ((await store.streamNames()).includes(name))
      throw new Failure(`The stream ${quote(name)} already exists. Change its settings with "blkstore config".`);
    return (await store.stream(name, settings)).config;
  });
  await printResult(options, { stream: name, created: true, config }, `Created ${name}.`);
}

async function configure(dir: string, name: string, options: ConfigOptions): Promise<void> {
  const changing = hasChanges(options);
  if (options.dryRun) {
    if (!changing) throw new UsageError("--dry-run needs a setting to try, such as --max-age 7d.");
    const loss = await withStream(dir, name, "read", options, (stream) =>
      forecast(stream, changesFrom(options, stream.config)),
    );
    const line = `${describeLoss(name, "would remove", loss)} Nothing was changed.`;
    return printResult(options, { stream: name, dryRun: true, ...loss }, line);
  }
  const { config, schedules } = await withStream(dir, name, changing ? "write" : "read", options, async (stream) => {
    if (changing) {
      const changes = changesFrom(options, stream.config);
      const loss = await forecast(stream, changes);
      if (loss.wouldRemove > 0 || loss.uncounted.length > 0) {
        const consequence = describeLoss(name, "removes", loss);
        if (options.yes) notify(consequence);
        await confirm(options, consequence);
      }
      await stream.update(changes);
    }
    return { config: stream.config, schedules: await scheduleReports(stream) };
  });
  const result = schedules.length > 0 ? { ...config, schedules } : config;
  await printResult(options, result, ...columns("ll", settingRows(config, true)), ...scheduleLines(schedules));
}

/** What a change of settings takes from the messages that are now in a stream. */
interface Loss {
  wouldRemove: number;
  /** The flags that can remove more messages, in a number that is known only once the store has acted on them. */
  uncounted: string[];
}

async function forecast(stream: Stream, changes: StreamConfig): Promise<Loss> {
  const next = await changedConfig(stream.config, changes);
  if ((await stream.state()).messages === 0) return { wouldRemove: 0, uncounted: [] };
  const { maxDiskBytes, compaction, retention } = changes;
  const uncounted = [];
  if (compaction && !stream.config.compaction) uncounted.push("--compaction");
  if (retention === "interest" && stream.config.retention !== retention) uncounted.push("--retention");
  // The limit is on the peak, so the stream keeps part of it free for rewriting blocks.
  if (maxDiskBytes && maxDiskBytes < 2 * (await stream.usage()).diskBytes) uncounted.push("--max-disk-bytes");
  return { wouldRemove: await countOverLimits(stream, next), uncounted };
}

function describeLoss(name: string, verb: string, { wouldRemove, uncounted }: Loss): string {
  const certain = `This change ${verb} ${counted(wouldRemove, "message")} from ${name}${wouldRemove > 0 ? ", for good" : ""}.`;
  if (uncounted.length === 0) return certain;
  const flags = uncounted.join(" and ");
  return wouldRemove > 0
    ? `${certain} ${flags} can remove more.`
    : `${flags} can remove messages that are now in ${name}, for good. How many is not known beforehand.`;
}
