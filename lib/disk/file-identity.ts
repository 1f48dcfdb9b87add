// Tells whether a path of the real file system still leads to a file that was seen earlier.

import fs from "node:fs";
import { codeOf } from "../message/errors.js";

/** A file system gives a removed file's number to the next file, so an identity holds only while its file is open. */
export type FileIdentity = Pick<fs.BigIntStats, "dev" | "ino">;

// The numbers of some file systems, such as NTFS, are too large for a double.
const EXACT = { bigint: true, throwIfNoEntry: false } as const;
const LEADS_NOWHERE = new Set(["ENOTDIR", "ELOOP", "ESTALE"]);
// On Windows, some versions of Node give one file different device numbers by path and by descriptor.
const COMPARES_DEVICES = process.platform !== "win32";

export function identityOf(fd: number): FileIdentity {
  const { dev, ino } = fs.fstatSync(fd, { bigint: true });
  return { dev, ino };
}

/** Returns the file's length if `path` leads to it, and undefined if it leads to another file or to none. */
export function lengthAt(path: string, { dev, ino }: FileIdentity): number | undefined {
  try {
    const found = fs.statSync(path, EXACT);
    return found?.ino === ino && (found.dev === dev || !COMPARES_DEVICES) ? Number(found.size) : undefined;
  } catch (error) {
    if (LEADS_NOWHERE.has(codeOf(error) ?? "")) return undefined;
    throw error;
  }
}
