import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, it, vi } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, numbers, ok, run, start, withStore } from "./support.js";

it("selects messages by subject, sequence, time and count", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => {
    const day = (n) => ({
      seq: n,
      subject: `n.${n % 2}`,
      key: `k${n % 3}`,
      timestamp: Date.UTC(2026, 0, n),
      data: `${n}`,
    });
    await (await store.stream("S")).restore([1, 2, 3, 4, 5, 6].map(day));
  });
  const cat = async (args) => (await ok(["cat", dir, "S", ...args.split(" ")])).replaceAll("\n", "");
  expect(await cat("--subject n.0 --from 3")).toBe("46");
  expect(await cat("--key k1 --to 5 --limit 1")).toBe("1");
  expect(await cat("--since 2026-01-02 --until 2026-01-05")).toBe("234");
  expect(await cat("--tail 2 --subject n.1")).toBe("35");
  expect(await cat("--reverse --from 5 --to 3")).toBe("543");
  expect(await cat("--long --limit 1")).toBe("1  2026-01-01T00:00:00.000Z  n.1 [k1]  1");
});

it("escapes a line feed in a payload that is otherwise plain", async () => {
  const dir = freshPath();
  await withStore(dir, async (store) => {
    await (await store.stream("S")).appendBatch(["a", "", null, "b\nc", "d"].map((data) => ({ subject: "s", data })));
  });
  expect(await ok(["cat", dir, "S"])).toBe("a\n\n\nb\\nc\nd\n");
  expect(await ok(["cat", dir, "S", "--to", "3"])).toBe("a\n\n\n");
});

it("lets no control code through, except by --raw", async () => {
  const dir = freshPath();
  const payload = "\x1b[2Jtwo\nlines\tand\u009b";
  await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    await stream.append("a.\u202e", payload, { key: "\x1b]0;x\x07" });
    await stream.append("a", Uint8Array.from([65, 0xff, 0x1b]));
  });
  expect(await ok(["cat", dir, "S"])).toBe("\\u001b[2Jtwo\\nlines\tand\\u009b\nA\\xff\\x1b\n");
  for (const args of [
    ["cat", "--long"],
    ["cat", "--json"],
    ["info", "--subjects"],
    ["info", "--json", "--subjects"],
  ]) {
    expect(await ok([args[0], dir, "S", ...args.slice(1)])).not.toMatch(/[^\P{Cc}\n\t]|\u202e/u);
  }
  expect(await ok(["cat", dir, "S", "--raw", "-n", 1])).toBe(`${payload}\n`);
});

it("reads and follows beside a writer, where a writing command names the holder", async () => {
  const dir = await numbers(2);
  await withStore(dir, async (store) => {
    expect(await json(["ls", dir])).toMatchObject([{ name: "S", messages: 2, lastSeq: 2 }]);
    expect(await run(["reclaim", dir])).toMatchObject({ status: 1, err: expect.stringContaining(`${process.pid}`) });

    const { child, result, ended } = start(["cat", dir, "S", "--follow", "--tail", 1]);
    await vi.waitFor(() => expect(result.out).toBe("2\n"), 60_000);
    await (await store.stream("S")).append("n.odd", "3");
    await vi.waitFor(() => expect(result.out).toBe("2\n3\n"), 60_000);
    child.kill("SIGINT");
    expect(await ended).toMatchObject({ status: 0, err: "" });
  });
});

it.runIf(IS_LONG)("ends quietly on a closed pipe", async () => {
  const { child, ended } = start(["cat", await numbers(20_000), "S", "--json"]);
  await once(child.stdout, "data");
  child.stdout.destroy();
  expect(await ended).toMatchObject({ status: 0, err: "" });
});

it.runIf(IS_LONG)("creates no mistyped folder or stream", async () => {
  const [dir, missing] = [await numbers(1), freshPath()];
  for (const args of [
    ["du", missing],
    ["reclaim", missing],
    ["cat", dir, "s"],
    ["config", dir, "T", "--max-age", "1d"],
  ]) {
    expect((await run(args)).status).toBe(1);
  }
  expect((await run(["purge", dir, "T", "--all", "--yes"])).err).toContain('no stream "T". Its streams are "S"');
  expect(existsSync(missing)).toBe(false);
  expect(readdirSync(join(dir, "streams"))).toEqual(["S"]);
});

it.runIf(IS_LONG)("gives help with examples, and status 2 for wrong usage", async () => {
  expect(await ok(["help", "purge"])).toMatch(/Examples:\n {2}blkstore purge/);
  expect(await run(["lss"])).toMatchObject({ status: 2, err: expect.stringContaining("Did you mean ls?") });
  expect(await run([], { tool: "du-report" })).toMatchObject({ status: 2, out: "" });
  expect(await run(["ls", "x", "--passphrase=hush"])).toMatchObject({
    status: 2,
    err: expect.not.stringContaining("hush"),
  });
});
