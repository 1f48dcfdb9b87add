// Reads from a disk that has bad sectors, so that one unreadable sector does not cost a whole file.

import { isNativeError } from "node:util/types";
import { codeOf } from "../message/errors.js";

const SECTOR_BYTES = 4096;
// A read is tried this many times, so that a passing failure is not taken for damage.
const TRIES = 6;

type Read = (position: number, length: number) => Promise<Buffer>;

/** Returns the error, rather than throwing it, if the disk keeps answering a read with EIO. */
export async function unlessUnreadable<T>(read: () => Promise<T>): Promise<T | Error> {
  for (let tries = 1; ; tries++) {
    try {
      return await read();
    } catch (error) {
      if (codeOf(error) !== "EIO" && codeOf((error as Error).cause) !== "EIO") throw error;
      if (tries === TRIES) return error as Error;
    }
  }
}

/**
 * Reads zeros for sectors that the disk refuses, which checksums and parity then treat as any other damage.
 * If neither end of the file can be read either, it is the disk that is failing, and the error stands.
 */
export async function readAroundBadSectors(
  read: Read,
  fileLength: () => Promise<number>,
  position: number,
  length: number,
): Promise<Buffer> {
  const whole = await unlessUnreadable(() => read(position, length));
  if (!isNativeError(whole)) return whole;
  const size = await fileLength();
  const ends = [await unlessUnreadable(() => read(0, 1)), await unlessUnreadable(() => read(Math.max(0, size - 1), 1))];
  if (ends.every((end) => isNativeError(end))) throw whole;

  const bytes = Buffer.alloc(Math.max(0, Math.min(length, size - position)));
  for (let at = 0; at < bytes.length; ) {
    const step = Math.min(bytes.length - at, SECTOR_BYTES - ((position + at) % SECTOR_BYTES));
    const sector = await unlessUnreadable(() => read(position + at, step));
    if (!isNativeError(sector)) bytes.set(sector, at);
    at += step;
  }
  return bytes;
}
