// Deletes a stream's folder, so that a crash leaves the stream whole or gone.

import { dirname, join } from "node:path";
import type { Files } from "../disk/files.js";
import { DELETED_FOLDER, deletionMarkPath } from "../log/filenames.js";
import { codeOf } from "../message/errors.js";

/**
 * Makes a folder no longer a stream, by renaming it to `trash`. An overlay file system cannot rename a folder of its
 * lower layer, as in a container's image, so such a folder is marked as deleted instead.
 */
export async function discardStreamFolder(files: Files, folder: string, trash: string): Promise<void> {
  try {
    await files.rename(folder, trash);
  } catch (error) {
    if (codeOf((error as Error).cause) !== "EXDEV") throw error;
    const mark = deletionMarkPath(folder);
    await files.makeSubfolder(dirname(mark));
    await files.write(mark, new Uint8Array());
  }
}

/** Makes the marks in a store's `streams` folder durable, and returns the names of the streams that have one. */
export async function syncDeletions(files: Files, streamsFolder: string): Promise<string[]> {
  const names = await files.list(join(streamsFolder, DELETED_FOLDER));
  if (names.length > 0) await files.syncFolder(join(streamsFolder, DELETED_FOLDER));
  return names;
}

/** Removes the folders that are marked as deleted, and then the marks, which must not outlive them into a new stream. */
export async function finishDeletions(files: Files, streamsFolder: string): Promise<void> {
  const marks = join(streamsFolder, DELETED_FOLDER);
  if (!(await files.stat(marks))) return;
  for (const name of await syncDeletions(files, streamsFolder)) await files.remove(join(streamsFolder, name));
  await files.syncFolder(streamsFolder);
  await files.remove(marks);
  await files.syncFolder(streamsFolder);
}
