// Checks `deleteStream` where a stream's folder cannot be renamed, as on the lower layer of an overlay file system.

import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { delayed, openOn } from "../support/simulated-store.js";
import { systemError } from "../support/simulated-volume.js";
import { fill, range, seqs } from "../support/stores.js";

const FOLDER = "/store/streams/S";
const openStore = (disk: SimulatedDisk, readOnly = false) =>
  FileStore.open("/store", { readOnly }, { disk, clock: new SimulatedClock() });

async function onLowerLayer(disk: SimulatedDisk, fails = (_call: string) => false) {
  const lower = delayed(disk, (call: string, path: string) => {
    if (call === "rename" && path === FOLDER) throw systemError("EXDEV", path);
    if (fails(call)) throw systemError("EIO", path);
  });
  const { store, stream } = await openOn(lower);
  await fill(stream, 10);
  await stream.seal();
  await fill(stream, 5);
  return store;
}

it.each(["powerCut", "kill"] as const)("a %s at any step leaves the stream whole or gone", async (crash) => {
  for (let calls = 0, isDone = false; !isDone; calls++) {
    const disk = new SimulatedDisk({ seed: calls });
    const store = await onLowerLayer(disk);
    await disk.idle();
    isDone = (await Promise.race([disk.haltAfter(calls), store.deleteStream("S")])) === true;
    const after = disk[crash]();
    const names = await (await openStore(after, true)).streamNames();
    const reopened = await openStore(after);
    expect(await reopened.streamNames(), `after ${calls} calls`).toEqual(isDone ? [] : names);
    expect(await after.list("/store/streams")).toEqual(names);
    expect(await seqs(await reopened.stream("S"))).toEqual(names.length > 0 ? range(1, 15) : []);
  }
});

it("a stream whose files could not be removed is gone, and its name can be used again", async () => {
  const disk = new SimulatedDisk();
  let isFailing = false;
  const store = await onLowerLayer(disk, (call) => isFailing && call === "removeFolder");
  isFailing = true;
  expect([await store.deleteStream("S"), await store.streamNames()]).toEqual([true, []]);
  isFailing = false;
  await fill(await store.stream("S"), 2);
  expect(await seqs(await (await openStore(disk.powerCut())).stream("S"))).toEqual([1, 2]);
});
