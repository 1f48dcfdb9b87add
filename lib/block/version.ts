// The versions of the format on disk: the one that is written, and those that are read.
// Every file states its own version, so a store may hold files of several versions at once.

import { StoreError } from "../message/errors.js";

/** The version in which new files are written. */
export const FORMAT_VERSION = 3;

/** The versions that are read, which are all from the first up to the one that is written. */
export const READABLE_VERSIONS: readonly number[] = Array.from({ length: FORMAT_VERSION }, (_, at) => at + 1);

/** The error for a store that only a later release can read. `finding` says what shows that. */
export function newerFormat(finding: string): StoreError {
  return new StoreError(
    "UNSUPPORTED_FORMAT",
    `A newer blkstore wrote this store: ${finding}, and this one reads format ${FORMAT_VERSION}. Upgrade blkstore.`,
  );
}
