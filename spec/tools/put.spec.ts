import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, it, vi } from "vitest";
import { IS_LONG, sample } from "../support/scale.js";
import { freshPath, json, messagesOf, numbers, ok, run, start, textsOf, withStore } from "./support.js";

const records = (count) => Array.from({ length: count }, (_, n) => `{"subject":"a.b","n":${n}}`);
const BY_FIELD = ["--subject-field", "subject"];

it("stores JSON as written and CSV rows as objects, under the subjects and keys of their fields", async () => {
  const dir = freshPath();
  const file = "data-samples/put/orders.jsonl";
  expect(await ok(["put", dir, "S", file, ...BY_FIELD, "--key-field", "customer.id"])).toBe(
    "Stored 5 messages in S (sequences 1 to 5).\n",
  );
  expect(await ok(["cat", dir, "S"])).toBe(readFileSync(file, "utf8"));
  expect((await messagesOf(dir))[3]).toMatchObject({ subject: "orders.apac.created", key: "9007199254740993" });

  const input = gzipSync(readFileSync("data-samples/put/stock.csv"));
  await ok(["put", dir, "T", "--subject-field", "sku", "--subject-prefix", "items", "--key", "k"], { input });
  const pipe = (await messagesOf(dir, "T"))[2];
  expect([pipe.subject, pipe.key, pipe.json().name]).toEqual(["items.P-012", "k", 'Copper pipe, 3/4"']);
});

it.each(
  sample([
    ["is not JSON", "{oops", /not valid JSON/],
    ["has a bad subject", '{"subject":"a b"}', /not a valid subject/],
    ["is too large for the stream", JSON.stringify({ subject: "a.b", pad: "x".repeat(2000) }), /--max-message-size/],
  ]),
)("names the line that %s, and resumes after it from a corrected copy", async (_, bad, message) => {
  const dir = await numbers(0, { maxMessageSize: 1000 });
  const good = records(5000);
  const failed = await run(["put", dir, "S", ...BY_FIELD], { input: good.with(3000, bad).join("\n") });
  expect(failed.status).toBe(1);
  expect(failed.err).toMatch(message);
  expect(failed.err).toMatch(/Line 3001: .* Stored 3,000 messages .* --resume/s);

  const fixed = freshPath("fixed.jsonl");
  writeFileSync(fixed, good.join("\r\n"));
  expect(await json(["put", dir, "S", fixed, ...BY_FIELD, "--resume"])).toMatchObject({ stored: 2000, skipped: 3000 });
  expect(await textsOf(dir)).toEqual(good);
});

it.runIf(IS_LONG)("resumes exactly after SIGKILL, and stores nothing when run once more", async () => {
  const dir = await numbers(0);
  const all = records(30_000);
  const input = `${all.join("\n")}\n`;
  const { child, ended } = start(["put", dir, "S", ...BY_FIELD]);
  child.stdin.write(input.slice(0, -1000));
  await vi.waitFor(async () => expect(await textsOf(dir)).not.toEqual([]), { timeout: 60_000, interval: 20 });
  child.kill("SIGKILL");
  await ended;

  expect((await json(["put", dir, "S", ...BY_FIELD, "--resume"], { input })).skipped).toBeGreaterThan(0);
  expect((await json(["put", dir, "S", ...BY_FIELD, "--resume"], { input })).stored).toBe(0);
  expect(await textsOf(dir)).toEqual(all);
});

it.runIf(IS_LONG)("refuses to resume an input whose stored part has changed", async () => {
  const dir = freshPath();
  await ok(["put", dir, "S", "-s", "a"], { input: "1\n2\n3\n" });
  for (const input of ["1\nX\n3\n4\n", "1\n2\n", "X\n2\n3\n4\n"]) {
    const { status, err } = await run(["put", dir, "S", "-s", "a", "--resume"], { input });
    expect([status, err]).toEqual([1, expect.stringMatching(/resume.*Nothing was stored/s)]);
  }
  expect(await textsOf(dir)).toEqual(["1", "2", "3"]);
});

it.runIf(IS_LONG)("keeps to a small block size", async () => {
  const dir = await numbers(0, { blockSize: 16_384 });
  await ok(["put", dir, "S", ...BY_FIELD], { input: records(2000).join("\n") });
  const { blocks } = (await json(["du", dir])).streams[0];
  expect(Math.max(...blocks.map((block) => block.logicalBytes))).toBeLessThanOrEqual(16_384);
});

it("stops at a full stream, though the pipe stays open", async () => {
  const dir = await numbers(0, { maxMessages: 2, discard: "new" });
  const { child, ended } = start(["put", dir, "S", "-s", "a"]);
  child.stdin.write("1\n2\n3\n4\n");
  expect(await ended).toMatchObject({ status: 1, err: expect.stringMatching(/Line 3: .*Stored 2 messages/s) });
});

it("does not keep a line waiting that only opens like JSON", async () => {
  const dir = await numbers(0);
  start(["put", dir, "S", "-s", "a"]).child.stdin.write('["x"] up\n');
  await vi.waitFor(async () => expect(await textsOf(dir)).toEqual(['["x"] up']), { timeout: 60_000 });
});

it("stores lines as they come, and says how far it came when interrupted", async () => {
  const dir = await numbers(0);
  const { child, ended } = start(["put", dir, "S", "-s", "a"]);
  child.stdin.write("1\n");
  await vi.waitFor(async () => expect(await textsOf(dir)).toEqual(["1"]), { timeout: 60_000 });
  child.kill("SIGINT");
  expect(await ended).toMatchObject({ status: 130, err: expect.stringMatching(/Stored 1 message /) });
  await withStore(dir, async () => {});
});

it.each([
  [["S", "no-such-file", "-s", "a"], 1, /Cannot read "no-such-file": no such file/],
  [["S", "data-samples/put/stock.csv", "--subject-field", "topic"], 1, /no column is named "topic"/],
  [["S", "data-samples/put/app.log"], 2, /--subject or --subject-field/],
  [["../S", "data-samples/put/app.log", "-s", "a"], 2, /not a valid stream name/],
])("makes no store for put %j", async (args, status, message) => {
  const dir = freshPath();
  expect(await run(["put", dir, ...args])).toMatchObject({ status, err: expect.stringMatching(message) });
  expect(existsSync(dir)).toBe(false);
});

it("makes a subject of any text with --subject-token, and names that flag without it", async () => {
  const dir = freshPath();
  const input = "city,temp\nSan Jose,9\nSt. Paul,11\n";
  const args = ["put", dir, "S", "--subject-field", "city"];
  expect((await run(args, { input })).err).toMatch(/Took the columns "city", "temp".*Line 2: .*--subject-token/s);
  await ok([...args, "--subject-token", "--subject-prefix", "t"], { input });
  expect((await messagesOf(dir)).map(({ subject }) => subject)).toEqual(["t.San=20Jose", "t.St=2E=20Paul"]);
});

it("stores every row of a CSV pipe that stays open", async () => {
  const dir = await numbers(0);
  const { child, ended } = start(["put", dir, "S", "-s", "a", "--format", "csv"]);
  child.stdin.write("n,m\n1,2\n3,4\n");
  await vi.waitFor(async () => expect(await textsOf(dir)).toHaveLength(2), { timeout: 60_000, interval: 200 });
  child.stdin.end("5,6\n");
  expect((await ended).status).toBe(0);
  expect((await textsOf(dir)).map((text) => JSON.parse(text).n)).toEqual(["1", "3", "5"]);
});

it("reports and skips bad records with --skip-bad, and can resume", async () => {
  const dir = await numbers(0, { maxMessageSize: 1000, subjects: ["a.*"] });
  const [first, last] = records(2);
  const large = JSON.stringify({ subject: "a.b", pad: "x".repeat(2000) });
  const input = [first, "{oops", "{}", '{"subject":"a b"}', '{"subject":"z"}', large, last].join("\n");
  const args = ["put", dir, "S", ...BY_FIELD, "--skip-bad"];
  const { status, out, err } = await run(args, { input });
  expect([status, out]).toEqual([0, "Stored 2 messages in S (sequences 1 to 2). Skipped 5 bad records.\n"]);
  expect(err.match(/(?<=Line )\d/g).sort()).toEqual(["2", "3", "4", "5", "6"]);
  expect(await json([...args, "--resume"], { input })).toMatchObject({ stored: 0, skipped: 2, bad: 5 });
  expect(await textsOf(dir)).toEqual([first, last]);
  expect((await run(args, { input: "{}\n" })).status).toBe(1);
});
