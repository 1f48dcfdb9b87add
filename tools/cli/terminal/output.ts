// Writes results to standard output, and remarks to standard error.

import { cannotUse } from "../files.js";
import { codeOf, printable } from "../internal.js";

/** Whoever was reading standard output has gone, as `head` does. That is no failure. */
export class OutputClosed extends Error {}

/** Resolves when standard output has taken the data, so that a slow reader slows us down. */
export function write(data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(data, (error) => {
      if (!error) resolve();
      else reject(codeOf(error) === "EPIPE" ? new OutputClosed() : cannotUse("write the output", error));
    });
  });
}

export function print(lines: readonly string[]): Promise<void> {
  return write(lines.map((line) => `${line}\n`).join(""));
}

/** Prints the outcome of a command: `value` under `--json`, and otherwise the lines. */
export function printResult(options: { json?: boolean }, value: unknown, ...lines: string[]): Promise<void> {
  // JSON.stringify lets C1 controls and direction overrides through. Escaped, they parse to the same text.
  return print(options.json ? JSON.stringify(value, undefined, 2).split("\n").map(printable) : lines);
}

/** Tells the user something on standard error, where it cannot spoil the output. */
export function notify(text: string): void {
  // On a terminal, first wipe any progress bar off the line.
  process.stderr.write(`${process.stderr.isTTY ? "\r\x1b[K" : ""}${printable(text)}\n`);
}
