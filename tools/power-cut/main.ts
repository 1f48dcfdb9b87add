// Cuts the power under a running store, on a real kernel and a real ext4, and checks that nothing is lost.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command, InvalidArgumentError } from "commander";
import { crashWriter } from "./crash-writer.js";
import { Ledger } from "./ledger.js";
import { ScratchVolume } from "./scratch-volume.js";
import { SYNC_MODES } from "./workload.js";

const LONGEST_RUN_MS = 600;

function parseCount(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError("Give a whole number above 0.");
  return Number(text);
}

async function cutRepeatedly(volume: ScratchVolume, cuts: number, interrupted: AbortSignal): Promise<void> {
  const stores = [false, true].map((encrypted) => ({ encrypted, ledger: new Ledger() }));
  let [done, controlsLost] = [0, 0];
  for (; done < cuts && !interrupted.aborted; done++) {
    const { encrypted, ledger } = stores[done % 2];
    const kind = encrypted ? "encrypted" : "plain";
    const syncMode = SYNC_MODES[done % SYNC_MODES.length];
    const settings = { folder: join(volume.folder, kind), encrypted, syncMode };
    // A file that nobody syncs shows that the cut does lose what is not on the disk.
    const control = join(volume.folder, `control-${done}`);
    await crashWriter(settings, ledger, Math.random() * LONGEST_RUN_MS, () => {
      writeFileSync(control, "unsynced");
      volume.cutPower();
    });
    volume.restorePower();
    if (!existsSync(control) || readFileSync(control, "utf8") !== "unsynced") controlsLost++;
    await ledger.check(settings);
    console.log(`cut ${done + 1}: ${kind}, sync ${syncMode}: nothing lost`);
  }
  if (controlsLost === 0) throw new Error("No cut lost the unsynced control file, so this run proves nothing.");
  const messages = stores.reduce((total, { ledger }) => total + ledger.messages, 0);
  console.log(`${done} power cuts, ${messages} messages, none lost. Unsynced control files lost: ${controlsLost}.`);
}

async function main({ cuts }: { cuts: number }): Promise<void> {
  if (process.platform !== "linux" || process.getuid?.() !== 0) {
    throw new Error("This needs root on Linux, with losetup, mkfs.ext4, mount and perl.");
  }
  const interrupt = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupt.abort());
  const volume = new ScratchVolume();
  try {
    await cutRepeatedly(volume, cuts, interrupt.signal);
  } finally {
    volume.remove();
  }
}

await new Command("power-cut")
  .description("Cut the power under a store, on a scratch ext4 image that this makes and removes. Needs root.")
  .option("--cuts <count>", "how many times", parseCount, 100)
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2))
  .action(main)
  .parseAsync()
  .catch((error: Error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
