// Checks the counts of `stats`, and that every message which a limit removes is reported in an `evicted` event.

import { expect, it } from "vitest";
import { KiB, put, Rig, SYNC_MODES } from "../policy/rig.js";
import { collect, fill, refusal } from "../support/stores.js";

const statsOf = async (rig, name = "S") => (await rig.store.stats()).streams[name];
const evictions = (rig) => rig.eventsOf("evicted").map(({ reason, messages, lastSeq }) => [reason, messages, lastSeq]);

it.each(SYNC_MODES)("counts appends, duplicates and syncs since the opening, with %s sync", async (_, sync) => {
  const rig = await Rig.open(undefined, { sync });
  await rig.stream.append("a", "123", { id: "x" });
  expect(await statsOf(rig)).toMatchObject({ appended: 1, appendedBytes: 34 });
  await rig.stream.append("a", "123", { id: "x" });
  const batch = ["x", "y"].map((id) => ({ subject: "a", data: "", id }));
  await rig.stream.appendBatch(batch, { skipDuplicates: true });
  await refusal(rig.stream.append("a", "", { expectLastSeq: 9 }), "WRONG_LAST_SEQ");
  await rig.stream.flush();
  const syncs = sync === "always" ? 2 : 1;
  expect(await statsOf(rig)).toEqual({
    appended: 2,
    unmatched: 0,
    appendedBytes: 65,
    duplicates: 2,
    evicted: 0,
    syncs,
    consumers: {},
  });
  await rig.reopen();
  expect(await statsOf(rig)).toMatchObject({ appended: 0, duplicates: 0, syncs: 0 });
});

it("makes no disk call, keeps any name as a key, and forgets a deleted stream", async () => {
  const rig = await Rig.open();
  await (await rig.store.stream("__proto__")).append("a", "x");
  await rig.wait();
  const calls = [];
  rig.disk.intercept = ({ call }) => void calls.push(call);
  const { streams } = await rig.store.stats();
  expect(calls).toEqual([]);
  expect(Object.entries(streams).map(([name, { appended }]) => [name, appended])).toEqual([
    ["S", 0],
    ["__proto__", 1],
  ]);
  await rig.store.deleteStream("__proto__");
  expect(Object.keys((await rig.store.stats()).streams)).toEqual(["S"]);
  await rig.store.close();
  await refusal(rig.store.stats(), "CLOSED");
});

it("counts the cache's misses, and then its hits", async () => {
  const rig = await Rig.open();
  await fill(rig.stream, 100);
  await rig.stream.seal();
  await rig.reopen();
  await rig.stream.get(5);
  const { cache: cold } = await rig.store.stats();
  for (let count = 0; count < 5; count++) await rig.stream.get(5);
  const { cache: warm } = await rig.store.stats();
  expect(cold.misses).toBeGreaterThan(0);
  expect(warm.hits).toBeGreaterThan(cold.hits);
  expect(warm.bytes).toBeGreaterThan(0);
});

it("reports evictions at once, then at most once a second, and the rest at a close", async () => {
  const rig = await Rig.open({ maxMessages: 2 });
  for (const subjects of ["a a a", "a a", "a"]) await put(rig.stream, subjects);
  await rig.wait(999);
  expect(rig.eventsOf("evicted")).toEqual([
    { type: "evicted", stream: "S", reason: "messages", messages: 1, lastSeq: 1 },
  ]);
  await rig.wait(1);
  await put(rig.stream, "a");
  expect(evictions(rig).slice(1)).toEqual([["messages", 3, 4]]);
  expect((await statsOf(rig)).evicted).toBe(5);
  expect(rig.clock.keepsAlive).toBe(false);
  await rig.store.close();
  expect(evictions(rig).slice(2)).toEqual([["messages", 1, 5]]);
});

it.each([
  ["bytes", { maxBytes: 20 * KiB, maxMessages: 1e6 }],
  ["disk", { maxDiskBytes: 64 * KiB }],
  ["age", { maxAgeMs: 1000, blockSize: 4096 }],
])("accounts for every message that goes for %s", async (reason, config) => {
  const rig = await Rig.open(config);
  await fill(rig.stream, 1000);
  await rig.wait(4000);
  const { messages, firstSeq } = await rig.stream.state();
  const events = evictions(rig);
  expect(new Set(events.map(([each]) => each))).toEqual(new Set([reason]));
  expect(events.reduce((sum, [, count]) => sum + count, 0)).toBe(1000 - messages);
  expect(events.at(-1)[2]).toBe(firstSeq - 1);
  expect((await statsOf(rig)).evicted).toBe(1000 - messages);
});

it("does not count overwrites, purges, or an eviction whose write failed", async () => {
  const rig = await Rig.open({ maxMessagesPerSubject: 1, maxMessages: 2 });
  await put(rig.stream, "a a b");
  await rig.wait();
  rig.disk.faultRate = 1;
  await expect(rig.stream.append("c", "x")).rejects.toThrow();
  rig.disk.faultRate = 0;
  await rig.stream.purge({ all: true });
  await rig.wait();
  expect(await collect(rig.stream.read())).toEqual([]);
  expect(await statsOf(rig)).toMatchObject({ appended: 3, evicted: 0 });
  expect(evictions(rig)).toEqual([]);
});
