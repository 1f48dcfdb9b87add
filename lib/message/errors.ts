// The library's error class and its codes, with helpers that put system errors and users' values into messages safely.

import { constants } from "node:os";

/** Why a call failed. After `IO` or `DELIVERY_TIMEOUT` a write may have been stored; after any other code it was not. */
export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "INVALID_CONFIG"
  | "INVALID_NAME"
  | "INVALID_SUBJECT"
  | "MESSAGE_TOO_LARGE"
  | "STREAM_FULL"
  | "WRONG_LAST_SEQ"
  | "OUT_OF_ORDER_SEQUENCE"
  | "PRODUCER_FENCED"
  | "DELIVERY_TIMEOUT"
  | "BACKPRESSURE"
  | "GAP"
  | "LOCKED"
  | "READ_ONLY"
  | "CLOSED"
  | "NOT_FOUND"
  | "DISK_FULL"
  | "IO"
  | "CORRUPT"
  | "KEY_REQUIRED"
  | "WRONG_KEY"
  | "UNSUPPORTED_FORMAT"
  | "UNSUPPORTED";

/** Every expected failure. The message names the cause and the way out; `cause` is the system's error. */
export class StoreError extends Error {
  override readonly name = "StoreError";
  readonly code: ErrorCode;
  /** With `WRONG_LAST_SEQ`: the sequence that the expectation should have named. */
  declare readonly actualSeq?: number;

  constructor(code: ErrorCode, message: string, options: { cause?: unknown; actualSeq?: number } = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    if (options.actualSeq !== undefined) this.actualSeq = options.actualSeq;
  }
}

export function closedError(): StoreError {
  return new StoreError("CLOSED", "The store has been closed, or the stream deleted. Open it again to go on.");
}

/** @internal */
export function deletedStream(name: string): StoreError {
  return new StoreError("NOT_FOUND", `The stream ${quote(name)} has been deleted. Open it again if it was recreated.`);
}

export function readOnlyError(): StoreError {
  return new StoreError("READ_ONLY", "The store was opened with readOnly. Open it without that option to change it.");
}

/**
 * The `code` of a StoreError or of a system error. libuv has no name for some errors, such as EDQUOT, ENOLCK and ESTALE,
 * and calls them "Unknown system error -122" or "UNKNOWN", so those are looked up by number.
 */
export function codeOf(error: unknown): string | undefined {
  const { code, errno } = (error ?? {}) as { code?: string; errno?: number };
  if (typeof code !== "string" || !/^unknown/i.test(code)) return code;
  const number = Math.abs(errno ?? Number(/\d+$/.exec(code)?.[0]));
  return Object.entries(constants.errno).find(([, each]) => each === number)?.[0] ?? code;
}

/** Turns what the system threw while `doing` something into a StoreError. */
export function asStoreError(error: unknown, doing: string): StoreError {
  if (error instanceof StoreError) return error;
  const code = codeOf(error);
  if (code === "ENOSPC" || code === "EDQUOT" || code === "EFBIG") {
    const wayOut = "Free some space, or purge or delete a stream, then try again.";
    return new StoreError("DISK_FULL", `No room on the disk while ${doing}. ${wayOut}`, { cause: error });
  }
  // Under Jest, the system's errors come from another realm, and so are not instances of this one's Error.
  const detail = (error as Error | undefined)?.message ?? String(error);
  const denial = explainDenial(error);
  if (denial) return new StoreError("UNSUPPORTED", `Not permitted while ${doing}. ${denial}`, { cause: error });
  const wayOut =
    code === "EPERM" || code === "EBUSY"
      ? "Check the permissions, and whether another program holds the file open, then try again."
      : "Check the disk, the permissions and the limit on open files, then try again.";
  return new StoreError("IO", `Failed while ${doing}: ${printable(String(detail))}. ${wayOut}`, { cause: error });
}

/** Says what to do if the runtime's own permissions refused a call, which no change to the disk would cure. */
function explainDenial(error: unknown): string | undefined {
  const { code, name, message, permission, resource } = (error ?? {}) as Record<string, string | undefined>;
  if (name === "NotCapable") return `Deno refused it: ${printable(message ?? "")}.`;
  if (code !== "ERR_ACCESS_DENIED") return undefined;
  if (permission === "FileSystemRead")
    return `Node's permission model does not allow reading ${quote(resource)}. Grant that with --allow-fs-read.`;
  const refused = permission ? `writing to ${quote(resource)}` : "syncing a file, so no write could be made durable";
  return `Node's permission model does not allow ${refused}. Run the writer without it, or open with readOnly: true.`;
}

/** Escapes whatever a terminal would act on, line breaks and direction overrides included. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A user's value as an error message shows it: short, inert, and never the contents of an object. */
export function quote(value: unknown): string {
  if (typeof value === "string") return `"${printable(value.length > 200 ? `${value.slice(0, 200)}…` : value)}"`;
  if (Array.isArray(value)) return "an array";
  if (typeof value === "function") return "a function";
  return typeof value === "object" && value !== null ? "an object" : printable(String(value));
}

/**
 * A position that the stream has not reached comes from another history, whose sequences it will use again.
 * @internal
 */
export function checkNotPastEnd(from: number, lastSeq: number, stream: string): void {
  if (from <= lastSeq + 1) return;
  const problem = `${quote(stream)} ends at sequence ${lastSeq}, short of ${from}, as after a restore from a backup`;
  throw new StoreError("GAP", `${problem}. Forget what you had from it, and start again without "from".`);
}
