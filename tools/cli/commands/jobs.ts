// Defines the command `jobs`.

import { type Command, Option } from "commander";
import type { Consumer, Unsettled } from "../../../lib/index.js";
import { Failure } from "../failure.js";
import { hasHolder, printable, quote } from "../internal.js";
import { type OpenOptions, withStream } from "../open.js";
import { table } from "../terminal/layout.js";
import { notify, print, printResult } from "../terminal/output.js";
import { formatCount, formatTime, parseOrdinal } from "../units.js";
import { checkConsumerExists } from "./consumers.js";
import { JSON_OPTION, streamCommand } from "./define.js";

interface JobsOptions extends OpenOptions {
  state?: Unsettled["state"];
  limit?: number;
  retry?: number;
}

const DEFAULT_LIMIT = 100;

export function defineJobs(program: Command): void {
  const state = new Option("--state <state>", "only jobs in this state");
  const retry = new Option("--retry <seq>", "make this job due now, with its deliveries back if it is exhausted");
  streamCommand(program, "jobs", {
    summary: "list a consumer's leased, waiting and exhausted jobs, or retry one",
    details: "The reasons of failures show while an application has the store open with shared.",
    examples: ["blkstore jobs ./data JOBS mailer --state exhausted", "blkstore jobs ./data JOBS mailer --retry 42"],
  })
    .argument("<consumer>", "the consumer's name")
    .addOption(state.choices(["leased", "retrying", "delayed", "exhausted"]))
    .option("-n, --limit <n>", `at most this many; default: ${DEFAULT_LIMIT}, or all with --json`, parseOrdinal)
    .addOption(retry.argParser(parseOrdinal).conflicts(["state", "limit"]))
    .option(...JSON_OPTION)
    .action(jobs);
}

async function jobs(dir: string, name: string, consumerName: string, options: JobsOptions): Promise<void> {
  // Only a running writer remembers reasons and the ends of leases, so a listing asks one if it can be reached.
  const access = options.retry !== undefined || (await hasHolder(dir)) ? "write" : "read";
  await withStream(dir, name, access, options, async (stream) => {
    await checkConsumerExists(stream, consumerName);
    const consumer = await stream.consumer(consumerName);
    if (options.retry === undefined) return list(consumer, options);
    const seq = options.retry;
    if (!(await consumer.retry(seq))) {
      const problem = `Job ${seq} is not delayed, retrying or exhausted for ${quote(consumerName)}`;
      throw new Failure(`${problem}. Leave out --retry to list those that are, or use redrive for a dead letter.`);
    }
    await printResult(options, { stream: name, consumer: consumerName, retried: seq }, `Job ${seq} is due now.`);
  });
}

async function list(consumer: Consumer, { state, limit, json }: JobsOptions): Promise<void> {
  const most = limit ?? (json ? Number.POSITIVE_INFINITY : DEFAULT_LIMIT);
  const found: Unsettled[] = [];
  let hasMore = false;
  for await (const job of consumer.unsettled({ state })) {
    hasMore = found.length === most;
    if (hasMore) break;
    found.push(job);
  }
  if (json) return printResult({ json }, found);
  const heading = ["Seq", "State", "Deliveries", "Due", "Subject", "Key", "Reason"];
  await print(found.length > 0 ? table("rlrllll", heading, found.map(cellsOf)) : [`No ${state ?? "unsettled"} jobs.`]);
  if (hasMore) notify("There are more. Raise --limit, or choose a --state.");
}

function cellsOf({ seq, state, deliveryCount, dueAt, subject, key = "", reason = "" }: Unsettled): string[] {
  const due = dueAt === undefined ? "" : formatTime(dueAt);
  return [
    String(seq),
    state,
    formatCount(deliveryCount),
    due,
    ...[subject, key, reason].map((text) => printable(text)),
  ];
}
