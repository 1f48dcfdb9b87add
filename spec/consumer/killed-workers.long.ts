// Kills real worker processes while they work off a queue, and checks what becomes of the jobs.

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { collect, range } from "../support/stores.js";
import { runScript } from "./rig.js";

const JOBS = 20_000;
const POISON = 7777;

it("finishes 20,000 jobs with workers that keep being killed, and gives the space back", async () => {
  const [folder, notes] = [tempFolder(), join(tempFolder(), "notes")];
  let store = await FileStore.open(folder);
  let jobs = await store.stream("JOBS", { retention: "workqueue" });
  await jobs.consumer("workers", { maxDeliver: 4, deadLetter: "DEAD" });
  await Promise.all(range(1, JOBS).map((n) => jobs.append(n === POISON ? "poison" : "job", randomBytes(500))));
  const full = (await jobs.usage()).diskBytes;
  await store.close();

  let kills = 0;
  for (;;) {
    const { child, ended } = runScript(new URL("worker.mjs", import.meta.url), folder, notes);
    child.stdout.once("data", () => child.kill("SIGKILL"));
    const { status, signal, stderr } = await ended;
    expect(stderr).toBe("");
    if (status === 0) break;
    expect([signal, ++kills < 40]).toEqual(["SIGKILL", true]);
  }
  expect(kills).toBeGreaterThanOrEqual(10);

  const [did, acked, repeated] = [new Set<string>(), new Set<string>(), [] as string[]];
  for (const [, what, seq] of readFileSync(notes, "utf8").matchAll(/^(did|acked) (\d+)$/gm)) {
    if (what === "did" && acked.has(seq)) repeated.push(seq);
    (what === "did" ? did : acked).add(seq);
  }
  expect({ done: did.size, repeated }).toEqual({ done: JOBS - 1, repeated: [] });

  store = await FileStore.open(folder);
  jobs = await store.stream("JOBS");
  const dead = await collect((await store.stream("DEAD")).read());
  expect(dead.map(({ headers }) => headers?.["Dead-Letter-Seq"])).toEqual([`${POISON}`]);
  await vi.waitFor(async () => expect((await jobs.usage()).diskBytes).toBeLessThan(full / 10), { timeout: 30_000 });
  await store.close();
});
