// Defines the commands `consumers` and `redrive`.

import { type Command, Option } from "commander";
import type { ConsumerConfig, ConsumerState, RedriveOptions, Stream } from "../../../lib/index.js";
import { Failure, UsageError } from "../failure.js";
import { codeOf, printable, quote } from "../internal.js";
import { existingStreams, type OpenOptions, withStore, withStream } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { table } from "../terminal/layout.js";
import { notify, printResult } from "../terminal/output.js";
import { counted, formatCount, formatDuration, parseOrdinal, parseTime } from "../units.js";
import { JSON_OPTION, repeated, storeCommand, streamCommand, YES_OPTION } from "./define.js";

interface ConsumersOptions extends OpenOptions {
  reset?: string;
  delete?: string;
  pause?: string;
  resume?: string;
  deliver?: "all" | "new" | "last" | "lastPerSubject";
  from?: number;
  since?: Date;
  yes?: boolean;
}

/** How far one consumer has come. Its lag is the number of matching messages that it has not settled. */
export type ConsumerReport = { stream: string; name: string } & (
  | ({ damaged: false; lag: number; oldestAgeMs: number; config: ConsumerConfig } & ConsumerState)
  | { damaged: true }
);

export function defineConsumers(program: Command): void {
  const deliver = new Option("--deliver <start>", "with --reset: where to start");
  storeCommand(program, "consumers", {
    summary: "show how far each consumer has come, or pause, reset or delete one",
    details: "The lag is the number of matching messages that a consumer has not settled.",
    examples: [
      "blkstore consumers ./data",
      "blkstore consumers ./data JOBS --pause mailer",
      "blkstore consumers ./data JOBS --reset mailer --since 2h",
      "blkstore consumers ./data JOBS --delete mailer",
    ],
  })
    .argument("[stream]", "default: every stream")
    .option("--reset <consumer>", "forget its progress, and start it again")
    .addOption(deliver.choices(["all", "new", "last", "lastPerSubject"]).conflicts(["from", "since"]))
    .option("--from <seq>", "with --reset: start at this sequence", parseOrdinal)
    .addOption(new Option("--since <time>", "with --reset: start at this time").argParser(parseTime).conflicts("from"))
    .addOption(new Option("--delete <consumer>", "delete it").conflicts("reset"))
    .addOption(new Option("--pause <consumer>", "hand out nothing until --resume").conflicts(["reset", "delete"]))
    .addOption(new Option("--resume <consumer>", "end its pause").conflicts(["reset", "delete", "pause"]))
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(consumers);
}

export function defineRedrive(program: Command): void {
  streamCommand(program, "redrive", {
    summary: "move dead letters back to the streams that they came from",
    details: "Name the dead-letter stream. Messages in it that are not dead letters stay.",
    examples: ["blkstore redrive ./data DEAD", "blkstore redrive ./data DEAD --from 10 --limit 5"],
  })
    .option("-s, --subject <filter>", "only these subjects; takes * and >, and may be repeated", repeated)
    .option("--from <seq>", "start at this sequence", parseOrdinal)
    .option("--to <seq>", "stop after this sequence", parseOrdinal)
    .option("-n, --limit <n>", "at most this many", parseOrdinal)
    .option(...JSON_OPTION)
    .action(redrive);
}

/** Reads the state of each of a stream's consumers. One that is damaged does not hide the others. */
export async function consumerReports(stream: Stream): Promise<ConsumerReport[]> {
  const reports: ConsumerReport[] = [];
  for (const name of await stream.consumerNames()) {
    try {
      const consumer = await stream.consumer(name);
      const state = await consumer.state();
      const lag = state.pending + state.ackPending;
      const oldestAgeMs = Math.max(0, Date.now() - (state.oldestTime ?? Number.POSITIVE_INFINITY));
      reports.push({ stream: stream.name, name, damaged: false, lag, oldestAgeMs, ...state, config: consumer.config });
    } catch (error) {
      if (codeOf(error) === "CORRUPT") reports.push({ stream: stream.name, name, damaged: true });
      // The writer may have deleted the consumer since it was listed.
      else if (codeOf(error) !== "NOT_FOUND") throw error;
    }
  }
  return reports;
}

/** Opening a consumer that is not there would create it. */
export async function checkConsumerExists(stream: Stream, name: string): Promise<void> {
  const names = await stream.consumerNames();
  if (names.includes(name)) return;
  const others = names.length > 0 ? `Its consumers are ${names.slice(0, 20).map(quote).join(", ")}` : "It has none";
  throw new Failure(`${stream.name} has no consumer ${quote(name)}. ${others}.`);
}

async function consumers(dir: string, name: string | undefined, options: ConsumersOptions): Promise<void> {
  const { from, since, reset, pause, resume } = options;
  const start = options.deliver ?? (from ? { from } : since && { since });
  if (start && reset === undefined) throw new UsageError("--deliver, --from and --since need --reset.");
  const target = reset ?? options.delete ?? pause ?? resume;
  if (target === undefined) return list(dir, name, options);
  if (name === undefined) throw new UsageError("Name the consumer's stream after the store's folder.");
  await withStream(dir, name, "write", options, async (stream) => {
    await checkConsumerExists(stream, target);
    if ((pause ?? resume) !== undefined) return void (await stream.consumer(target, { paused: pause !== undefined }));
    const isInterest = stream.config.retention === "interest";
    const loss = isInterest ? " Messages that no consumer then waits for are removed." : "";
    const action = reset === undefined ? "deletes" : "forgets the progress of";
    await confirm(options, `This ${action} the consumer ${quote(target)} of ${name}, for good.${loss}`);
    if (reset === undefined) await stream.deleteConsumer(target);
    else await (await stream.consumer(target)).reset(start);
  });
  const verbs = { Reset: reset, Paused: pause, Resumed: resume };
  const done = Object.entries(verbs).find(([, given]) => given !== undefined)?.[0] ?? "Deleted";
  const line = `${done} the consumer ${quote(target)} of ${name}.`;
  await printResult(options, { stream: name, consumer: target, [done.toLowerCase()]: true }, line);
}

async function list(dir: string, name: string | undefined, options: OpenOptions): Promise<void> {
  const { reports, streams } = await withStore(dir, "read", options, async (store) => {
    const found: ConsumerReport[] = [];
    for (const each of await existingStreams(store, name === undefined ? [] : [name]))
      found.push(...(await consumerReports(await store.stream(each))));
    return { reports: found, streams: (await store.stats()).streams };
  });
  if (reports.some(({ damaged }) => damaged)) process.exitCode = 1;
  const heading = ["Stream", "Consumer", "Lag", "Unacked", "Retrying", "Delayed", "Exhausted", "Dropped", "Oldest", ""];
  const rows = reports.map((report) => [printable(report.stream), printable(report.name), ...stateCells(report)]);
  const full = reports.map((report) => ({ ...report, unmatched: streams[report.stream]?.unmatched }));
  await printResult(options, full, ...(rows.length > 0 ? table("llrrrrrrrl", heading, rows) : ["No consumers."]));
  for (const [stream, { unmatched }] of Object.entries(streams)) {
    if (unmatched > 0) notify(`${printable(stream)} holds ${counted(unmatched, "job")} that no consumer matches.`);
  }
}

function stateCells(report: ConsumerReport): string[] {
  if (report.damaged) return ["damaged"];
  const { lag, ackPending, retrying, delayed, exhausted, dropped, oldestTime, oldestAgeMs, config } = report;
  const counts = [lag, ackPending, retrying, delayed, exhausted, dropped].map(formatCount);
  const age = oldestTime === undefined ? "" : formatDuration(oldestAgeMs - (oldestAgeMs % 1000));
  return [...counts, age, config.paused ? "paused" : ""];
}

async function redrive(
  dir: string,
  name: string,
  options: OpenOptions & RedriveOptions & { subject?: string[] },
): Promise<void> {
  const { subject: subjects, from, to, limit } = options;
  if (from && to && from > to) throw new UsageError("--from is above --to. Swap them.");
  const result = await withStream(dir, name, "write", options, async (stream) => {
    const given = Object.entries({ subjects, from, to, limit }).filter(([, value]) => value !== undefined);
    const moved = await stream.redrive(Object.fromEntries(given));
    return { stream: name, moved, left: (await stream.state()).messages };
  });
  const line = `Moved ${counted(result.moved, "dead letter")} back. ${name} now holds ${counted(result.left, "message")}.`;
  await printResult(options, result, line);
}
