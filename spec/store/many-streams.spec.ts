import { describe, expect, it } from "vitest";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { range, refusal, texts } from "../support/stores.js";

/** The calls that `work` makes to the disk, with each name that a listing returns counted as one more. */
async function costOf(disk, work) {
  let cost = 0;
  const list = disk.list;
  disk.intercept = () => void cost++;
  disk.list = async (path) => {
    const names = await list.call(disk, path);
    cost += names.length;
    return names;
  };
  await work();
  Object.assign(disk, { list, intercept: undefined });
  return cost;
}

async function costsAmong(count, options) {
  const disk = new SimulatedDisk();
  const first = await openOn(disk, options);
  for (const at of range(1, count)) await first.store.stream(`s${at}`);
  await first.store.bucket("b");
  await first.store.close();
  const { store } = await openOn(disk, options);
  const reader = (await openOn(disk, { readOnly: true })).store;
  await store.stream("first");
  return {
    open: await costOf(disk, () => store.stream("s1")),
    create: await costOf(disk, () => store.stream("new")),
    openBucket: await costOf(disk, () => store.bucket("b")),
    createBucket: await costOf(disk, () => store.bucket("new")),
    openReadOnly: await costOf(disk, () => reader.stream("new")),
    openMissing: await costOf(disk, () => refusal(reader.stream("none"), "NOT_FOUND")),
    delete: await costOf(disk, () => store.deleteStream("s2")),
  };
}

describe("one stream among many", () => {
  it("costs the same calls to open, create and delete", async () => {
    expect(await costsAmong(60, {})).toEqual(await costsAmong(3, {}));
  });

  it("costs the same calls under the store's maxDiskBytes", async () => {
    const options = { maxDiskBytes: 2 ** 30 };
    // A budget opens every stream, so both stores are large enough to fill the pool of descriptors.
    expect(await costsAmong(120, options)).toEqual(await costsAmong(60, options));
  });

  it("is refused if its name differs only by case from one that is not open, until that one is deleted", async () => {
    const disk = new SimulatedDisk();
    const first = await openOn(disk);
    await first.store.stream("Orders");
    await first.store.close();
    const { store } = await openOn(disk);
    await refusal(store.stream("ORDERS"), "INVALID_NAME");
    await store.deleteStream("Orders");
    await store.stream("ORDERS");
    expect(await store.streamNames()).toEqual(["ORDERS", "S"]);
  });

  it("is let go by a read-only store once the writer has deleted it", async () => {
    const disk = new SimulatedDisk();
    const { store } = await openOn(disk);
    const reader = await openOn(disk, { readOnly: true });
    const handles = [];
    for (const at of range(1, 100)) {
      await (await store.stream(`s${at}`)).append("a", "token");
      handles.push(await reader.store.stream(`s${at}`));
      expect(await texts(handles.at(-1))).toEqual(["token"]);
      await store.deleteStream(`s${at}`);
    }
    expect(Object.keys((await reader.store.stats()).streams).length).toBeLessThanOrEqual(8);
    for (const handle of [handles[0], handles.at(-1)]) await refusal(handle.state(), "NOT_FOUND");
    expect((await reader.stream.state()).messages).toBe(0);
  });
});
