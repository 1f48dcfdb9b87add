// Decides what a failed request means for a producer's batch, and words the errors that a producer reports.

import { isNativeError } from "node:util/types";
import { codeOf, type ErrorCode, printable, quote, StoreError } from "../message/errors.js";

/** What a failed request says about its batch. */
export interface Failure {
  error: StoreError;
  /** The batch may have been stored, or may yet be. */
  inDoubt: boolean;
  /** The same request may succeed later. */
  retriable: boolean;
  /** Part of the batch may succeed where the whole did not. */
  divisible: boolean;
}

type FailureKind = Partial<Omit<Failure, "error">>;

const LOST: FailureKind = { inDoubt: true, retriable: true };
const FINAL: FailureKind = {};

const FAILURE_KINDS: Record<ErrorCode, FailureKind> = {
  IO: LOST,
  DELIVERY_TIMEOUT: LOST,
  DISK_FULL: { retriable: true },
  BACKPRESSURE: { retriable: true },
  STREAM_FULL: { retriable: true, divisible: true },
  MESSAGE_TOO_LARGE: { divisible: true },
  INVALID_ARGUMENT: { divisible: true },
  INVALID_SUBJECT: { divisible: true },
  INVALID_CONFIG: FINAL,
  INVALID_NAME: FINAL,
  WRONG_LAST_SEQ: FINAL,
  OUT_OF_ORDER_SEQUENCE: FINAL,
  PRODUCER_FENCED: FINAL,
  GAP: FINAL,
  LOCKED: FINAL,
  READ_ONLY: FINAL,
  CLOSED: FINAL,
  NOT_FOUND: FINAL,
  CORRUPT: FINAL,
  KEY_REQUIRED: FINAL,
  WRONG_KEY: FINAL,
  UNSUPPORTED_FORMAT: FINAL,
  UNSUPPORTED: FINAL,
};

/**
 * Classifies an error by its `code`, which survives a network where its class does not. An error with no known code is
 * treated as a lost answer.
 */
export function classify(thrown: unknown): Failure {
  const error = thrown instanceof StoreError ? thrown : fromLink(thrown);
  return { error, inDoubt: false, retriable: false, divisible: false, ...FAILURE_KINDS[error.code] };
}

function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(FAILURE_KINDS, code);
}

function fromLink(cause: unknown): StoreError {
  const code = codeOf(cause) ?? "";
  const detail = isNativeError(cause) ? printable(cause.message) : quote(cause);
  if (isErrorCode(code)) return new StoreError(code, detail, { cause });
  return new StoreError("IO", `The producer's link failed: ${detail}. Check the link, then send again.`, { cause });
}

/** The error for a batch that ran out of time, or whose fate is unknown. */
export function undelivered(why: string, cause?: StoreError): StoreError {
  const wayOut = "It may have been stored: resume from a named producer's cursor, or send it again under the same id.";
  const last = cause ? ` The last failure: ${cause.message}` : "";
  return new StoreError("DELIVERY_TIMEOUT", `A message was not confirmed ${why}. ${wayOut}${last}`, { cause });
}

/** The error for every send that a named producer is given after one of its sends has failed. */
export function stoppedBy(cause: StoreError): StoreError {
  const problem = "The producer has stopped, so that it stores nothing past a send that failed";
  const wayOut = "Open it again and resume from its cursor";
  return new StoreError(cause.code, `${problem}. ${wayOut}. The failure: ${cause.message}`, { cause });
}
