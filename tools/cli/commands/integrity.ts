// Defines the commands `verify`, `repair` and `backup`.

import type { Command } from "commander";
import type { Damage, FileStore } from "../../../lib/index.js";
import { messageOf } from "../failure.js";
import { checkExtension } from "../files.js";
import { codeOf, printable, quote } from "../internal.js";
import { describeDamage, existingStreams, type OpenOptions, withStore } from "../open.js";
import { confirm } from "../terminal/confirm.js";
import { notify, printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { JSON_OPTION, storeCommand, streamsCommand, YES_OPTION } from "./define.js";

export function defineIntegrity(program: Command): void {
  streamsCommand(program, "verify", {
    summary: "check every stored byte",
    details: "It changes nothing, and exits with status 1 if it finds damage.",
    examples: ["blkstore verify ./data", "blkstore verify ./data ORDERS --json"],
  }).action(verify);

  streamsCommand(program, "repair", {
    summary: "heal damage, and give up what cannot be healed",
    details: "It asks before it gives anything up.",
    examples: ["blkstore repair ./data ORDERS"],
  })
    .option(...YES_OPTION)
    .action(repair);

  storeCommand(program, "backup", {
    summary: "make a consistent copy that opens as a store",
    details: "It exits with status 1 if a stream is damaged or could not be copied.",
    examples: [
      "blkstore backup ./data /mnt/backups/monday",
      "blkstore backup ./data /mnt/backup --incremental --verify",
    ],
  })
    .argument("<to-dir>", "a new or empty folder, or with --incremental an earlier backup")
    .option("--incremental", "bring an earlier backup of this store up to date")
    .option("--verify", "check every byte of the copy afterwards")
    .option(...JSON_OPTION)
    .action(backup);
}

/** A stream too damaged to open is a finding like any other, and does not hide the rest. */
async function damageIn(store: FileStore, name: string): Promise<Damage[]> {
  try {
    const stream = await store.stream(name);
    return (await withProgress(`Verifying ${name}`, (job) => stream.verify(job))).damage;
  } catch (error) {
    if (codeOf(error) !== "CORRUPT") throw error;
    return [{ file: `streams/${name}`, reason: messageOf(error), healable: false }];
  }
}

function damageLine(damage: Damage): string {
  return `  ${printable(describeDamage(damage))}${damage.healable ? " (can be healed)" : ""}`;
}

interface Finding {
  stream: string;
  ok: boolean;
  damage: Damage[];
}

function findDamage(dir: string, names: string[], options: OpenOptions): Promise<Finding[]> {
  return withStore(dir, "read", options, async (store) => {
    const findings: Finding[] = [];
    for (const stream of await existingStreams(store, names)) {
      const damage = await damageIn(store, stream);
      findings.push({ stream, ok: damage.length === 0, damage });
    }
    return findings;
  });
}

function findingLines({ stream, ok, damage }: Finding): string[] {
  return [`${stream}: ${ok ? "ok" : "damaged"}`, ...damage.map(damageLine)];
}

async function verify(dir: string, names: string[], options: OpenOptions): Promise<void> {
  const streams = await findDamage(dir, names, options);
  const ok = streams.every((each) => each.ok);
  if (!ok) process.exitCode = 1;
  const verdict = ok ? "No damage found." : 'Restore a backup, or run "blkstore repair".';
  await printResult(options, { ok, streams }, ...streams.flatMap(findingLines), verdict);
}

async function repair(dir: string, names: string[], options: OpenOptions & { yes?: boolean }): Promise<void> {
  const results = await withStore(dir, "write", options, async (store) => {
    const found = new Map<string, Damage[]>();
    for (const name of await existingStreams(store, names)) found.set(name, await damageIn(store, name));
    const beyondHealing = [...found.values()].flat().filter((damage) => !damage.healable);
    if (beyondHealing.length > 0 && !options.yes) {
      for (const damage of beyondHealing) notify(describeDamage(damage));
      await confirm(options, "This gives up the damaged data above, for good.");
    }
    const done = [];
    for (const [name, damage] of found) {
      const stream = await store.stream(name);
      const { lost } = await withProgress(`Repairing ${name}`, (job) => stream.repair(job));
      done.push({ stream: name, damaged: damage.length > 0, lost });
    }
    return done;
  });
  const lines = results.flatMap(({ stream, damaged, lost }) =>
    lost.length > 0
      ? [`${stream}: repaired, but this was lost:`, ...lost.map(damageLine)]
      : [`${stream}: ${damaged ? "repaired; nothing was lost" : "ok"}`],
  );
  await printResult(options, results, ...lines);
}

async function backup(
  dir: string,
  toDir: string,
  options: OpenOptions & { incremental?: boolean; verify?: boolean },
): Promise<void> {
  checkExtension(toDir, "A backup is a folder: name one.");
  const met = new Map<string, Damage[]>();
  const onDamage = (stream: string, damage: Damage): void => void met.set(stream, [...(met.get(stream) ?? []), damage]);
  await withStore(dir, "read", { ...options, onDamage }, (store) =>
    withProgress("Copying", (job) => store.backup(toDir, { ...job, incremental: options.incremental })),
  );
  const findings = options.verify
    ? await findDamage(toDir, [], options)
    : [...met].map(([stream, damage]) => ({ stream, ok: false, damage }));
  const damaged = findings.filter(({ ok }) => !ok);
  if (damaged.length > 0) process.exitCode = 1;
  const outcome =
    damaged.length > 0
      ? ', but the copy is damaged. Run "blkstore verify" on the store, and keep your older backups'
      : options.verify
        ? ", and found no damage in the copy"
        : "";
  const result = { from: dir, to: toDir, ...(damaged.length > 0 && { damaged }) };
  await printResult(options, result, ...damaged.flatMap(findingLines), `Backed up to ${quote(toDir)}${outcome}.`);
}
