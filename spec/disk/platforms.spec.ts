// Tests the store under the simulated rules of Windows and macOS, and those rules themselves.

import { cpSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { windowsDisk } from "../../lib/disk/windows-disk.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { collect, range, refusal } from "../support/stores.js";

const encryption = { key: new Uint8Array(32).fill(1) };
const fill = async (stream) => {
  for (const n of range(1, 40)) await stream.append(`s.${n % 2}`, "x".repeat(500), { key: `k${n % 10}` });
};

describe("under the rules of Windows,", () => {
  it("an open file blocks renames, and keeps its name after it is deleted", async () => {
    const disk = new SimulatedDisk({ platform: "windows" });
    await disk.makeFolder("/a");
    const held = await disk.open("/a/held", "create");
    await (await disk.open("/new", "create")).close();
    await expect(disk.rename("/new", "/a/held")).rejects.toMatchObject({ code: "EPERM" });
    await expect(disk.rename("/a", "/b")).rejects.toMatchObject({ code: "EPERM" });
    await disk.unlink("/a/held");
    expect(await disk.list("/a")).toEqual(["held"]);
    await expect(disk.open("/a/held", "create")).rejects.toMatchObject({ code: "EPERM" });
    await expect(disk.removeFolder("/a")).rejects.toMatchObject({ code: "ENOTEMPTY" });
    await held.close();
    await disk.removeFolder("/a");
  });

  it("a folder's sync flushes what was renamed into it, though the folder itself cannot be flushed", async () => {
    const disk = new SimulatedDisk({ platform: "windows" });
    const windows = windowsDisk(disk, async () => {});
    await disk.makeFolder("/folder");
    for (const name of ["/kept", "/gone"]) await (await disk.open(`${name}.tmp`, "create")).close();
    for (const name of ["kept", "gone"]) await windows.rename(`/${name}.tmp`, `/${name}`);
    await windows.rename("/folder", "/moved");
    await windows.unlink("/gone");
    const synced = [];
    disk.intercept = ({ call, path }) => {
      if (call === "sync") synced.push(path);
      return call === "syncFolder" ? "EPERM" : undefined;
    };
    await windows.syncFolder("/");
    await windows.syncFolder("/");
    expect(synced).toEqual(["/kept"]);
  });

  it.each([1, 2, 3, 4])("a store seals, compacts, backs up and deletes beside readers (seed %i)", async (seed) => {
    const disk = new SimulatedDisk({ seed, platform: "windows" });
    disk.scanRate = 0.3;
    const { store, stream, events } = await openOn(disk.adapted, {}, { blockSize: 4096 });
    const reader = await openOn(disk.adapted, { readOnly: true });
    const counts = () => Promise.all([stream, reader.stream].map(async (each) => (await collect(each.read())).length));
    let isBusy = true;
    const reading = (async () => {
      while (isBusy) await Promise.all([counts(), new Promise(setImmediate)]);
    })();

    await fill(stream);
    await stream.seal();
    await stream.purge({ subject: "s.0", erase: true });
    isBusy = false;
    await reading;
    expect(await counts()).toEqual([20, 20]);
    await stream.update({ compaction: {} });
    await stream.compact();
    expect(await counts()).toEqual([5, 5]);
    await store.backup("/copy");
    expect(await store.deleteStream("S")).toBe(true);
    expect(await disk.list("/store/streams")).toEqual([]);
    expect([...events, ...reader.events].filter(({ type }) => type === "error" || type === "damage")).toEqual([]);
    expect(await collect((await openOn(disk.adapted, {}, undefined, "/copy")).stream.read())).toHaveLength(5);
  });

  it("a file that another program keeps open fails a seal after five seconds, and costs no message", async () => {
    const disk = new SimulatedDisk({ platform: "windows" });
    const pauses = [];
    const { stream } = await openOn(windowsDisk(disk, async (ms) => void pauses.push(ms)));
    await fill(stream);
    const [block] = await disk.list("/store/streams/S/msgs");
    const held = await disk.open(`/store/streams/S/msgs/${block}`, "read");
    expect((await refusal(stream.seal(), "IO")).message).toMatch(/EPERM.*another program/);
    expect(pauses.reduce((sum, ms) => sum + ms)).toBeGreaterThan(4500);
    await held.close();
    await stream.seal();
    expect((await stream.usage()).blocks[0].sealed).toBe(true);
    expect(await collect(stream.read())).toHaveLength(40);
  });
});

describe.each(["macos", "linux"])("under the rules of %s,", (platform) => {
  // The last spelling is neither composed nor decomposed.
  const spellings = ["Z\u00fcrich-\u00e9", "Zu\u0308rich-e\u0301", "Z\u00fcrich-e\u0301"];

  it.each(spellings)("a stream and a consumer named %j reopen under any spelling", async (name) => {
    const disk = new SimulatedDisk({ platform });
    let { store } = await openOn(disk, { encryption });
    let stream = await store.stream(name);
    await stream.appendBatch(["1", "2"].map((data) => ({ subject: "s", data })));
    await (await (await stream.consumer(name)).fetch({ max: 1 }))[0].ack();
    await store.usage();
    await store.close();

    const listed = platform === "macos" ? spellings[0] : name;
    for (const readOnly of [true, false]) {
      ({ store } = await openOn(disk, { encryption, readOnly }));
      expect(await store.streamNames()).toEqual(["S", listed]);
      stream = await store.stream(name);
      expect(await stream.consumerNames()).toEqual([listed]);
      for (const spelling of spellings) {
        expect(await store.stream(spelling)).toBe(stream);
        expect(await (await stream.consumer(spelling)).state()).toMatchObject({ ackFloor: 1, pending: 1 });
      }
      await refusal(store.stream(name.toUpperCase()), readOnly ? "NOT_FOUND" : "INVALID_NAME");
      await refusal(stream.consumer(name.toUpperCase()), readOnly ? "NOT_FOUND" : "INVALID_NAME");
    }
    expect([await store.deleteStream("s"), await stream.deleteConsumer(name.toUpperCase())]).toEqual([false, false]);
    expect([await stream.deleteConsumer(spellings[1]), await store.deleteStream(spellings[1])]).toEqual([true, true]);
    expect(await store.streamNames()).toEqual(["S"]);
  });
});

it("an encrypted store opens after a copy that decomposed its names", async () => {
  const [dir, copy] = [tempFolder(), tempFolder()];
  const store = await FileStore.open(dir, { encryption });
  await (await store.stream("Zürich")).consumer("Bücher");
  await store.close();
  cpSync(dir, copy, { recursive: true });
  for (const folder of [join(copy, "streams/Zürich/consumers"), join(copy, "streams")])
    for (const name of readdirSync(folder)) renameSync(join(folder, name), join(folder, name.normalize("NFD")));

  const reopened = await FileStore.open(copy, { encryption, readOnly: true });
  expect(await (await (await reopened.stream("Zürich")).consumer("Bücher")).state()).toMatchObject({ pending: 0 });
  await reopened.close();
});
