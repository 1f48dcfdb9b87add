// Tests what is particular to a store in memory. It also passes the contract in spec/nats.

import { existsSync } from "node:fs";
import { expect, it } from "vitest";
import { MEMORY_FOLDER } from "../../lib/disk/memory-disk.js";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { collect, range, refusal } from "../support/stores.js";

it("keeps stores apart, and leaves nothing on the disk", async () => {
  const [first, second] = await Promise.all([FileStore.memory(), FileStore.memory()]);
  const stream = await first.stream("S");
  await stream.append("s", "x");
  expect(await second.streamNames()).toEqual([]);
  expect(existsSync(MEMORY_FOLDER)).toBe(false);
  await Promise.all([first.close(), second.close()]);
  await refusal(stream.get(1), "CLOSED");
});

it("seals, compacts and encrypts, and backs up to a real folder", async () => {
  const encryption = { key: new Uint8Array(32).fill(1) };
  const store = await FileStore.memory({ encryption });
  const stream = await store.stream("S", { blockSize: 4096, compaction: {} });
  for (const n of range(1, 60)) await stream.append("s", String(n).padEnd(300), { key: `k${n % 3}` });
  await stream.compact();
  expect((await stream.verify()).ok).toBe(true);
  expect((await stream.usage()).blocks[0].sealed).toBe(true);
  const dir = tempFolder();
  await store.backup(dir);
  await store.close();

  const copy = await FileStore.open(dir, { encryption });
  expect((await collect((await copy.stream("S")).read())).map((message) => message.json())).toEqual([58, 59, 60]);
  await copy.close();
});

it.each([{ readOnly: true }, { create: false }, { cacheBytes: -1 }])("refuses %j", async (options) => {
  await refusal(FileStore.memory(options), "INVALID_ARGUMENT");
});
