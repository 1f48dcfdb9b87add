import { expect, it, vi } from "vitest";
import { RecordTimes } from "../../tools/cli/transfer/times.js";
import { freshPath, json, messagesOf, numbers, ok, run, start, textsOf, withStore } from "./support.js";

const T = Date.UTC(2026, 2, 2, 9);
const linesOf = (...records) => records.map((record) => `${JSON.stringify(record)}\n`).join("");
const at = (...times) => linesOf(...times.map((t) => ({ t })));
const TIMED = ["-s", "a", "--time-field", "t"];
const timesOf = async (dir) => (await messagesOf(dir)).map(({ timestamp }) => timestamp - T);

it("fills a subject's template with safe tokens, and stores a record that has no key without one", async () => {
  const dir = freshPath();
  const input = linesOf({ app: { name: "a.b *" }, level: 30, id: 7 }, { app: { name: "" }, level: ">", id: null });
  const args = ["put", dir, "S", "-s", "{{x}}.{app.name}.l-{level}", "--key-field", "id"];
  expect(await json(args, { input })).toMatchObject({ stored: 2, keyless: 1 });
  await ok(["put", dir, "S", "-s", "{city}", "--key-field", "id"], { input: "city,id\nSt. Paul,\n" });
  expect((await messagesOf(dir)).map(({ subject, key }) => [subject, key])).toEqual([
    ["{x}.a=2Eb=20=2A.l-30", "7"],
    ["{x}.=.l-=3E", undefined],
    ["St=2E=20Paul", undefined],
  ]);
});

it.each([
  [T / 1000, {}, T],
  [`${T / 1000}.25`, {}, T + 250],
  [T + 1, {}, T + 1],
  [`${T}999`, {}, T],
  [`${T}999999`, {}, T],
  ["999999999", { timeUnit: "s" }, 999_999_999_000],
  ["2026-03-02T11:00:00.123456789+02", {}, T + 123],
  ["2026-03-02 10:00:00,5", { timeZone: "+01:00" }, T + 500],
  ["2026-03-02 09:00:00 UTC", { timeZone: "+01:00" }, T],
  ["2026-03-02", {}, Date.UTC(2026, 2, 2)],
])("reads the time %s with %j", (text, options, time) => {
  expect(new RecordTimes(options).read(String(text), 1)).toBe(time);
});

it.each([
  ["20260302", {}, /--time-unit/],
  [T / 1000, { timeUnit: "ms" }, /in 1970/],
  [T, { timeUnit: "s" }, /in the future/],
  ["2026-03-02T09:00:00", {}, /--time-zone/],
  ["01/02/2026", {}, /is not a time/],
  ["1969-12-31", {}, /is not a time since 1970/],
])("refuses the time %s with %j", (text, options, message) => {
  expect(() => new RecordTimes(options).read(String(text), 1)).toThrow(message);
});

it("raises a time that is a little early, stops at one far out of order, and resumes", async () => {
  const dir = freshPath();
  const args = ["put", dir, "S", ...TIMED];
  const failed = await run(args, { input: at(T, T + 90_000, T + 89_000, T) });
  expect(failed.err).toMatch(/Line 4: its time is 1m30s before that of line 2.*Stored 3 messages/s);
  const input = at(T, T + 90_000, T + 89_000, T + 80_000, T + 100_000);
  expect(await json([...args, "--resume"], { input })).toMatchObject({ stored: 2, skipped: 3, raised: 1 });
  expect(await timesOf(dir)).toEqual([0, 90_000, 90_000, 90_000, 100_000]);
  expect(await ok(["cat", dir, "S", "--since", T + 100_000])).toBe(at(T + 100_000));
});

it("keeps the times beside a shared application, until that has appended newer messages", async () => {
  const dir = freshPath();
  const work = async (store) => {
    const stream = await store.stream("S");
    await ok(["put", dir, "S", ...TIMED], { input: at(T, T + 5) });
    await stream.append("a", "now");
    const { status, err } = await run(["put", dir, "S", ...TIMED], { input: at(T + 9) });
    expect([status, err]).toEqual([1, expect.stringMatching(/Line 1: .* before S's newest.*Nothing was stored/s)]);
  };
  await withStore(dir, work, { shared: true });
  expect(await timesOf(dir)).toEqual([0, 5, expect.any(Number)]);
});

it("says that records expire by their own times", async () => {
  const dir = await numbers(0, { maxAgeMs: 3_600_000 });
  const now = Date.now();
  expect(await json(["put", dir, "S", ...TIMED], { input: at(now - 7_200_000, now) })).toMatchObject({ expired: 1 });
  expect(await textsOf(dir)).toEqual([`{"t":${now}}`]);
});

it("keeps a stack trace among JSON lines, even at the start, and goes on with the pipe", async () => {
  const dir = await numbers(0);
  const { child, ended } = start(["put", dir, "S", "-s", "logs.{l}", "--time-field", "t", "--keep-bad", "logs.text"]);
  child.stdin.write(`    at f (a.js:1)\n${linesOf({ l: "info", t: T })}Error: no\n`);
  await vi.waitFor(async () => expect(await textsOf(dir)).toHaveLength(3), { timeout: 60_000, interval: 200 });
  child.stdin.end(`42\n${linesOf({ l: "warn", t: T + 7 })}`);
  expect(await ended).toMatchObject({ status: 0, out: expect.stringContaining("Kept 3 lines") });
  expect((await messagesOf(dir)).map(({ subject }) => subject.slice(5)).join()).toBe("text,info,text,text,warn");
  expect(await timesOf(dir)).toEqual([0, 0, 0, 0, 7]);
  expect((await textsOf(dir))[0]).toBe("    at f (a.js:1)");
});

it("keeps every line of a pipe that only began like JSON", async () => {
  const dir = freshPath();
  const input = '{"a":1}\nError: no\n    at f\n{"a":2}\n';
  await ok(["put", dir, "S", "-s", "a"], { input });
  expect(await ok(["cat", dir, "S"])).toBe(input);
});
