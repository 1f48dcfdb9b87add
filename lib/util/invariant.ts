// Assumptions that the code relies on, checked as it runs. A broken one is a bug, not a failure that a caller can handle.

import { isNativeError } from "node:util/types";
import { printable } from "../message/errors.js";

/** Throws a plain `Error`, and not a `StoreError`, so that nothing takes it for an expected failure and retries. */
export function invariant(condition: unknown, rule: string): asserts condition {
  if (!condition) throw new Error(`Broken invariant: ${rule}`);
}

/** The error that reports a broken invariant, or any other exception that the library's own code raised. */
export function bugError(cause: unknown, doing: string): Error {
  const detail = printable(isNativeError(cause) ? cause.message : String(cause));
  const wayOut = "The stream takes no more writes until the store is opened again. Please report this with its cause.";
  return new Error(`This is a bug in blkstore, met while ${doing}: ${detail}. ${wayOut}`, { cause });
}
