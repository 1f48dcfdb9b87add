import { fork } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import { describe, expect, it, onTestFinished } from "vitest";
import { isLockName } from "../../lib/disk/lock-claim.js";
import { thisHolder } from "../../lib/disk/lock-holder.js";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { tempFolder } from "../support/folders.js";
import { sample, sized } from "../support/scale.js";

const TAKER = fileURLToPath(new URL("lock-taker.mjs", import.meta.url));
// Without addons the kernel lock cannot load, as on Alpine.
const FLAGS = { kernel: [], fallback: ["--no-addons"] };
const KINDS = ["kernel", "fallback"];
const PAIRS = KINDS.flatMap((first) => KINDS.map((second) => [first, second]));

function taker(target, send, end) {
  onTestFinished(end);
  const answer = async (...request) => {
    send(request);
    return (await once(target, "message"))[0];
  };
  return { answer, ask: async (...request) => (await answer(...request)).result, end };
}

function inProcess(kind) {
  const child = fork(TAKER, { execArgv: FLAGS[kind] });
  const exited = once(child, "exit");
  const kill = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  return { child, ...taker(child, (request) => child.send(request), kill) };
}

function inWorker(kind) {
  const worker = new Worker(TAKER, { execArgv: FLAGS[kind] });
  const terminate = async () => void (await worker.terminate());
  return taker(worker, (request) => worker.postMessage(request), terminate);
}

async function heldBy(holder) {
  const folder = tempFolder();
  expect(await holder.ask("lock", folder)).toBe("ok");
  return folder;
}

const contents = (folder) => readdirSync(folder).map((name) => [name, statSync(join(folder, name)).size]);
const claimIn = (folder) => join(folder, readdirSync(folder).sort()[1]);

function age(path) {
  const hourAgo = new Date(Date.now() - 3_600_000);
  utimesSync(path, hourAgo, hourAgo);
}

/** Makes the folder look as if its holder had been killed on another host. */
async function abandonedElsewhere(kind) {
  const holder = inProcess(kind);
  const folder = await heldBy(holder);
  await holder.end();
  renameSync(claimIn(folder), `${claimIn(folder)}.elsewhere`);
  return folder;
}

describe.each(sample(PAIRS, [1, 2]))("a %s holder and a %s contender", (first, second) => {
  it("refuses while the holder lives, even paused, and lets in once it is killed", async () => {
    const [holder, contender] = [inProcess(first), inProcess(second)];
    const folder = await heldBy(holder);
    const before = contents(folder);
    expect(claimIn(folder)).toContain(`LOCK.${first}.`);
    expect(await contender.answer("lock", folder)).toEqual({
      result: "LOCKED",
      message: expect.stringContaining(`process ${holder.child.pid} on ${thisHolder().host}`),
    });

    if (process.platform !== "win32") holder.child.kill("SIGSTOP");
    age(claimIn(folder));
    expect(await contender.ask("lock", folder)).toBe("LOCKED");
    expect(contents(folder)).toEqual(before);

    await holder.end();
    expect(await contender.ask("lock", folder)).toBe("ok");
    expect(await contender.ask("release")).toBe("ok");
    expect(contents(folder)).toEqual([["LOCK", 0]]);
  });

  it("lets exactly one win a race", async () => {
    const racers = [inProcess(first), inProcess(second)];
    const folder = tempFolder();
    for (let round = 0; round < sized(10, 30); round++) {
      const results = await Promise.all(racers.map((racer) => racer.ask("lock", folder)));
      expect(results.toSorted()).toEqual(["LOCKED", "ok"]);
      await racers[results.indexOf("ok")].ask("release");
    }
  });
});

describe.each(KINDS)("the %s lock", (kind) => {
  it("refuses a second open in the same process, and holds on afterwards", async () => {
    const holder = inProcess(kind);
    const folder = await heldBy(holder);
    expect(await holder.ask("lock", folder)).toBe("LOCKED");
    expect(await holder.ask("check")).toBe("ok");
    await expect(nodeDisk.lock(folder)).rejects.toMatchObject({ code: "LOCKED" });
  });

  it.runIf(kind === "kernel" || process.platform === "linux")("is held by a worker until the worker ends", async () => {
    const holder = inWorker(kind);
    const folder = await heldBy(holder);
    await expect(nodeDisk.lock(folder)).rejects.toMatchObject({ code: "LOCKED" });
    await holder.end();
    const lock = await nodeDisk.lock(folder);
    expect(await inWorker(kind).ask("lock", folder)).toBe("LOCKED");
    await lock.release();
  });

  it("does not hold a copy of the folder", async () => {
    const holder = inProcess(kind);
    const copy = tempFolder();
    cpSync(await heldBy(holder), copy, { recursive: true });
    expect(await holder.ask("lock", copy)).toBe("ok");
  });

  it("fails its check once its files are deleted, and can still be released twice", async () => {
    const holder = inProcess(kind);
    const folder = await heldBy(holder);
    for (const name of readdirSync(folder).filter(isLockName)) rmSync(join(folder, name));
    expect(await holder.ask("check")).toBe("LOCKED");
    expect([await holder.ask("release"), await holder.ask("release")]).toEqual(["ok", "ok"]);
  });

  it("fails its check for good once a copy has stood in its folder's place", async () => {
    const holder = inProcess(kind);
    const folder = await heldBy(holder);
    const aside = join(tempFolder(), "aside");
    renameSync(folder, aside);
    cpSync(aside, folder, { recursive: true });
    expect(await holder.ask("check")).toBe("LOCKED");
    rmSync(folder, { recursive: true });
    renameSync(aside, folder);
    expect([await holder.ask("check"), await holder.ask("release")]).toEqual(["LOCKED", "ok"]);
  });

  it("takes a fallback lock from another host only after its heartbeat has stopped", async () => {
    const folder = await abandonedElsewhere("fallback");
    const contender = inProcess(kind);
    expect(await contender.ask("lock", folder)).toBe("LOCKED");
    age(claimIn(folder));
    expect(await contender.ask("lock", folder)).toBe("ok");
  });
});

it("tells a fallback writer what to delete when it cannot know that a kernel holder has ended", async () => {
  const folder = await abandonedElsewhere("kernel");
  age(claimIn(folder));
  const { message } = await inProcess("fallback").answer("lock", folder);
  expect(message).toContain(`delete ${claimIn(folder)}`);
  await (await nodeDisk.lock(folder)).release();
});

it.each(KINDS)("the %s lock adds no signal listeners", async (kind) => {
  const holder = inProcess(kind);
  await heldBy(holder);
  expect(await holder.ask("signalListeners")).toBe(0);
});

it("keeps a fallback claim fresh, and removes it when its holder exits without releasing it", async () => {
  const holder = inProcess("fallback");
  const folder = await heldBy(holder);
  age(claimIn(folder));
  await expect.poll(() => Date.now() - statSync(claimIn(folder)).mtimeMs, { timeout: 60_000 }).toBeLessThan(600_000);
  holder.child.disconnect();
  await once(holder.child, "exit");
  expect(contents(folder)).toEqual([["LOCK", 0]]);
});
