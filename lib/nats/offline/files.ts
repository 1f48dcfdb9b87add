import type { FileStat } from "../../disk/disk.js";
import { Files, type Footprint, readFully } from "../../disk/files.js";
import { measure } from "../../disk/measure.js";
import { nodeDisk } from "../../disk/node-disk.js";
import { asStoreError, codeOf, printable } from "../../message/errors.js";
import { damaged } from "./faults.js";

/** Well above the largest block that any server writes, which is 64 MiB or one 32 MiB record. */
export const MAX_FILE_BYTES = 256 * 1024 * 1024;
const PIECE_BYTES = 1024 * 1024;

/** Undefined if there is nothing at the path. */
export function statIfAny(path: string): Promise<FileStat | undefined> {
  return unlessMissing(path, () => nodeDisk.stat(path));
}

/** A folder's names in order; none if it is not a folder. */
export async function namesIn(path: string): Promise<string[]> {
  return (await unlessMissing(path, () => nodeDisk.list(path)))?.sort() ?? [];
}

/** A whole file, or undefined if there is none. */
export function readIfAny(path: string): Promise<Buffer | undefined> {
  return unlessMissing(path, async () => {
    const file = await nodeDisk.open(path, "read");
    try {
      const length = await file.length();
      if (length > MAX_FILE_BYTES) throw damaged(path, `at ${length} bytes it is larger than any server writes`);
      return await readFully(file, 0, length);
    } finally {
      await file.close();
    }
  });
}

/** A file of any length, a piece at a time. */
export async function* piecesOf(path: string): AsyncGenerator<Buffer> {
  try {
    const file = await nodeDisk.open(path, "read");
    try {
      for (let position = 0; ; position += PIECE_BYTES) {
        const piece = await readFully(file, position, PIECE_BYTES);
        if (piece.length === 0) return;
        yield piece;
      }
    } finally {
      await file.close();
    }
  } catch (error) {
    throw asStoreError(error, `reading ${printable(path)}`);
  }
}

/** Adds up a file or a tree as `du` does. */
export async function sizeOf(path: string): Promise<Footprint> {
  const total = { fileBytes: 0, diskBytes: 0 };
  for (const { fileBytes, diskBytes } of (await measure(new Files(nodeDisk), path)).values()) {
    total.fileBytes += fileBytes;
    total.diskBytes += diskBytes;
  }
  return total;
}

async function unlessMissing<T>(path: string, read: () => Promise<T>): Promise<T | undefined> {
  try {
    return await read();
  } catch (error) {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR") return undefined;
    throw asStoreError(error, `reading ${printable(path)}`);
  }
}
