import { createHash } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { adviceFor } from "../../tools/cli/report/advice.js";
import { measure } from "../../tools/cli/report/measure.js";
import { sample } from "../support/scale.js";
import { freshPath, numbers, ok, records, withStore } from "./support.js";

const [DAY, COUNT] = [86_400_000, 12_000];
const KEY = "ab".repeat(32);

const removeSome = (stream) => stream.purge({ subject: "orders.1" });
const withNoise = (n) => ({ data: JSON.stringify({ n, id: createHash("md5").update(`${n}`).digest("hex") }) });
const withKeys = (n) => ({ key: `k${n % 4 === 0 ? n % 400 : n}` });

// Each kind of stream is given by its config, the fields of its messages, and what happens to it afterwards.
const KINDS = {
  s2: {},
  encrypted: { isEncrypted: true },
  compacted: { config: { compaction: { minDirtyRatio: 1 } }, fields: withKeys, after: (stream) => stream.compact() },
  expired: { fields: (n) => (n % 4 === 2 ? { ttlMs: DAY } : {}) },
  cold: {
    config: { cold: { afterMs: 1000 }, blockSize: 2 ** 20 },
    fields: withNoise,
    after: (stream) => stream.recompress(),
  },
};

// Each piece of advice is given by its words, and by the config and the change that call for it.
const ADVICE = {
  "holds messages that were removed": { change: removeSome },
  "cold blocks would save": { notFor: "cold" },
  "zstd in place of s2": { notFor: "cold" },
  "compression is off": { config: { compression: "none" }, notFor: "cold" },
  "predate compression": { config: { compression: "none" }, change: { compression: "s2" }, notFor: "cold" },
  "predate the present": { change: { compression: "zstd" }, notFor: "cold" },
  "due to go cold": { change: { cold: { afterMs: 2 * DAY } }, notFor: "cold" },
};

/** A store that was written three days ago. */
async function build(kind, { config, change }, storeOptions = {}) {
  const [dir, keyFile] = [freshPath(), kind.isEncrypted ? freshPath("key") : undefined];
  if (keyFile) writeFileSync(keyFile, KEY);
  let time = Date.now() - 3 * DAY;
  const fill = async (store) => {
    const stream = await store.stream("S", { blockSize: 256 * 1024, ...kind.config, ...config });
    for (let at = 0; at < COUNT; at += 100)
      await stream.appendBatch(records(at, 100).map((message, n) => ({ ...message, ...kind.fields?.(at + n) })));
    await stream.seal();
    time += 2000;
    await kind.after?.(stream);
    if (change) await (typeof change === "function" ? change(stream) : stream.update(change));
  };
  const encryption = keyFile && { key: Buffer.from(KEY, "hex") };
  await withStore(dir, fill, { now: () => time, encryption, ...storeOptions });
  const look = async (estimate) => {
    const report = await measure(dir, { keyFile, estimate });
    return { advice: adviceFor(report), diskBytes: report.usage.diskBytes };
  };
  return { dir, look };
}

describe.each(sample(Object.entries(KINDS), [0, 4]))("on a stream that is %s", (name, kind) => {
  const cases = Object.entries(ADVICE).filter(([, { notFor }]) => notFor !== name);
  it.each(sample(cases, name === "s2" ? [0, 1, 3] : [0]))('"%s" saves what it promises', async (words, cause) => {
    const { look } = await build(kind, cause);
    const before = await look(true);
    const advice = before.advice.find(({ text }) => text.includes(words));
    expect(advice, JSON.stringify(before.advice)).toBeDefined();
    for (const [, ...args] of advice.commands) await ok(args);
    const after = await look(false);
    // Any rewrite also drops removed messages, whose space the advice to reclaim has promised.
    const removed = before.advice.find((each) => each !== advice && each.text.includes("were removed"));
    const promised = advice.savedBytes + (removed?.savedBytes ?? 0);
    const kept = (before.diskBytes - after.diskBytes) / promised;
    expect(kept).toBeGreaterThan(0.8);
    expect(kept).toBeLessThan(1.3);
    expect(after.advice.filter(({ text }) => text.includes(words))).toEqual([]);
  });
});

it("promises the size of leftovers", async () => {
  const { dir, look } = await build(KINDS.s2, {});
  writeFileSync(join(dir, "dump.sql"), "x".repeat(200_000));
  const before = await look(false);
  rmSync(join(dir, "dump.sql"));
  expect(before.advice.map(({ savedBytes }) => savedBytes)).toEqual([before.diskBytes - (await look(false)).diskBytes]);
});

it("is right that sealing a first block, and larger blocks, take less room", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => void (await (await store.stream("S")).appendBatch(records(0, 2000))));
  const before = await measure(dir, {});
  const [{ text, commands }] = adviceFor(before);
  expect(text).toContain("no block has filled");
  await ok(commands[0].slice(1));
  expect((await measure(dir, {})).usage.streams[0].diskBytes).toBeLessThan(before.usage.streams[0].diskBytes / 2);

  const sizes = [];
  for (const blockSize of [4096, 65_536]) sizes.push(await measure(await numbers(2000, { blockSize }), {}));
  const [small, large] = sizes;
  expect(adviceFor(small)[0].text).toContain("a larger block size");
  expect(large.usage.diskBytes).toBeLessThan(small.usage.diskBytes - 16_384);
});

it("does not advise a rewrite that would undo the application's stronger default codec", async () => {
  const { look } = await build(KINDS.s2, {}, { compression: "zstd" });
  expect((await look(false)).advice).toEqual([]);
  expect((await look(true)).advice.map(({ text }) => text).join()).not.toMatch(/predate|in place of/);
});

it("does not advise cold blocks for a work queue, nor a change of codec for a cold stream", async () => {
  const queue = await build(KINDS.s2, { config: { retention: "workqueue" } });
  expect((await queue.look(true)).advice.map(({ text }) => text).join()).not.toContain("cold");
  expect((await (await build(KINDS.cold, {})).look(true)).advice).toEqual([]);
});
