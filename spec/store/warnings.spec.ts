import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";

/** Makes a store in which two streams have lost their config, and a third has lost one copy of it. */
async function damagedStore() {
  const dir = tempFolder();
  const store = await FileStore.open(dir);
  for (const name of ["A", "B", "C"]) await store.stream(name);
  await store.close();
  for (const name of ["A", "B"])
    for (const file of ["meta.json", "meta.json.copy"]) rmSync(join(dir, "streams", name, file));
  writeFileSync(join(dir, "streams/C/meta.json"), "?");
  return dir;
}

async function warningsOf(options) {
  const emitWarning = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  const store = await FileStore.open(await damagedStore(), options);
  for (const name of ["A", "B", "C"]) await store.stream(name);
  await store.close();
  return emitWarning.mock.calls;
}

it.each([{}, { shared: true }])("a store opened with %j warns once of each kind of damage", async (options) => {
  expect(await warningsOf(options)).toEqual([
    [expect.stringMatching(/A.meta\.json" is damaged: the stream's config is lost.*onEvent/), "BlkstoreWarning"],
    [expect.stringMatching(/C.meta\.json" was damaged, and has been mended/), "BlkstoreWarning"],
  ]);
});

it("a store with onEvent gives no warning", async () => {
  const onEvent = vi.fn();
  expect(await warningsOf({ onEvent })).toEqual([]);
  expect(onEvent).toHaveBeenCalledTimes(3);
});
