// Runs a program, and reports how it ended.

import { type Command, CommanderError, type Option } from "commander";
import { Failure, UsageError } from "./failure.js";
import { StoreError } from "./internal.js";
import { Interrupted } from "./terminal/interrupt.js";
import { notify, OutputClosed } from "./terminal/output.js";
import { inCommandTerms } from "./wording.js";

/** Runs a program on the process's arguments, and turns its failure into a message and an exit status. */
export async function run(program: Command): Promise<void> {
  // A write that fails reports to its caller. Unheard, the event would also end the process with a stack trace.
  for (const output of [process.stdout, process.stderr]) output.on("error", () => {});
  refuseRepeats(program);
  let running = program;
  program.hook("preAction", (_, command) => {
    running = command;
  });
  try {
    await program.parseAsync();
  } catch (error) {
    if (!(error instanceof OutputClosed)) process.exitCode = report(program.name(), running, error);
  }
}

/** Commander lets the last of two values win. An option takes several only if its help says so. */
function refuseRepeats(command: Command): void {
  const given = new Map<string, Option>();
  for (const option of command.options.filter(({ description }) => !description.includes("may be repeated"))) {
    command.on(`option:${option.name()}`, () => {
      const earlier = given.get(option.attributeName());
      if (earlier && earlier !== option) throw new UsageError(`Give ${earlier.long} or ${option.long}, not both.`);
      if (earlier && (option.required || option.optional))
        throw new UsageError(`${option.long} is given twice, but takes one value. Leave one out.`);
      given.set(option.attributeName(), option);
    });
  }
  for (const subcommand of command.commands) refuseRepeats(subcommand);
}

/** Says what went wrong, and gives the exit status. */
function report(program: string, command: Command, error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  const status = exitStatusOf(error);
  if (status === undefined) throw error;
  const flags = command.options.map(({ long }) => long);
  notify(`${program}: ${inCommandTerms((error as Error).message, flags)}`);
  return status;
}

/** Undefined for a bug, which deserves its stack trace. */
function exitStatusOf(error: unknown): number | undefined {
  if (error instanceof UsageError) return 2;
  if (error instanceof Interrupted) return error.exitStatus;
  if (error instanceof StoreError) return error.code.startsWith("INVALID_") ? 2 : 1;
  return error instanceof Failure ? 1 : undefined;
}
