// Defines the commands `archive`, `snapshots` and `restore`.

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import type { Snapshot } from "../../../lib/archive/index.js";
import { Failure, messageOf } from "../failure.js";
import { checkExtension } from "../files.js";
import { codeOf, quote } from "../internal.js";
import { describeDamage, type OpenOptions, withStore } from "../open.js";
import { interruption } from "../terminal/interrupt.js";
import { table } from "../terminal/layout.js";
import { notify, printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { counted, formatDuration, formatSize, parseDuration, parseTime } from "../units.js";
import { describe, JSON_OPTION, storeCommand } from "./define.js";

const LOCATION = ["<location>", "a folder, or s3://bucket/prefix with the AWS SDK's usual settings"] as const;

export function defineArchive(program: Command): void {
  storeCommand(program, "archive", {
    summary: "add a snapshot to an archive, in a folder or on S3",
    details: "It works beside a live writer, and uploads only what has changed.",
    examples: ["blkstore archive ./data /mnt/archive", "blkstore archive ./data s3://backups/shop --follow --keep 7d"],
  })
    .argument(...LOCATION)
    .option("-f, --follow", "take one in every second in which the store changed, until interrupted")
    .option("--keep <duration>", "drop older snapshots, except the newest (default: 30d)", parseDuration)
    .option(...JSON_OPTION)
    .action(archive);

  describe(program.command("snapshots"), {
    summary: "list the snapshots of an archive, oldest first",
    examples: ["blkstore snapshots s3://backups/shop"],
  })
    .argument(...LOCATION)
    .option(...JSON_OPTION)
    .action(snapshots);

  describe(program.command("restore"), {
    summary: "write a store as it was at a snapshot",
    details: "It checks every byte, and needs no secret.",
    examples: [
      "blkstore restore s3://backups/shop ./data --if-missing",
      "blkstore restore /mnt/archive ./before --at 2026-03-31T14:00",
    ],
  })
    .argument(...LOCATION)
    .argument("<dir>", "a new or empty folder")
    .option("--at <time>", "the last snapshot no later than this date or age (default: the newest)", parseTime)
    .option("--if-missing", "do nothing if the folder holds a store, or the archive holds no snapshot")
    .option(...JSON_OPTION)
    .action(restore);
}

/** A refusal, or a mistake in the environment, is a failure and not wrong usage. */
async function withLibrary<T>(
  work: (library: typeof import("../../../lib/archive/index.js")) => Promise<T>,
): Promise<T> {
  return work(await import("../../../lib/archive/index.js")).catch((error) =>
    Promise.reject(codeOf(error)?.startsWith("INVALID_") ? new Failure(messageOf(error)) : error),
  );
}

/** `--at` takes this back, to the millisecond. */
function timeOf({ time }: Snapshot): string {
  return new Date(time).toISOString();
}

async function archive(
  dir: string,
  to: string,
  options: OpenOptions & { follow?: boolean; keep?: number },
): Promise<void> {
  // A URL may end in the name of a bucket, which promises nothing.
  if (!to.includes("://")) checkExtension(to, "An archive is a folder: name one.");
  const { follow, keep: keepMs } = options;
  const onDamage: OpenOptions["onDamage"] = (_, damage) => {
    notify(describeDamage(damage));
    process.exitCode = 1;
  };
  const result = await withStore(dir, "read", { ...options, onDamage }, (store) =>
    withLibrary(({ archive }) =>
      follow
        ? archive(store, to, { follow, keepMs, signal: interruption() })
        : withProgress("Uploading", (job) => archive(store, to, { ...job, keepMs })),
    ),
  );
  const added = `Added ${counted(result.snapshots, "snapshot")} to ${quote(to)}`;
  await printResult(options, result, `${added}, and uploaded ${formatSize(result.uploadedBytes)}.`);
}

async function snapshots(from: string, options: { json?: boolean }): Promise<void> {
  const all = await withLibrary(({ snapshots }) => snapshots(from));
  const newest = all.at(-1);
  if (!newest) return printResult(options, all, `${quote(from)} holds no snapshot.`);
  const rows = all.map((each) => [timeOf(each), formatSize(each.bytes)]);
  const age = formatDuration(Math.max(0, Math.round((Date.now() - newest.time) / 1000) * 1000));
  await printResult(options, all, ...table("lr", ["Time", "Size"], rows), `The newest is ${age} old.`);
}

async function restore(
  from: string,
  dir: string,
  options: { at?: Date; ifMissing?: boolean; json?: boolean },
): Promise<void> {
  const { at, ifMissing } = options;
  const snapshot = await withLibrary(({ restore }) =>
    withProgress("Restoring", (job) => restore(from, dir, { ...job, at, ifMissing })),
  );
  const outcome = snapshot
    ? `Restored the snapshot of ${timeOf(snapshot)}, ${formatSize(snapshot.bytes)}, into ${quote(dir)}.`
    : `Nothing was restored: ${existsSync(join(dir, "store.json")) ? `${quote(dir)} holds a store` : `${quote(from)} holds no snapshot`}.`;
  await printResult(options, snapshot ?? null, outcome);
}
