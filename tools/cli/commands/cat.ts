// Defines the command `cat`.

import { type Command, Option } from "commander";
import type { Message, ReadOptions, Stream } from "../../../lib/index.js";
import { countMatches } from "../counts.js";
import { UsageError } from "../failure.js";
import { printable } from "../internal.js";
import { describeDamage, type OpenOptions, withStream } from "../open.js";
import { interruption, untilInterrupted } from "../terminal/interrupt.js";
import { paint } from "../terminal/layout.js";
import { notify, print, write } from "../terminal/output.js";
import { checkRawOutput, payloadLine, payloadLines, rawLines } from "../terminal/payload.js";
import { messageLine } from "../transfer/format.js";
import { formatTime, parseOrdinal, parseTime } from "../units.js";
import { repeated, streamCommand } from "./define.js";

interface CatOptions extends OpenOptions, Pick<ReadOptions, "key" | "from" | "to" | "limit" | "reverse" | "follow"> {
  subject?: string[];
  since?: Date;
  until?: Date;
  tail?: number;
  long?: boolean;
  raw?: boolean;
  count?: boolean;
  skipDamage?: boolean;
}

export const SKIP_DAMAGE_OPTION = [
  "--skip-damage",
  "report damaged messages and go on; the exit status is still 1",
] as const;

export function defineCat(program: Command): void {
  streamCommand(program, "cat", {
    summary: "print payloads, one a line",
    details: "Line breaks, control codes and binary data are escaped, unless you pass --raw.",
    examples: [
      "blkstore cat ./data ORDERS --subject 'orders.eu.>' --since 2h",
      "blkstore cat ./data ORDERS --tail 10 --follow --long",
      "blkstore cat ./data ORDERS --from 100 --to 200 --json",
    ],
  })
    .option("-s, --subject <filter>", "only these subjects; takes * and >, and may be repeated", repeated)
    .option("-k, --key <key>", "only messages with this key")
    .option("--from <seq>", "start at this sequence", parseOrdinal)
    .option("--to <seq>", "stop after this sequence", parseOrdinal)
    .option("--since <time>", "only from this time on: a date, or an age such as 2h", parseTime)
    .option("--until <time>", "only before this time", parseTime)
    .option("-n, --limit <n>", "at most this many", parseOrdinal)
    .addOption(new Option("--tail <n>", "start this many from the end").argParser(parseOrdinal).conflicts("reverse"))
    .option("-r, --reverse", "newest first")
    .addOption(new Option("-f, --follow", "wait for more").conflicts(["reverse", "until"]))
    .option("-l, --long", "with sequence, time, subject, key and headers")
    .addOption(new Option("--json", "every field, as JSON Lines").conflicts("long"))
    .addOption(new Option("--raw", "exact bytes, to a file or a pipe").conflicts(["long", "json"]))
    .addOption(new Option("-c, --count", "print only how many messages match").conflicts(["long", "raw", "follow"]))
    .option(...SKIP_DAMAGE_OPTION)
    .action(cat);
}

/** The `onDamage` of a read under `--skip-damage`. */
export function damageReporter({ skipDamage }: { skipDamage?: boolean }): ReadOptions["onDamage"] {
  if (!skipDamage) return undefined;
  return (damage) => {
    process.exitCode = 1;
    notify(`Skipped damage in ${describeDamage(damage)}`);
  };
}

async function cat(dir: string, name: string, options: CatOptions): Promise<void> {
  checkRawOutput(options);
  const { from = 0, to = Number.POSITIVE_INFINITY } = options;
  if (from > to && !options.reverse) throw new UsageError("--from is above --to. For newest first, add --reverse.");
  const work = withStream(dir, name, "read", options, async (stream) => {
    const selection = await select(stream, options);
    if (options.count) return print([String(selection ? await countMatches(stream, selection) : 0)]);
    if (!selection) return;
    for await (const batch of stream.read(selection).batches()) {
      if (options.json || options.long) await print(batch.map(options.json ? messageLine : longLine));
      else await write(options.raw ? rawLines(batch) : payloadLines(batch));
    }
  });
  await (options.follow ? untilInterrupted(work) : work);
}

/** Undefined if nothing can match. */
async function select(stream: Stream, options: CatOptions): Promise<ReadOptions | undefined> {
  const { subject: subjects, key, since, until, tail, limit, reverse, follow } = options;
  const filters = { subjects, key, since, signal: interruption(), onDamage: damageReporter(options) };
  // A read backwards starts at its higher end.
  let [low, high] = reverse ? [options.to, options.from] : [options.from, options.to];
  if (until) {
    for await (const { seq } of stream.read({ since: until, limit: 1, onDamage: filters.onDamage })) {
      high = Math.min(high ?? seq, seq - 1);
    }
    if (high !== undefined && high < (low ?? 1)) return undefined;
  }
  if (tail) {
    for await (const { seq } of stream.read({ ...filters, from: high, to: low, reverse: true, limit: tail })) low = seq;
  }
  return { ...filters, from: reverse ? high : low, to: reverse ? low : high, limit, reverse, follow };
}

function longLine({ seq, timestamp, subject, key, headers, data, tombstone }: Message): string {
  const address = printable(
    [subject, key !== undefined && `[${key}]`, headers && JSON.stringify(headers)].filter(Boolean).join(" "),
  );
  const payload = tombstone ? paint("dim", "(tombstone)") : payloadLine(data);
  return `${paint("dim", `${seq}  ${formatTime(timestamp)}`)}  ${paint("cyan", address)}  ${payload}`;
}
