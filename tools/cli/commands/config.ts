// Defines the command `config`.

import type { Command } from "commander";
import type { Stream, StreamConfig } from "../../../lib/index.js";
import { type OpenOptions, withStream } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { columns } from "../terminal/layout.js";
import { printResult } from "../terminal/output.js";
import { JSON_OPTION, streamCommand, YES_OPTION } from "./define.js";
import { changesFrom, hasChanges, settingOptions, settingRows } from "./settings.js";

type ConfigOptions = OpenOptions & { yes?: boolean } & Record<string, unknown>;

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
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(configure);
}

async function configure(dir: string, name: string, options: ConfigOptions): Promise<void> {
  const changing = hasChanges(options);
  const config = await withStream(dir, name, changing ? "write" : "read", options, async (stream) => {
    if (changing) {
      const changes = changesFrom(options, stream.config);
      const culprit = await removingSetting(stream, changes);
      if (culprit) await confirm(options, `${culprit} can remove messages that are now in ${name}, for good.`);
      await stream.update(changes);
    }
    return stream.config;
  });
  await printResult(options, config, ...columns("ll", settingRows(config, true)));
}

/** The option, if any, that messages now in the stream may not survive. */
async function removingSetting(stream: Stream, changes: StreamConfig): Promise<string | undefined> {
  const { messages, bytes, firstTime = 0 } = await stream.state();
  if (messages === 0) return undefined;
  const { maxMessages, maxBytes, maxDiskBytes, maxAgeMs, maxMessagesPerSubject, compaction, retention } = changes;
  if (maxMessages && maxMessages < messages) return "--max-messages";
  if (maxBytes && maxBytes < bytes) return "--max-bytes";
  if (maxAgeMs && firstTime + maxAgeMs <= Date.now()) return "--max-age";
  if (compaction && !stream.config.compaction) return "--compaction";
  if (retention === "interest" && stream.config.retention !== retention) return "--retention";
  // The limit is on the peak, so the stream keeps part of it free for rewriting blocks.
  if (maxDiskBytes && maxDiskBytes < 2 * (await stream.usage()).diskBytes) return "--max-disk-bytes";
  if (!maxMessagesPerSubject) return undefined;
  const counts = [...(await stream.subjects()).values()];
  return counts.some((count) => count > maxMessagesPerSubject) ? "--max-messages-per-subject" : undefined;
}
