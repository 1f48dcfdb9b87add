// Tests the commands for consumers, dead letters and buckets.

import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, vi } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, numbers, ok, run, start, textsOf, withStore } from "./support.js";

it("shows the lag beside a writer, and resets or deletes a consumer with consent", async () => {
  const dir = await numbers(10);
  await withStore(dir, async (store) => {
    const consumer = await (await store.stream("S")).consumer("mailer");
    const [first, second] = await consumer.fetch({ max: 2 });
    await second.nak(600_000);
    await first.ack();
    expect(await ok(["consumers", dir])).toMatch(/S +mailer +9 +1 +1 +0 +0 +0 +\d+s\n/);
    expect(await json(["info", dir, "S"])).toMatchObject({ consumers: ["mailer"], consumerStates: [{ lag: 9 }] });
  });
  expect((await run(["consumers", dir, "S", "--reset", "mailer"])).status).toBe(2);
  expect((await run(["consumers", dir, "S", "--reset", "maler", "-y"])).err).toContain('Its consumers are "mailer"');
  await ok(["consumers", dir, "S", "--reset", "mailer", "--from", 8, "-y"]);
  expect(await json(["consumers", dir, "S"])).toMatchObject([{ name: "mailer", lag: 3, ackPending: 0 }]);
  await ok(["consumers", dir, "S", "--delete", "mailer", "-y"]);
  expect(await json(["consumers", dir])).toEqual([]);
});

it("lists jobs with their reasons, retries one and pauses, beside a shared application", async () => {
  const dir = await numbers(3);
  const jobs = ["jobs", dir, "S", "mailer"];
  const operate = async (store) => {
    const consumer = await (await store.stream("S")).consumer("mailer", { maxDeliver: 1 });
    const [spent] = await consumer.fetch({ max: 2 });
    await spent.nak({ reason: "no \u001b[31mroute" });
    const listed = await ok(jobs);
    expect(listed).toMatch(/1 +exhausted +1 .*no .*route\n +2 +leased +1 +20\d\d-/);
    expect(listed).not.toContain("\u001b");
    expect(await json([...jobs, "--state", "leased"])).toMatchObject([{ seq: 2 }]);
    expect((await run([...jobs, "--limit", 1])).err).toContain("There are more");
    expect(await run([...jobs, "--retry", 2])).toMatchObject({ status: 1, err: expect.stringMatching(/Job 2 is not/) });
    await ok([...jobs, "--retry", 1]);
    expect(await ok(["consumers", dir, "S", "--pause", "mailer"])).toContain("Paused");
    expect(await consumer.fetch()).toEqual([]);
    await ok(["consumers", dir, "S", "--resume", "mailer"]);
    const again = await consumer.fetch();
    expect(again.map(({ seq }) => seq)).toEqual([1, 3]);
    await again[1].nak();
  };
  await withStore(dir, operate, { shared: true });
  // Beside a writer that does not share, the jobs come from the journal.
  await withStore(dir, async () => {
    expect(await json([...jobs, "--state", "exhausted"])).toContainEqual(expect.objectContaining({ seq: 3 }));
    expect((await run(["jobs", dir, "S", "maler"])).err).toContain('Its consumers are "mailer"');
  });
});

it("shows the other consumers when one is damaged", async () => {
  const dir = await numbers(2);
  await withStore(dir, async (store) => {
    for (const name of ["bad", "good"]) await (await store.stream("S")).consumer(name);
  });
  const folder = join(dir, "streams/S/consumers");
  for (const file of readdirSync(folder).filter((name) => name.startsWith("bad")))
    writeFileSync(join(folder, file), "x".repeat(200));
  const listed = await run(["consumers", dir]);
  expect(listed).toMatchObject({ status: 1, out: expect.stringMatching(/bad +damaged\n.*good +2 /) });
  expect(await ok(["info", dir, "S"])).toMatch(/good +2/);
});

it("redrives dead letters", async () => {
  const dir = await numbers(3);
  await withStore(dir, async (store) => {
    await store.stream("DEAD");
    const consumer = await (await store.stream("S")).consumer("c", { deadLetter: "DEAD" });
    for (const delivery of await consumer.fetch()) await delivery.term("no");
  });
  expect(await json(["redrive", dir, "DEAD", "--from", 2, "-n", 1])).toEqual({ stream: "DEAD", moved: 1, left: 2 });
  expect(await textsOf(dir)).toEqual(["1", "2", "3"]);
  await withStore(dir, async (store) => {
    expect(await (await (await store.stream("S")).consumer("c")).fetch()).toMatchObject([{ seq: 2 }]);
  });
});

it("puts, gets, lists, watches and deletes keys", async () => {
  const dir = freshPath();
  expect(await json(["kv", "put", dir, "b", "a@b.c", "one"])).toMatchObject({ revision: 1 });
  await ok(["kv", "put", dir, "b", "lines"], { input: "x\ny" });
  expect((await run(["kv", "put", dir, "b", "lines", "z", "--if-revision", 0])).status).toBe(1);
  expect(await ok(["kv", "get", dir, "b", "lines", "--raw"])).toBe("x\ny");
  expect(await ok(["kv", "ls", dir, "b"])).toBe("a@b.c\nlines\n");
  expect((await run(["kv", "del", dir, "typo", "lines"])).err).toContain('no bucket "typo"');
  expect(await json(["kv", "ls", dir])).toEqual(["b"]);

  const { child, result, ended } = start(["kv", "watch", dir, "b"]);
  await vi.waitFor(() => expect(result.out).toContain("lines  x\\ny"), 60_000);
  expect(await json(["kv", "del", dir, "b", "lines"])).toMatchObject({ deleted: true });
  await vi.waitFor(() => expect(result.out).toContain("lines  (deleted)"), 60_000);
  child.kill("SIGINT");
  expect((await ended).status).toBe(0);
  expect(await run(["kv", "get", dir, "b", "lines"])).toMatchObject({ status: 1, out: "" });
});

it("erases every value of a key from the files, with consent", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => {
    const bucket = await store.bucket("b", { history: 5 });
    await bucket.put("card", "first-secret");
    await bucket.put("name", "stays-as-it-is");
    await bucket.put("card", "second-secret");
  });
  const stored = () =>
    readdirSync(dir, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => readFileSync(join(entry.parentPath, entry.name), "latin1"))
      .join();
  expect(await run(["kv", "del", dir, "b", "card", "--erase"])).toMatchObject({ status: 2, out: "" });
  expect(stored()).toMatch(/first-secret.*second-secret/s);
  expect(await json(["kv", "del", dir, "b", "card", "--erase", "-y"])).toMatchObject({ deleted: true });
  expect(stored()).not.toContain("-secret");
  expect(await textsOf(dir, "KV_b")).toEqual(["stays-as-it-is", ""]);
});

it.runIf(IS_LONG)("lets a value expire, and watches from a revision", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => (await store.bucket("b")).put("old", "1"));
  await ok(["kv", "put", dir, "b", "slow", "2", "--ttl", "1h"]);
  await ok(["kv", "put", dir, "b", "quick", "3", "--ttl", "100ms"]);
  await vi.waitFor(async () => expect(await json(["kv", "ls", dir, "b"])).toEqual(["old", "slow"]), 60_000);

  const { child, result, ended } = start(["kv", "watch", dir, "b", "--from", 2, "--json"]);
  // Only a writer records the expiry.
  await withStore(dir, async (store) => {
    await store.bucket("b");
    await vi.waitFor(() => expect(result.out).toMatch(/"quick".*\n/), 60_000);
  });
  child.kill("SIGINT");
  const changes = (await ended).out.trimEnd().split("\n");
  expect(changes.map((line) => JSON.parse(line))).toMatchObject([
    { key: "slow", revision: 2, data: "2" },
    { key: "quick", revision: 4, deleted: true },
  ]);
});

it.each([
  [["a b", "k", "v"], "not a valid bucket name"],
  [["b", "", "v"], "Invalid key"],
  [["b", "k", "v", "--ttl", "0s"], "at least 1ms"],
])("creates nothing for kv put %j", async (args, reason) => {
  const dir = freshPath();
  expect(await run(["kv", "put", dir, ...args])).toMatchObject({ status: 2, err: expect.stringContaining(reason) });
  expect(existsSync(dir)).toBe(false);
});

it.runIf(IS_LONG)("resets a consumer to a time or to a named start, but not past a job", async () => {
  const dir = freshPath();
  const hoursAgo = (seq) => ({ seq, timestamp: Date.now() - (5 - seq) * 3_600_000, subject: `n.${seq % 3}`, data: "" });
  await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    await stream.restore([1, 2, 3, 4].map(hoursAgo));
    await stream.consumer("c");
    await (await store.stream("JOBS", { retention: "workqueue" })).consumer("c");
  });
  const afterReset = async (...start) => {
    await ok(["consumers", dir, "S", "--reset", "c", "-y", ...start]);
    const jobs = await withStore(dir, async (store) => (await (await store.stream("S")).consumer("c")).fetch());
    return jobs.map(({ seq }) => seq);
  };
  expect(await afterReset("--since", "150m")).toEqual([3, 4]);
  expect(await afterReset("--deliver", "lastPerSubject")).toEqual([2, 3, 4]);
  expect(await afterReset("--deliver", "new")).toEqual([]);
  expect(await run(["consumers", dir, "JOBS", "--reset", "c", "--since", "1h", "-y"])).toMatchObject({
    status: 2,
    err: expect.stringContaining("Leave out --deliver, --from and --since"),
  });
});
