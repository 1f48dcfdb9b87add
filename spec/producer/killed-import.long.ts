import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";
import { range } from "../support/stores.js";

const IMPORTER = new URL("importer.mjs", import.meta.url);

it("holds each row once after an import is killed twenty times", async () => {
  const folder = tempFolder();
  let resumedAt = 0;
  for (const round of range(1, 20)) {
    const { child, ended } = runScript(IMPORTER, folder, "Infinity");
    await Promise.race([once(child.stdout, "data"), ended]);
    await setTimeout(round * 2);
    child.kill("SIGKILL");
    const { stdout, stderr, signal } = await ended;
    expect({ stderr, signal }).toEqual({ stderr: "", signal: "SIGKILL" });
    const before = resumedAt;
    resumedAt = Number(stdout.replace("resumed at ", ""));
    expect(resumedAt).toBeGreaterThan(before);
  }
  const rows = resumedAt + 30_000;
  expect(await runScript(IMPORTER, folder, `${rows}`).ended).toMatchObject({ status: 0, stderr: "" });

  const store = await FileStore.open(folder);
  let [count, misplaced] = [0, 0];
  for await (const batch of (await store.stream("ROWS")).read().batches()) {
    for (const message of batch) if (message.json() !== ++count) misplaced++;
  }
  await store.close();
  expect({ count, misplaced }).toEqual({ count: rows, misplaced: 0 });
});
