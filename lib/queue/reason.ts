// Puts whatever a handler threw into words, for a dead letter or a warning.

import { inspect } from "node:util";

/** These bound the work for an error that is its own cause, or that gathers thousands. */
const MAX_DEPTH = 4;
const MAX_INNER_ERRORS = 4;

/** Returns the reason, and a kind that failures of the same sort have in common. It never throws. */
export function describeFailure(thrown: unknown): { kind: string; reason: string } {
  try {
    const { code, name = typeof thrown } = Object(thrown);
    return { kind: String(code ?? name), reason: reasonOf(thrown, 0) };
  } catch {
    return { kind: "unreadable", reason: "The handler threw an object whose properties cannot be read" };
  }
}

/** An error from another realm is no instance of this realm's `Error`, so errors are known by their message. */
function reasonOf(thrown: unknown, depth: number): string {
  if (typeof thrown === "string" && thrown !== "") return thrown;
  const { name, message, code, cause, errors } = Object(thrown);
  if (typeof message !== "string") {
    const text = inspect(thrown, { breakLength: Number.POSITIVE_INFINITY, maxArrayLength: 10, maxStringLength: 200 });
    return depth === 0 ? `The handler threw ${text}` : text;
  }
  let reason = message || String(name ?? "Error");
  if (code !== undefined && !reason.includes(String(code))) reason += ` (${String(code)})`;
  if (depth === MAX_DEPTH) return reason;
  if (Array.isArray(errors) && errors.length > 0) {
    const inner = errors.slice(0, MAX_INNER_ERRORS).map((error) => reasonOf(error, depth + 1));
    if (errors.length > inner.length) inner.push(`and ${errors.length - inner.length} more`);
    reason += ` [${inner.join("; ")}]`;
  }
  return cause === undefined ? reason : `${reason}, caused by: ${reasonOf(cause, depth + 1)}`;
}
