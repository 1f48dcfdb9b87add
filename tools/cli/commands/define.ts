// What the definitions of the commands have in common.
import { Argument, type Command, Option } from "commander";
import { UsageError } from "../failure.js";

export const JSON_OPTION = ["--json", "print the result as JSON"] as const;
export const YES_OPTION = ["-y, --yes", "do not ask first"] as const;
export const DRY_RUN_OPTION = ["--dry-run", "say how many messages would go, and change nothing"] as const;
export const NATS_KEY_OPTION = [
  "--nats-key-file <file>",
  "the key that nats-server encrypted with (or set BLKSTORE_NATS_KEY)",
] as const;

export interface About {
  /** For the list of commands. */
  summary: string;
  /** What the command's own help adds. */
  details?: string;
  examples: string[];
}

export function describe(command: Command, { summary, details, examples }: About): Command {
  const sentence = `${summary[0].toUpperCase()}${summary.slice(1)}.`;
  return command
    .summary(summary)
    .description(details ? `${sentence} ${details}` : sentence)
    .addHelpText("after", `\nExamples:\n${examples.map((example) => `  ${example}`).join("\n")}`);
}

/** Gives a command the store's folder as its next argument, and the means to unlock it. */
export function onStore(command: Command): Command {
  return command
    .argument("<dir>", "the store's folder")
    .option("--key-file <file>", "the key of an encrypted store (or set BLKSTORE_PASSPHRASE)");
}

export function storeCommand(program: Command, name: string, about: About): Command {
  return onStore(describe(program.command(name), about));
}

export function streamCommand(program: Command, name: string, about: About): Command {
  return storeCommand(program, name, about).argument("<stream>", "the stream's name");
}

/** A command on the streams named, or on all of them. */
export function streamsCommand(program: Command, name: string, about: About): Command {
  return storeCommand(program, name, about)
    .argument("[streams...]", "default: every stream")
    .option(...JSON_OPTION);
}

export function cipherOption(): Option {
  return new Option("--cipher <name>", "default: aes-256-gcm").choices(["aes-256-gcm", "chacha20-poly1305"]);
}

/** The parser of an option that may be given several times. */
export function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

export function inputArgument(): Argument {
  return new Argument("[file]", "may be gzip").default("-", "standard input");
}

/** With a terminal for input, a forgotten file name would look like a hang. */
export function checkInput(file: string): void {
  if (file === "-" && process.stdin.isTTY) throw new UsageError("Name a file to read, or pipe one in.");
}
