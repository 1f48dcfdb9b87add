// Defines the commands `ls` and `info`.

import type { Command } from "commander";
import type { Stream } from "../../../lib/index.js";
import { printable } from "../internal.js";
import { type OpenOptions, withStore, withStream } from "../open.js";
import { columns, section, table } from "../terminal/layout.js";
import { printResult } from "../terminal/output.js";
import { formatCount, formatSize, formatTime } from "../units.js";
import { consumerReports } from "./consumers.js";
import { JSON_OPTION, storeCommand, streamCommand } from "./define.js";
import { scheduleLines, scheduleReports } from "./schedules.js";
import { settingRows } from "./settings.js";

export function defineInspection(program: Command): void {
  storeCommand(program, "ls", { summary: "list the streams", examples: ["blkstore ls ./data"] })
    .option(...JSON_OPTION)
    .action(list);

  streamCommand(program, "info", {
    summary: "show a stream's state, settings and consumers",
    examples: ["blkstore info ./data ORDERS", "blkstore info ./data ORDERS --subjects 'orders.eu.>'"],
  })
    .option("--subjects [filter]", "also count the messages on each subject")
    .option(...JSON_OPTION)
    .action(info);
}

async function overview(stream: Stream) {
  const { diskBytes, blocks } = await stream.usage();
  return { name: stream.name, ...(await stream.state()), diskBytes, blocks: blocks.length };
}

async function list(dir: string, options: OpenOptions): Promise<void> {
  const streams = await withStore(dir, "read", options, async (store) => {
    const found = [];
    for (const name of await store.streamNames()) found.push(await overview(await store.stream(name)));
    return found;
  });
  const rows = streams.map(({ name, messages, bytes, diskBytes, lastSeq, lastTime }) => [
    printable(name),
    formatCount(messages),
    formatSize(bytes),
    formatSize(diskBytes),
    formatCount(lastSeq),
    lastTime === undefined ? "" : formatTime(lastTime),
  ]);
  const heading = ["Stream", "Messages", "Logical", "On disk", "Last seq", "Last message"];
  await printResult(options, streams, ...(rows.length > 0 ? table("lrrrrl", heading, rows) : ["No streams."]));
}

async function info(dir: string, name: string, options: OpenOptions & { subjects?: string | true }): Promise<void> {
  const facts = await withStream(dir, name, "read", options, async (stream) => {
    const counts = options.subjects && (await stream.subjects(options.subjects === true ? ">" : options.subjects));
    return {
      ...(await overview(stream)),
      id: stream.id,
      config: stream.config,
      schedules: await scheduleReports(stream),
      consumers: await stream.consumerNames(),
      consumerStates: await consumerReports(stream),
      subjects: counts ? Object.fromEntries([...counts].sort(([a], [b]) => (a < b ? -1 : 1))) : undefined,
    };
  });
  const at = (seq: number, time?: number): string =>
    time === undefined ? "none" : `${formatCount(seq)} at ${formatTime(time)}`;
  const state = [
    ["Messages", formatCount(facts.messages)],
    ["First", at(facts.firstSeq, facts.firstTime)],
    ["Last", facts.messages > 0 ? at(facts.lastSeq, facts.lastTime) : `none; the next will be ${facts.lastSeq + 1}`],
    ["Logical size", formatSize(facts.bytes)],
    ["On disk", formatSize(facts.diskBytes)],
    ["Blocks", formatCount(facts.blocks)],
    ["Consumers", facts.consumers.map(printable).join(", ") || "none"],
  ];
  const subjects = Object.entries(facts.subjects ?? {}).map(([subject, n]) => [printable(subject), formatCount(n)]);
  const lags = facts.consumerStates.map((report) => [
    printable(report.name),
    report.damaged ? "damaged" : formatCount(report.lag),
  ]);
  const lines = [
    ...section(printable(name), columns("ll", state)),
    ...section("Settings", columns("ll", settingRows(facts.config, false))),
    ...scheduleLines(facts.schedules),
    ...section("Lag of each consumer", columns("lr", lags)),
    ...section("Subjects", columns("lr", subjects)),
  ];
  await printResult(options, facts, lines.slice(1).join("\n"));
}
