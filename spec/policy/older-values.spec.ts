import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { collect, range } from "../support/stores.js";
import { DAY, Rig } from "./rig.js";

const ann = { key: "ann" };
const textsOf = async (messages) => (await collect(messages)).map((message) => message.text());

async function withRoles(hasPassRun, options = {}) {
  const rig = await Rig.open({ compaction: { minDirtyRatio: 1 } });
  await rig.stream.append("role", "admin", ann);
  await rig.stream.append("role", "other", { key: "bob" });
  await rig.stream.append("role", "guest", { ...ann, ...options });
  if (hasPassRun) await rig.stream.compact();
  return rig;
}

describe.each([true, false])("a compacted key whose newest value goes (a pass has run: %s)", (hasPassRun) => {
  it.each([
    ["last", async (stream) => (await stream.last("role", ann))?.text(), undefined],
    ["last with a wildcard", async (stream) => (await stream.last("*", ann))?.text(), undefined],
    ["get", async (stream) => (await stream.get(1))?.text(), undefined],
    ["read", (stream) => textsOf(stream.read()), ["other"]],
    ["lastPerSubject", (stream) => textsOf(stream.read({ lastPerSubject: true, ...ann })), []],
  ])("has no value for %s once that has expired, in a reader and in the writer", async (_, look, expected) => {
    const rig = await withRoles(hasPassRun, { ttlMs: 1000 });
    const reader = await FileStore.open("/store", { readOnly: true }, { disk: rig.disk, clock: rig.clock });
    const streams = [await reader.stream("S"), rig.stream];
    for (const stream of streams) await look(stream);
    rig.clock.jump(1000);
    for (const stream of streams) expect(await look(stream)).toEqual(expected);
    await rig.crash();
    expect(await rig.live()).toEqual([2]);
  });

  it.each([
    ["a value", 3],
    ["a tombstone", 4],
  ])("has no value once %s is deleted", async (_, seq) => {
    const rig = await withRoles(hasPassRun);
    if (seq === 4) await rig.stream.append("role", null, ann);
    expect(await rig.stream.delete(seq)).toBe(true);
    await rig.crash();
    expect(await rig.live()).toEqual([2]);
  });

  it("has no value once that is purged by an arrival that its timestamp hides", async () => {
    const rig = await withRoles(hasPassRun);
    rig.clock.jump(-DAY);
    await rig.stream.append("role", "late", ann);
    await rig.stream.purge({ olderThan: rig.clock.now() + 1 });
    expect(await rig.live()).toEqual([2]);
  });
});

it("keeps the history of a key that still has a newer message, and tells keys from a subject with none", async () => {
  const rig = await withRoles(false);
  for (const key of [undefined, undefined, "ann"]) await rig.stream.append("role", "x", { key });
  await rig.stream.delete(3);
  await rig.stream.delete(5);
  expect(await rig.live()).toEqual([1, 2, 6]);
});

it("takes the older values of many keys that expire together", async () => {
  const rig = await Rig.open({ compaction: { minDirtyRatio: 1 } });
  const round = (count, ttlMs?) =>
    rig.stream.appendBatch(range(1, count).map((at) => ({ subject: "a", key: `k${at}`, data: "x", ttlMs })));
  await round(100);
  await round(99, 1000);
  await round(1);
  await rig.wait(2000);
  expect(await rig.live()).toEqual([1, 100, 200]);
});
