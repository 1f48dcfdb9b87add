// The CRC-32 checksum. It starts with zlib's, and changes to a faster optional package once that is worth loading.

import zlib from "node:zlib";
import { loadPackage } from "./packages.js";

const PACKAGE = "@node-rs/crc32";
// Loading the package takes as long as zlib needs for this many bytes, so a short-lived process never loads it.
const LOAD_AFTER_BYTES = 32 * 1024 * 1024;

let checksum: (bytes: Buffer, start: number) => number = zlib.crc32;
let bytesUntilLoad = LOAD_AFTER_BYTES;

/** Returns the same value as zlib's CRC-32. The optional package computes it about three times as fast. */
export function crc32(bytes: Buffer, start = 0): number {
  if (bytesUntilLoad > 0) {
    bytesUntilLoad -= bytes.length;
    if (bytesUntilLoad <= 0) loadFaster();
  }
  return checksum(bytes, start);
}

function loadFaster(): void {
  try {
    const faster = loadPackage<{ crc32: typeof checksum }>(PACKAGE).crc32;
    // A wrong checksum would make sound data look damaged.
    const probe = Buffer.alloc(1021, PACKAGE);
    if (faster(probe, 0xfedcba98) === zlib.crc32(probe, 0xfedcba98)) checksum = faster;
  } catch {
    // The package is optional, and zlib's checksum stays in use.
  }
}
