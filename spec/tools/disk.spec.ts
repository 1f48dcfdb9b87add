import { join } from "node:path";
import { expect, it } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { flip } from "../support/stores.js";
import { freshPath, json, numbers, ok, run, textsOf, withStore } from "./support.js";

it.runIf(IS_LONG)("brings a backup up to date, and finds damage in it with --verify", async () => {
  const [dir, copy] = [await numbers(2000, { blockSize: 16_384 }), freshPath("copy")];
  await ok(["backup", dir, copy]);
  await withStore(dir, async (store) => (await store.stream("S")).append("n.odd", "2001"));
  expect((await run(["backup", dir, copy])).err).toContain("incremental");
  expect(await ok(["backup", dir, copy, "--incremental", "--verify"])).toContain("found no damage");
  expect(await textsOf(copy)).toHaveLength(2001);

  flip(join(copy, "streams/S/msgs/1.blk"), 200, 400);
  const { status, out } = await run(["backup", dir, copy, "--incremental", "--verify"]);
  expect([status, out]).toEqual([1, expect.stringContaining("S: damaged")]);
});

it("sets cold, and keeps the application's budget", async () => {
  const dir = await numbers(1, {}, { maxDiskBytes: 2 ** 24 });
  await ok(["config", dir, "S", "--cold-after", "1h", "--cold-compression-level", "9"]);
  const config = await withStore(dir, async (store) => (await store.stream("S")).config, { readOnly: true });
  expect(config).toEqual({ cold: { afterMs: 3_600_000, compressionLevel: 9 } });
  expect((await json(["du", dir])).maxDiskBytes).toBe(2 ** 24);
});
