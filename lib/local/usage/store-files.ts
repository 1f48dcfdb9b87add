// Says which of the files in a store's folder are the store's own. Everything else is a leftover.

import { sep } from "node:path";
import { isLockName } from "../../disk/lock-claim.js";
import { BLOCKS_FOLDER, blockNumbers, CHECKPOINT_FILE, CONSUMERS_FOLDER, META_FILE } from "../../log/filenames.js";
import { isName } from "../../message/names.js";
import { MANIFEST_FILE, STORE_FILES } from "../backup/manifest.js";
import { RESERVE_FILE } from "../meta/store-meta.js";
import { STREAMS_FOLDER } from "../stream-folders.js";

const IN_STORE = new Set(["", STREAMS_FOLDER, RESERVE_FILE, MANIFEST_FILE, ...STORE_FILES]);
const IN_STREAM = new Set(["", BLOCKS_FOLDER, CONSUMERS_FOLDER, CHECKPOINT_FILE, META_FILE, `${META_FILE}.copy`]);

/** Takes a path from the store's folder that lies in no stream. */
export function isStoreMetadata(path: string): boolean {
  return IN_STORE.has(path) || isLockName(path.split(sep)[0]);
}

/** Takes a path from a stream's folder. A folder among the journals may have a journal's name, so `isFolder` is asked. */
export function isStreamMetadata(path: string, isFolder = false): boolean {
  const [folder, name, below] = path.split(sep);
  return IN_STREAM.has(path) || (folder === CONSUMERS_FOLDER && isName(name) && below === undefined && !isFolder);
}

/** Takes a path from a stream's folder. */
export function isBlockFile(path: string): boolean {
  const [folder, name, below] = path.split(sep);
  return folder === BLOCKS_FOLDER && below === undefined && blockNumbers([name ?? ""]).length > 0;
}
