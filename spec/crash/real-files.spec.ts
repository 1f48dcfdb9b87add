import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { crashWriter } from "../../dist/tools/power-cut/crash-writer.js";
import { Ledger } from "../../dist/tools/power-cut/ledger.js";
import { assertBackedBy } from "../../tools/power-cut/scratch-volume.js";
import { SYNC_MODES } from "../../tools/power-cut/workload.js";
import { tempFolder } from "../support/folders.js";
import { sample, sized } from "../support/scale.js";

it.each(sample([false, true], [1]))(
  "loses nothing when a writer is killed again and again (encrypted: %s)",
  async (encrypted) => {
    const [folder, ledger] = [tempFolder(), new Ledger()];
    for (let kill = 0; kill < sized(3, 8); kill++) {
      const settings = { folder, encrypted, syncMode: SYNC_MODES[(kill + Number(encrypted)) % SYNC_MODES.length] };
      await crashWriter(settings, ledger, kill * 25);
      // Checking closes the store cleanly, so some writers are left to recover from a kill themselves.
      if (kill % 3 !== 0) await ledger.check(settings);
    }
    expect(ledger.messages).toBeGreaterThan(0);

    ledger.note(["stored", "LOG", 1, ledger.messages + 1]);
    await expect(ledger.check({ folder, encrypted, syncMode: "always" })).rejects.toThrow("was acknowledged");
  },
);

it.runIf(process.platform === "linux")("will not take an ordinary folder for the power-cut tool's own image", () => {
  const folder = tempFolder();
  const fd = openSync(folder, "r");
  expect(() => assertBackedBy(fd, join(folder, "ext4.img"))).toThrow("Refusing");
  closeSync(fd);
});
