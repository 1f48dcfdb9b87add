// Tests dry runs, `create`, `seal`, counting, and the words in which the commands report the library's errors.

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { countOverLimits, countPurged } from "../../tools/cli/counts.js";
import { inCommandTerms } from "../../tools/cli/wording.js";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, numbers, ok, run, textsOf, withStore } from "./support.js";

const HOUR = 3_600_000;
const start = Date.now() - 20 * HOUR;

/** Gives what `forecast` counts, and then what `act` really removes, from 20 messages that are an hour apart. */
async function forecastAndFact(forecast, act) {
  const store = await FileStore.memory();
  const stream = await store.stream("S");
  const messages = Array.from({ length: 20 }, (_, i) => ({
    seq: i + 1,
    timestamp: start + i * HOUR,
    subject: i % 4 ? "a" : "b",
    key: `é${i % 3}`,
    headers: i % 2 ? { N: ["1", "2"] } : undefined,
    data: "x".repeat(i),
  }));
  await stream.restore(messages);
  const expected = await forecast(stream);
  await act(stream);
  const removed = 20 - (await stream.state()).messages;
  await store.close();
  return [expected, removed];
}

it.each([
  { all: true },
  { keep: 3 },
  { beforeSeq: 1 },
  { subject: "a", beforeSeq: 9 },
  { subject: "b", beforeSeq: 19, keep: 3 },
  { key: "é1", olderThan: new Date(start + 7 * HOUR) },
  { olderThan: new Date(0) },
])("counts what the purge %j removes", async (options) => {
  const [expected, removed] = await forecastAndFact(
    (stream) => countPurged(stream, options),
    (stream) => stream.purge(options),
  );
  expect(expected).toBe(removed);
});

it.each([
  { maxMessages: 7 },
  { maxMessages: 7, discard: "new" },
  { maxBytes: 263 },
  { maxBytes: 700 },
  { maxAgeMs: 5.5 * HOUR },
  { maxMessagesPerSubject: 4 },
  { maxMessagesPerSubject: 4, maxMessages: 10 },
])("counts what the settings %j remove", async (config) => {
  const [expected, removed] = await forecastAndFact(
    (stream) => countOverLimits(stream, config),
    (stream) => stream.update(config),
  );
  expect(expected).toBe(removed);
});

it("says how many messages will go, and changes nothing in a dry run, even beside a writer", async () => {
  const dir = await numbers(10);
  await withStore(dir, async () => {
    expect(await json(["purge", dir, "S", "-s", "n.odd", "--dry-run", "-y"])).toMatchObject({ wouldRemove: 5 });
    expect(await ok(["config", dir, "S", "--max-messages", 3, "--dry-run"])).toContain("would remove 7 messages");
    expect((await run(["seal", dir])).err).toContain("Stop that program");
  });
  expect((await run(["purge", dir, "S", "--keep", 1])).err).toContain("removes 9 of the 10 messages");
  expect((await run(["config", dir, "S", "--max-messages", 4])).err).toContain("removes 6 messages");
  expect(await textsOf(dir)).toHaveLength(10);
});

it.runIf(IS_LONG)("creates a stream once, seals it, counts its messages and shows their headers", async () => {
  const dir = freshPath();
  expect((await run(["create", dir, "S", "--block-size", 1])).err).toMatch(/Invalid --block-size: pass a whole number/);
  expect(existsSync(dir)).toBe(false);
  expect((await json(["create", dir, "S", "--expiry-marker-ttl", "1s"])).config).toEqual({ expiryMarkerTtlMs: 1000 });
  expect(await run(["create", dir, "S"])).toMatchObject({ status: 1, err: expect.stringContaining("already exists") });
  await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    await stream.append("a", "x".repeat(100_000));
    await stream.append("b", "two", { key: "k", headers: { Type: "\x9b" } });
  });
  const [{ diskBytes, diskBytesBefore }] = await json(["seal", dir]);
  expect(diskBytes).toBeLessThan(diskBytesBefore);
  expect(await ok(["cat", dir, "S", "--count", "-s", "b"])).toBe("1\n");
  expect(await ok(["cat", dir, "S", "--long", "--from", 2])).toContain('  b [k] {"Type":"\\u009b"}  two\n');
});

it("points from a folder of nats-server to import-nats", async () => {
  const dir = freshPath();
  mkdirSync(join(dir, "jetstream/$G/streams/S"), { recursive: true });
  writeFileSync(join(dir, "jetstream/$G/streams/S/meta.inf"), "{}");
  expect(await run(["ls", dir])).toMatchObject({ status: 1, err: expect.stringContaining("import-nats") });
});

it("names flags in place of the library's options, and leaves the user's own words alone", () => {
  expect(inCommandTerms('"a maxBytes b" in /x/maxBytes is at its maxBytes (5).', [])).toBe(
    `"a maxBytes b" in /x/maxBytes is at its --max-bytes (5). "blkstore config" changes a stream's settings.`,
  );
  expect(inCommandTerms("It does not fit the store's maxDiskBytes (9).", [])).toContain("the store's disk budget (9)");
});
