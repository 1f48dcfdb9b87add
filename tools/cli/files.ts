// The tools' own files: exports, reports and keys. A store's files are the library's business.

import { randomUUID } from "node:crypto";
import { createReadStream, existsSync, statSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { text as readText } from "node:stream/consumers";
import { getSystemErrorMap } from "node:util";
import { Failure, messageOf, UsageError } from "./failure.js";
import { quote, replaceFile } from "./internal.js";

/** An export is in clear even if its store is encrypted, and a report names streams and subjects. */
const PRIVATE = 0o600;

const PACKED = "gz|gzip|tgz|tar|zip|7z|rar|zst|zstd|xz|lzma|bz2|br|lz4|s2|sz|snappy|gpg|age";
const FORMATTED = "csv|tsv|xlsx?|parquet|avro|arrow|sqlite3?|duckdb|xml|ya?ml|pdf|png|svg";
const PROMISING_NAME = new RegExp(`\\.(${PACKED}|${FORMATTED})$`, "i");

/** Refuses a new name that promises a compression or a format. `wayOut` says what is written instead. */
export function checkExtension(path: string, wayOut: string): void {
  const extension = PROMISING_NAME.exec(path)?.[0];
  if (extension && !isSpecial(path))
    throw new UsageError(`The name ends in ${extension}, which is not what would be written. ${wayOut}`);
}

/** Puts what the system threw into words. `action` follows "Cannot". */
export function cannotUse(action: string, error: unknown): Failure {
  const reason = getSystemErrorMap().get((error as { errno?: number }).errno ?? 0)?.[1] ?? messageOf(error);
  return new Failure(`Cannot ${action}: ${reason.replace("illegal operation on a directory", "it is a folder")}.`);
}

/** Refuses a place for output where it could replace one of the store's own files. */
export function checkOutside(path: string, storeDir: string): void {
  if (`${resolve(path)}/`.replaceAll("\\", "/").startsWith(`${resolve(storeDir)}/`.replaceAll("\\", "/"))) {
    throw new UsageError(`${quote(path)} is inside the store. Choose a place outside it.`);
  }
}

/** The first kilobyte of a file, or nothing if there is no ordinary file at the path. */
export async function startOfFile(path: string): Promise<string> {
  if (!existsSync(path) || isSpecial(path)) return "";
  return readText(createReadStream(path, { end: 1023 })).catch((error) =>
    Promise.reject(cannotUse(`read ${quote(path)}`, error)),
  );
}

/** Replaces a report, which can always be made again. write-file-atomic takes a short write for success, hence the check. */
export async function writeReport(path: string, text: string): Promise<void> {
  try {
    if (isSpecial(path)) return await writeFile(path, text);
    await (await import("write-file-atomic")).default(path, text, { mode: existsSync(path) ? undefined : PRIVATE });
  } catch (error) {
    throw cannotUse(`write ${quote(path)}`, error);
  }
  if (statSync(path).size === Buffer.byteLength(text)) return;
  await rm(path, { force: true });
  throw new Failure(`Cannot write ${quote(path)}: only part of it fitted. Free some space, or choose another place.`);
}

/**
 * Has `fill` write a temporary file, which takes the name only once it is whole and on disk.
 * write-file-atomic would not do for an export: it holds all the data in memory, and renames even after a short write.
 */
export async function writeWhole(path: string, fill: (target: string, flush: boolean) => Promise<void>): Promise<void> {
  const inPlace = isSpecial(path);
  const target = inPlace ? path : `${path}.${randomUUID()}.tmp`;
  try {
    if (inPlace) return await fill(target, false);
    await writeFile(target, "", { flag: "wx", mode: PRIVATE });
    await fill(target, true);
    await replaceFile(target, path);
  } catch (error) {
    if (!inPlace) await rm(target, { force: true }).catch(() => {});
    throw (error as { syscall?: string }).syscall ? cannotUse(`write ${quote(path)}`, error) : error;
  }
}

/** A device or a named pipe is written to, never replaced. */
function isSpecial(path: string): boolean {
  return existsSync(path) && !statSync(path).isFile();
}
