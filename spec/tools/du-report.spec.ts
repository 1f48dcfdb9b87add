import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, it } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, launch, numbers, ok, run, withStore } from "./support.js";

const tool = "du-report";
const PARTS = ["activeBytes", "sealedBytes", "removedBytes", "metadataBytes", "leftoversBytes"];

it.skipIf(process.platform !== "linux")("prints usage(), with totals and parts that equal GNU du's", async () => {
  const dir = await numbers(5000, { blockSize: 32_768 });
  await withStore(dir, async (store) => {
    await (await store.stream("S")).purge({ subject: "n.odd", beforeSeq: 1000 });
    await store.stream("EMPTY");
  });
  writeFileSync(join(dir, "streams/S/notes.txt"), "left here");
  const du = Number.parseInt(execFileSync("du", ["-sB1", dir], { encoding: "utf8" }), 10);

  const usage = await withStore(dir, (store) => store.usage(), { readOnly: true });
  expect(await json([dir], { tool })).toEqual({
    ...usage,
    streams: usage.streams.map((stream) => ({ ...stream, growth: expect.any(Object) })),
    forecast: { growthBytesPerDay: 0, freeBytes: expect.any(Number) },
    advice: expect.any(Array),
  });
  const rows = parse(await ok([dir, "--csv"], { tool }), { columns: true, cast: true });
  expect(rows.map((row) => row.stream)).toEqual(["S", "EMPTY", ""]);
  expect(rows[2]).toMatchObject({ diskBytes: du, messages: 4500 });
  expect(rows[0].leftoversBytes).toBeGreaterThan(0);
  for (const row of rows) expect(PARTS.reduce((sum, part) => sum + row[part], 0)).toBe(row.diskBytes);
});

it("says how far the first block has filled, beside a live writer", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => {
    await (await store.stream("S", { blockSize: 100_000 })).append("a", "x".repeat(62_000));
    const report = await ok([dir, "--blocks", "--estimate"], { tool });
    expect(report).toContain("S: no block has filled yet: 62% of the first.");
    expect(report).toMatch(/1 +active +none +1 +60.6 KiB/);
    expect(report).toMatch(/s2 +snappy +lz4 +zstd +gzip +fields\n +S +60.5 KiB +99.9%/);
  });
});

it("says what cold blocks would save, and following its advice saves that", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => {
    const stream = await store.stream("S", { blockSize: 256 * 1024 });
    const record = (n) => JSON.stringify({ n, path: `/orders/${(n * 7919) % 9973}`, ms: (n * n) % 313, level: "info" });
    for (let at = 0; at < 12_000; at += 100)
      await stream.appendBatch(Array.from({ length: 100 }, (_, n) => ({ subject: "a", data: record(at + n) })));
    await stream.seal();
  });
  const [before] = (await json([dir, "--estimate"], { tool })).streams;
  expect(await ok([dir, "--estimate"], { tool })).toMatch(
    /cold blocks would save about[^$]+lookup[^$]+--cold-after 1d/,
  );

  await withStore(dir, async (store) => void (await store.stream("S", { cold: { afterMs: 1 } })));
  const due = await ok([dir], { tool });
  expect([due.includes("due to go cold"), due.includes("predate")]).toEqual([true, false]);
  for (const command of ["recompress", "reclaim"]) await ok([command, dir]);
  const [after] = (await json([dir], { tool })).streams;
  expect((before.fileBytes - after.fileBytes) / before.coldEstimate.savedBytes).toBeCloseTo(1, 1);
  expect(await ok([dir, "--estimate"], { tool })).not.toMatch(/would save about|--compression|recompress/);
});

it.runIf(IS_LONG)("shows the physical side of an encrypted store, and the rest as unknown", async () => {
  const encryption = { key: new Uint8Array(32) };
  const dir = await numbers(10, {}, { encryption });
  const { diskBytes } = await withStore(dir, (store) => store.usage(), { encryption, readOnly: true });
  expect(await ok([dir], { tool })).toMatch(/S +unknown +unknown +[\d.]+ KiB +unknown/);
  expect(await json([dir], { tool })).toMatchObject({ diskBytes, logicalBytes: null, streams: [{ messages: null }] });
  expect(await ok([dir, "--csv"], { tool })).toMatch(/\nS,,,\d+,\d+,,/);
});

it("keeps names as text in the page, the CSV and the commands that it suggests", async () => {
  const [dir, page] = [freshPath("<img src=x>\x1b"), freshPath("report.html")];
  await withStore(dir, async (store) => {
    await (await store.stream("=1+1&$(x)", { compression: "none" })).append("a", "x".repeat(100_000));
  });
  const text = await ok([dir, "--html", page, "--blocks"], { tool });
  expect(text).not.toContain("\x1b");
  expect(text).toContain("'=1+1&$(x)' --compression s2");
  const html = readFileSync(page, "utf8");
  expect(html).toContain("&#60;img src=x&#62;");
  expect(html).not.toMatch(/<img|<script|<link|https?:/);
  expect(await ok([dir, "--csv", "--blocks"], { tool })).toContain("\n'=1+1&$(x),1,");
});

it("ranks advice by what it saves, leaves out trifles, names large leftovers and keeps to 80 columns", async () => {
  const [dir, long] = [freshPath(), "L".repeat(65)];
  const fill = async (store) => {
    for (const name of ["A", "B"]) await (await store.stream(name)).append("a", "x");
    await (await store.stream(long, { compression: "none" })).append(`${long}.b`, "x".repeat(400_000));
  };
  await withStore(dir, fill, { maxDiskBytes: 64 * 2 ** 20 });
  writeFileSync(join(dir, "streams/dump.sql"), "x".repeat(900_000));
  const report = await ok([dir, "--subjects", "--blocks", "--estimate"], { tool });
  expect(report.split("\n").filter((line) => line.length > 80)).toEqual([]);
  expect(report).toMatch(/Stream +Messages.*\n +L{65}\n +1 .*\n +A .*\n +B /);
  expect(report).toMatch(/Whole store +64(\.0)? MiB/);
  expect(report).toMatch(/Cold blocks.*\n +Indexes.*\n +Zeros written ahead/);
  const advice = report.slice(report.indexOf("What to do"));
  expect(advice).toMatch(/"streams\/dump.sql"\s+\(880\.0\s+KiB\).*compression\s+is\s+off/s);
  expect(advice).not.toContain("no block has filled");
});

it.runIf(IS_LONG)("adds up subjects and their prefixes exactly", async () => {
  const dir = await numbers(2000, { blockSize: 16_384 });
  await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    await stream.append("n", "top", { key: "k", headers: { a: "b" } });
    await stream.purge({ subject: "n.odd", beforeSeq: 1000 });
  });
  const [{ subjects, logicalBytes }] = (await json([dir, "--subjects"], { tool })).streams;
  expect(subjects.map(({ subject, messages }) => [subject, messages])).toEqual([
    ["n.even", 1000],
    ["n.odd", 500],
    ["n", 1],
  ]);
  expect(subjects[1].logicalBytes).toBe(500 * (30 + "n.odd".length + 4));
  expect(subjects.reduce((sum, each) => sum + each.logicalBytes, 0)).toBe(logicalBytes);
  expect(await ok([dir, "--subjects", 1], { tool })).toMatch(
    /Disk \(estimate\)\n +n\.> +1,500 .* ~[\d.]+ KiB\n +n +1 /,
  );
  expect((await run([dir, "--subjects", 0], { tool })).status).toBe(2);
});

it.runIf(IS_LONG)("replaces an earlier report, but no other file unless it is told to", async () => {
  const [dir, page] = [await numbers(1), freshPath("index.html")];
  writeFileSync(page, "<!doctype html>\n<title>My site</title>");
  const refused = await run([dir, "--html", page], { tool });
  expect([refused.status, refused.err]).toEqual([2, expect.stringContaining("--yes")]);
  expect(readFileSync(page, "utf8")).toContain("My site");
  await ok([dir, "--html", page, "--yes"], { tool });
  await ok([dir, "--html", page], { tool });
});

it.runIf(IS_LONG)("runs the demo, which ends with the report and draws what it measured", async () => {
  const [dir, chart] = [freshPath(), freshPath("chart.svg")];
  const { status, out } = await launch(process.execPath, ["dist/tools/demo/main.js", "--keep", dir, "--chart", chart])
    .ended;
  expect(status).toBe(0);
  expect(out).toMatch(/500,000 +38,000,000 +[\d,]+ +39,000,000.*After recompress\(\).*Where the bytes are/s);
  const { streams } = await json([dir], { tool });
  for (const { diskBytes, logicalBytes } of streams) expect(diskBytes).toBeLessThan(logicalBytes / 5);
  expect(readFileSync(chart, "utf8")).toContain(`>${(streams[1].diskBytes / 2 ** 20).toFixed(1)} MiB<`);
});
