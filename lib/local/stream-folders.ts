// Tells the folders of streams from what other programs leave among them, such as `lost+found` and `@eaDir`.

import { join } from "node:path";
import type { Files } from "../disk/files.js";
import { isForbidden } from "../disk/measure.js";
import { BLOCKS_FOLDER, CHECKPOINT_FILE, META_FILE } from "../log/filenames.js";
import { isName } from "../message/names.js";

export const STREAMS_FOLDER = "streams";

const STREAM_ENTRIES = new Set([META_FILE, `${META_FILE}.copy`, BLOCKS_FOLDER, CHECKPOINT_FILE]);
// File systems and file servers give their own folders names like these.
const SYSTEM_NAME = /^([@#$]|__|lost\+found$)/;

/** The names of the streams in a store's `streams` folder, in sorted order. Streams that cannot be opened are included. */
export async function streamFolders(files: Files, folder: string): Promise<string[]> {
  const names = await files.listComposed(folder);
  const found = await Promise.all(names.map((name) => isStreamFolder(files, folder, name)));
  return names.filter((_, at) => found[at]);
}

/** A folder that is empty or unreadable may be a stream that has lost everything, and only its name can tell. */
export async function isStreamFolder(files: Files, folder: string, name: string): Promise<boolean> {
  if (!isName(name) || !(await files.stat(join(folder, name)))?.isFolder) return false;
  const entries = await files
    .list(join(folder, name))
    .catch((error) => (isForbidden(error) ? [] : Promise.reject(error)));
  return entries.length > 0 ? entries.some((entry) => STREAM_ENTRIES.has(entry)) : !SYSTEM_NAME.test(name);
}
