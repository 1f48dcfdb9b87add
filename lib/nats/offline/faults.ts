import { printable, StoreError } from "../../message/errors.js";

/** The error for one of nats-server's files that fails a check. */
export function damaged(file: string, problem: string): StoreError {
  const wayOut = "Use a backup, or start nats-server on a copy so that it drops what it cannot read.";
  return new StoreError("CORRUPT", `${printable(file)} is damaged: ${problem}. ${wayOut}`);
}

/** Parses a file that must hold one JSON object. */
export function parseJson(bytes: Buffer, file: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(bytes.toString());
    if (typeof value === "object" && value !== null) return value as Record<string, unknown>;
  } catch {
    // The parser's own message quotes the contents, which may be secret.
  }
  throw damaged(file, "it is not a JSON object");
}
