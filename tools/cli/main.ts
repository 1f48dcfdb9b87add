// The two programs. A command loads the store and its other heavy modules only once it runs.
import { readFileSync } from "node:fs";
import { Command } from "commander";
import { defineArchive } from "./commands/archive.js";
import { defineCat } from "./commands/cat.js";
import { defineConfig, defineCreate } from "./commands/config.js";
import { defineConsumers, defineRedrive } from "./commands/consumers.js";
import { describe } from "./commands/define.js";
import { defineDu } from "./commands/du.js";
import { defineInspection } from "./commands/inspect.js";
import { defineIntegrity } from "./commands/integrity.js";
import { defineJobs } from "./commands/jobs.js";
import { defineKeys } from "./commands/keys.js";
import { defineKv } from "./commands/kv.js";
import { defineMaintenance } from "./commands/maintenance.js";
import { defineNats } from "./commands/nats.js";
import { definePut } from "./commands/put.js";
import { defineRemoval } from "./commands/remove.js";
import { defineTransfer } from "./commands/transfer.js";
import { printable } from "./internal.js";
import { run } from "./run.js";

/** Runs `blkstore` on the process's arguments. */
export function blkstore(): Promise<void> {
  const program = describe(newProgram("blkstore"), {
    summary: "look into a message store, fill it and look after it",
    details: "Exit status: 0 done, 1 failed or damage found, 2 wrong usage.",
    examples: [
      "blkstore put ./data ORDERS orders.jsonl --subject-field subject",
      "blkstore cat ./data ORDERS --tail 10",
      "blkstore du ./data",
      "blkstore help put",
    ],
  });
  program.configureHelp({ subcommandTerm: (command) => command.name() });
  program.commandsGroup("Look:");
  defineInspection(program);
  defineCat(program);
  defineConsumers(program);
  defineJobs(program);
  defineDu(program.command("du"), "blkstore du");
  program.commandsGroup("Move data:");
  definePut(program);
  defineKv(program);
  defineRedrive(program);
  defineTransfer(program);
  defineNats(program);
  program.commandsGroup("Manage:");
  defineCreate(program);
  defineConfig(program);
  defineRemoval(program);
  defineMaintenance(program);
  program.commandsGroup("Protect:");
  defineIntegrity(program);
  defineArchive(program);
  defineKeys(program);
  return run(program);
}

/** Runs `du-report` on the process's arguments. */
export function duReport(): Promise<void> {
  return run(defineDu(newProgram("du-report"), "du-report"));
}

function newProgram(name: string): Command {
  const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
  return new Command(name)
    .version(version)
    .exitOverride()
    .showHelpAfterError("(--help lists the options, with examples)")
    .configureOutput({
      outputError: (text, write) => write(withoutSecrets(text).split("\n").map(printable).join("\n")),
    });
}

/** Someone who guesses at `--passphrase=...` should not find it in a log. */
function withoutSecrets(text: string): string {
  return text.replace(/(unknown option '[^=]*)=.*'/s, "$1'");
}
