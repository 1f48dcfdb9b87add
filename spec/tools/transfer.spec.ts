import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, vi } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, messagesOf, numbers, ok, run, start, textsOf, withStore } from "./support.js";

const snapshot = async (dir) => ({
  messages: await messagesOf(dir),
  ...(await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    return { state: await stream.state(), config: stream.config };
  })),
});

it("gives an identical stream after export and import", async () => {
  const [dir, copy, file] = [freshPath(), freshPath(), freshPath("s.jsonl.gz")];
  await withStore(dir, async (store) => {
    const stream = await store.stream("S", { compression: "gzip", blockSize: 4096 });
    await stream.restore([{ seq: 7, subject: "old", timestamp: 1000, nanos: 123_456, data: "\ufeffwith a BOM" }]);
    const headers = Object.fromEntries([
      ["__proto__", "x"],
      ["Many", ["a", " b "]],
    ]);
    await stream.append("a.é", Uint8Array.from([0, 255, 27, 10]), {
      key: "k\n\u009b",
      headers,
      id: "i",
      ttlMs: 1e10,
      delayMs: 1e9,
    });
    await stream.appendBatch(["", null, "two\nlines \u202e", "gone"].map((data) => ({ subject: "a.b", data })));
    await stream.append("a.b", "the last, removed");
    for (const seq of [12, 13]) await stream.delete(seq);
    await stream.update({ subjects: ["a.>"], maxMessages: 100 });
  });
  await ok(["export", dir, "S", file]);
  expect(await ok(["import", copy, "S", file])).toBe("Imported 5 messages into S.\n");
  const original = await snapshot(dir);
  expect(original.state).toMatchObject({ messages: 5, firstSeq: 7, lastSeq: 13 });
  expect(await snapshot(copy)).toEqual(original);
});

it.runIf(IS_LONG)("notices an export cut short, and goes on from there with the whole one", async () => {
  const [dir, copy] = [await numbers(10, { maxMessages: 50 }), freshPath()];
  const whole = await ok(["export", dir, "S"]);
  const cut = await run(["import", copy, "S"], { input: whole.split("\n").slice(0, 5).join("\n") });
  expect(cut).toMatchObject({ status: 1, err: expect.stringMatching(/cut short.*Imported 4 messages/) });
  expect(await json(["import", copy, "S"], { input: whole })).toMatchObject({ stored: 6, skipped: 4 });
  expect(await snapshot(copy)).toEqual(await snapshot(dir));
});

it("does not mix an export with other messages under the same sequences", async () => {
  const dir = await numbers(2);
  const input = [1, 2, 3].map((seq) => JSON.stringify({ seq, timestamp: 5, subject: "a", data: "x" })).join("\n");
  expect(await run(["import", dir, "S"], { input })).toMatchObject({
    status: 1,
    err: expect.stringMatching(/new stream/),
  });
  expect(await textsOf(dir)).toEqual(["1", "2"]);
});

it.each([
  ['{"seq":2,"timestamp":1,"subject":"a b","data":""}', /Line 2: .*not a valid subject.*Imported 1 message /],
  ['{"seq":2,"timestamp":1,"subject":"a","base64":"!!"}', /Line 2: base64/],
  ['{"seq":1,"timestamp":1,"subject":"a","data":""}', /Line 2: .*must rise/],
  ['{"seq":2,"timestamp":1767225600.5,"subject":"a","data":""}', /Line 2: .*milliseconds since 1970/],
  ['{"total":12}', /Line 2: .*blkstore put/],
])("names the line of %s", async (line, message) => {
  const input = `{"seq":1,"timestamp":1,"subject":"a","data":"x"}\n${line}\n`;
  expect(await run(["import", freshPath(), "S"], { input })).toMatchObject({
    status: 1,
    err: expect.stringMatching(message),
  });
});

it("replaces no file unasked, and none of the store's at all", async () => {
  const [dir, file] = [await numbers(1), freshPath("notes.txt")];
  writeFileSync(file, "mine");
  expect((await run(["export", dir, "S", file])).status).toBe(2);
  expect(readFileSync(file, "utf8")).toBe("mine");
  expect((await run(["export", dir, "S", join(dir, "out.jsonl"), "--yes"])).err).toMatch(/inside the store/);
  expect(existsSync(join(dir, "out.jsonl"))).toBe(false);
});

it("says when it raises a timestamp, or meets one in the future", async () => {
  const [dir, file] = [freshPath(), freshPath("times.jsonl")];
  const lines = [2000, 1000, Date.UTC(2200, 0, 1)].map((timestamp, at) => ({
    seq: at + 1,
    timestamp,
    subject: "a",
    data: "x",
  }));
  writeFileSync(file, lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const { err } = await run(["import", dir, "S", file]);
  expect(err).toMatch(/Timestamps raised .*: 1\./);
  expect(err).toContain("Timestamps in the future, up to 2200-01-01T00:00:00.000Z: 1.");
});

it.runIf(IS_LONG)("says that an old export's settings will remove its messages, and can leave them out", async () => {
  const input = [
    '{"blkstore":1,"stream":"S","config":{"maxAgeMs":60000}}',
    '{"seq":1,"timestamp":1000,"subject":"a","data":"old"}',
    '{"end":true,"messages":1,"lastSeq":1}',
  ].join("\n");
  const dir = freshPath();
  const { out, err } = await run(["import", dir, "S"], { input });
  expect(err).toMatch(/maximum age .* will remove .* --no-settings/);
  expect(out).toMatch(/settings then removed 1\./);
  expect(await ok(["import", dir, "T", "--no-settings"], { input })).toBe("Imported 1 message into T.\n");
  expect(await textsOf(dir, "T")).toEqual(["old"]);
});

it("imports each message as it comes from a pipe that stays open", async () => {
  const lines = (await ok(["export", await numbers(2), "S"])).split(/(?<=\n)/);
  const dir = await numbers(0);
  const { child, ended } = start(["import", dir, "S"]);
  child.stdin.write(lines.slice(0, 2).join(""));
  await vi.waitFor(async () => expect(await textsOf(dir)).toHaveLength(1), { timeout: 60_000, interval: 200 });
  child.stdin.end(lines.slice(2).join(""));
  expect((await ended).status).toBe(0);
  expect(await textsOf(dir)).toHaveLength(2);
});
