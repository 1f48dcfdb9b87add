// The library's only output: a process warning for a failure or for damage that no callback would hear of.

import { printable } from "../message/errors.js";

/** Kinds may come from users' errors, so there is a limit to how many are remembered, and thus reported. */
const MAX_KINDS = 100;

/** Returns a function that warns the first time that it is given each kind. */
export function warnOnce(): (kind: string, message: string) => void {
  const seen = new Set<string>();
  return (kind, message) => {
    if (seen.has(kind) || seen.size >= MAX_KINDS) return;
    seen.add(kind);
    process.emitWarning(printable(message), "BlkstoreWarning");
  };
}
