// Defines the commands `purge` and `delete`.

import { type Command, Option } from "commander";
import type { PurgeOptions, Stream } from "../../../lib/index.js";
import { countPurged } from "../counts.js";
import { UsageError } from "../failure.js";
import { quote } from "../internal.js";
import { existingStreams, type OpenOptions, withStore, withStream } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { printResult } from "../terminal/output.js";
import { counted, formatCount, formatTime, parseCount, parseOrdinal, parseTime } from "../units.js";
import { DRY_RUN_OPTION, JSON_OPTION, streamCommand, YES_OPTION } from "./define.js";

type RemoveOptions = OpenOptions & { yes?: boolean };

const CONDITIONS = ["subject", "key", "beforeSeq", "olderThan", "keep"];

export function defineRemoval(program: Command): void {
  streamCommand(program, "purge", {
    summary: "remove messages",
    details: "A message must meet every condition given.",
    examples: [
      "blkstore purge ./data ORDERS --older-than 30d",
      "blkstore purge ./data ORDERS --subject 'orders.test.>' --yes",
      "blkstore purge ./data USERS --key user-42 --erase",
    ],
  })
    .option("-s, --subject <filter>", "on these subjects")
    .option("-k, --key <key>", "with this key")
    .option("--before-seq <seq>", "below this sequence", parseOrdinal)
    .option("--older-than <time>", "older than an age such as 30d, or a date", parseTime)
    .option("--keep <n>", "except the newest so many", parseCount)
    .addOption(new Option("--seq <seq>", "just this one").argParser(parseOrdinal).conflicts([...CONDITIONS, "all"]))
    .addOption(new Option("--all", "every message").conflicts(CONDITIONS))
    .option("--erase", "also rewrite every file that holds their bytes")
    .option(...DRY_RUN_OPTION)
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(purge);

  streamCommand(program, "delete", {
    summary: "delete a stream with its messages and consumers",
    examples: ["blkstore delete ./data SCRATCH"],
  })
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(deleteStream);
}

async function purge(
  dir: string,
  name: string,
  options: RemoveOptions & PurgeOptions & { seq?: number; dryRun?: boolean },
): Promise<void> {
  const { seq, subject, key, beforeSeq, olderThan, keep, all, erase, dryRun } = options;
  const conditions = [
    subject !== undefined && `on ${quote(subject)}`,
    key !== undefined && `with the key ${quote(key)}`,
    beforeSeq && `below sequence ${beforeSeq}`,
    olderThan && `from before ${formatTime(olderThan.getTime())}`,
    keep !== undefined && `except the newest ${formatCount(keep)}`,
  ].filter(Boolean);
  if (conditions.length === 0 && !all && !seq) {
    throw new UsageError("Say what to remove: --subject, --key, --before-seq, --older-than, --keep, --seq or --all.");
  }
  const which = seq ? `message ${seq}` : ["every message", ...conditions].join(" ");
  const forecast = async (stream: Stream) => {
    const { messages, lastSeq } = await stream.state();
    if (beforeSeq && beforeSeq > lastSeq + 1) {
      const problem = `--before-seq is ${beforeSeq}, but the stream ends at ${lastSeq}`;
      throw new UsageError(`${problem}. Pass at most ${lastSeq + 1}, or --all.`);
    }
    const count = await countPurged(stream, options);
    return { count, share: `${formatCount(count)} of the ${counted(messages, "message")} in ${name}` };
  };
  if (dryRun) {
    const { count, share } = await withStream(dir, name, "read", options, forecast);
    const line = `This would ${erase ? "erase" : "remove"} ${share}: ${which}. Nothing was changed.`;
    return printResult(options, { stream: name, dryRun, wouldRemove: count }, line);
  }
  const removed = await withStream(dir, name, "write", options, async (stream) => {
    // Counting reads the matches, which is wasted when there is no question to ask.
    if (!options.yes) {
      const { share } = await forecast(stream);
      await confirm(options, `This ${erase ? "erases" : "removes"} ${share}, for good: ${which}.`);
    }
    if (seq) return Number(await stream.delete(seq, { erase }));
    const given = Object.entries(options).filter(([option]) => CONDITIONS.includes(option));
    return stream.purge({ ...Object.fromEntries(given), all, erase });
  });
  await printResult(options, { stream: name, removed }, `Removed ${counted(removed, "message")} from ${name}.`);
}

async function deleteStream(dir: string, name: string, options: RemoveOptions): Promise<void> {
  // The stream is not opened, so that one too damaged to open can still be deleted.
  await withStore(dir, "write", options, async (store) => {
    await existingStreams(store, [name]);
    await confirm(options, `This deletes ${name} with all its messages and consumers, for good.`);
    await store.deleteStream(name);
  });
  await printResult(options, { stream: name, deleted: true }, `Deleted ${name}.`);
}
