// Cuts off what a crash left of an unfinished write, and keeps a copy of it in the `trimmed` folder.

import { randomBytes } from "node:crypto";
import { basename, join } from "node:path";
import { codeOf } from "../message/errors.js";
import type { StreamEnv } from "./environment.js";
import { TRIMMED_FOLDER } from "./filenames.js";

/**
 * Makes an append-only file end, durably, with its `unvouched` bytes, which start at `offset`.
 * What a crash left after them is first kept aside, as it lay: encrypted if the file is.
 */
export async function truncateTornTail(
  env: StreamEnv,
  path: string,
  offset: number,
  unvouched: Buffer,
  torn: Buffer,
): Promise<void> {
  const { files, reserve } = env;
  let keptIn: string | undefined;
  if (torn.length > 0) {
    const folder = join(env.folder, TRIMMED_FOLDER);
    const name = `${basename(path).slice(0, 32)}-${offset + unvouched.length}-${randomBytes(4).toString("hex")}`;
    const aside = join(folder, `${name}@${env.clock.now()}`);
    try {
      await reserve.spend(async () => {
        await files.makeSubfolder(folder);
        await files.replace(aside, torn);
      });
      keptIn = aside;
    } catch (error) {
      // Nobody was told that these bytes were durable, and a store must open on a full disk.
      if (codeOf(error) !== "DISK_FULL") throw error;
    }
  }
  // The tail is written again, because a sync may have failed in the last process and left its pages marked as clean.
  await reserve.spend(() => files.replaceEnd(path, offset, unvouched));
  if (torn.length > 0) env.emit({ type: "trimmed", stream: env.name, file: path, bytes: torn.length, keptIn });
}

/** Drops the tails except those that were trimmed between `time` and now. Returns whether none is left. */
export async function dropTailsBefore(env: StreamEnv, time: number): Promise<boolean> {
  const { files, clock } = env;
  const folder = join(env.folder, TRIMMED_FOLDER);
  const names = (await files.stat(folder)) ? await files.list(folder) : [];
  const old = names.filter((name) => {
    const trimmedAt = Number(name.match(/@(\d+)$/)?.[1]);
    return !(trimmedAt >= time && trimmedAt <= clock.now());
  });
  if (old.length === names.length) await dropTrimmedTails(env);
  else for (const name of old) await files.remove(join(folder, name));
  return old.length === names.length;
}

/** Tails cannot be searched or converted, so erasing and encrypting drop them all. */
export async function dropTrimmedTails({ files, folder }: StreamEnv): Promise<void> {
  if (!(await files.stat(join(folder, TRIMMED_FOLDER)))) return;
  await files.remove(join(folder, TRIMMED_FOLDER));
  await files.syncFolder(folder);
}
