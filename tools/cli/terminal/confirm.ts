// Asks the user before a command does something that cannot be undone.

import { Failure, UsageError } from "../failure.js";
import { printable } from "../internal.js";

/** Returns only if the user agrees to the `consequence`, at a prompt or by `--yes`. */
export async function confirm(options: { yes?: boolean }, consequence: string): Promise<void> {
  if (options.yes) return;
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new UsageError(`${consequence} There is no terminal to ask on: pass --yes to go ahead.`);
  }
  const { createInterface } = await import("node:readline");
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    prompt.once("close", () => resolve(""));
    prompt.question(`${printable(consequence)} Go ahead? [y/N] `, resolve);
  });
  prompt.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Failure("Cancelled. Nothing was changed.");
}
