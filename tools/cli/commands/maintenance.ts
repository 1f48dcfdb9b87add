// Defines the commands `seal`, `reclaim`, `compact` and `recompress`.

import type { Command } from "commander";
import type { Stream } from "../../../lib/index.js";
import { Failure } from "../failure.js";
import { existingStreams, type OpenOptions, withStore } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { counted, formatSize } from "../units.js";
import { streamsCommand, YES_OPTION } from "./define.js";

const DOING = { seal: "Sealing", reclaim: "Reclaiming", compact: "Compacting", recompress: "Recompressing" };

type UpkeepOptions = OpenOptions & { yes?: boolean };

export function defineMaintenance(program: Command): void {
  streamsCommand(program, "seal", {
    summary: "close the block being written, and compress it",
    details: "The stream goes on taking messages, in a new block.",
    examples: ["blkstore seal ./data", "blkstore seal ./data ORDERS"],
  }).action(upkeep("seal"));

  streamsCommand(program, "reclaim", {
    summary: "give back the space of removed messages",
    examples: ["blkstore reclaim ./data", "blkstore reclaim ./data ORDERS"],
  }).action(upkeep("reclaim"));

  streamsCommand(program, "compact", {
    summary: "keep only the newest message of each subject and key",
    details: "It works on streams that have compaction on.",
    examples: ["blkstore compact ./data PRICES --yes"],
  })
    .option(...YES_OPTION)
    .action(upkeep("compact"));

  streamsCommand(program, "recompress", {
    summary: "rewrite older blocks in the stream's present codec",
    examples: ["blkstore config ./data ORDERS --compression zstd", "blkstore recompress ./data ORDERS"],
  }).action(upkeep("recompress"));
}

function upkeep(task: keyof typeof DOING) {
  return async (dir: string, names: string[], options: UpkeepOptions): Promise<void> => {
    const results = await withStore(dir, "write", options, async (store) => {
      const streams: Stream[] = [];
      for (const name of await existingStreams(store, names)) streams.push(await store.stream(name));
      const done = [];
      for (const stream of task === "compact" ? await toCompact(streams, names.length > 0, options) : streams) {
        const before = await stream.usage();
        await withProgress(`${DOING[task]} ${stream.name}`, (job) => stream[task](job));
        const after = await stream.usage();
        const removed = before.messages - after.messages;
        done.push({ stream: stream.name, removed, diskBytesBefore: before.diskBytes, diskBytes: after.diskBytes });
      }
      return done;
    });
    const lines = results.map(({ stream, removed, diskBytesBefore, diskBytes }) => {
      const was = diskBytes === diskBytesBefore ? "as before" : `from ${formatSize(diskBytesBefore)}`;
      const gone = task === "compact" ? `${counted(removed, "message")} removed; ` : "";
      return `${stream}: ${gone}${formatSize(diskBytes)} on disk, ${was}.`;
    });
    await printResult(options, results, ...lines);
  };
}

async function toCompact(streams: Stream[], named: boolean, options: UpkeepOptions): Promise<Stream[]> {
  const compacted = streams.filter(({ config }) => config.compaction);
  const other = streams.find(({ config }) => !config.compaction);
  if (compacted.length === 0 || (named && other)) {
    const which = named ? other?.name : "every stream";
    throw new Failure(`Compaction is off for ${which}. Turn it on with "blkstore config DIR STREAM --compaction on".`);
  }
  const names = compacted.map(({ name }) => name).join(", ");
  await confirm(options, `This removes all but the newest message of each subject and key from ${names}.`);
  return compacted;
}
