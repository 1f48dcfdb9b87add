// The names of the files and folders inside one stream's folder.

import { basename, dirname, join } from "node:path";

export const DELETED_FOLDER = ".deleted";
export const BLOCKS_FOLDER = "msgs";
export const CONSUMERS_FOLDER = "consumers";
export const TRIMMED_FOLDER = "trimmed";
export const CHECKPOINT_FILE = "checkpoint";
export const META_FILE = "meta.json";

/** While this file exists, the stream is deleted, whatever is left in its folder. */
export function deletionMarkPath(folder: string): string {
  return join(dirname(folder), DELETED_FOLDER, basename(folder));
}

export function checkpointPath(streamFolder: string): string {
  return join(streamFolder, CHECKPOINT_FILE);
}

export function blockPath(streamFolder: string, number: number): string {
  return join(streamFolder, BLOCKS_FOLDER, `${number}.blk`);
}

/** The numbers of the blocks among these file names, in order. */
export function blockNumbers(names: readonly string[]): number[] {
  const blocks = names.filter((name) => /^[1-9]\d{0,14}\.blk$/.test(name));
  return blocks.map((name) => Number.parseInt(name, 10)).sort((a, b) => a - b);
}
