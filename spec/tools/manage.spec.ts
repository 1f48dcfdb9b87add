import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { freshPath, json, launch, numbers, ok, run, textsOf, withStore } from "./support.js";

it("takes settings as people type them, and asks before one removes messages", async () => {
  const dir = await numbers(10);
  const set = ["--max-bytes", "1.5 GB", "--max-age", "7d", "--block-size", "64KiB", "--compression", "none"];
  const config = { maxBytes: 1.5e9, maxAgeMs: 604_800_000, blockSize: 65_536, compression: "none" };
  expect(await json(["config", dir, "S", ...set])).toEqual(config);
  expect(await ok(["config", dir, "S", "--max-bytes", "default"])).toMatch(/max-bytes +no limit.*max-age +7d/s);
  expect(await run(["config", dir, "S", "--max-messages", 3])).toMatchObject({
    status: 2,
    err: expect.stringContaining("--yes"),
  });
  expect((await run(["config", dir, "S", "--max-age", 7])).status).toBe(2);
  expect(await textsOf(dir)).toHaveLength(10);
});

it("purges only with a condition and consent, then reclaims and deletes", async () => {
  const dir = await numbers(2000, { blockSize: 16_384, compression: "none" });
  expect((await run(["purge", dir, "S", "--yes"])).status).toBe(2);
  expect((await run(["purge", dir, "S", "--all"], { input: "y\n" })).status).toBe(2);
  expect(await json(["purge", dir, "S", "-s", "n.odd", "--keep", 1, "-y"])).toMatchObject({ removed: 999 });
  expect((await textsOf(dir)).slice(-4)).toEqual(["1996", "1998", "1999", "2000"]);
  expect(await json(["reclaim", dir])).toMatchObject([{ stream: "S", removed: 0 }]);
  expect((await json(["du", dir])).streams[0].reclaimableBytes).toBe(0);
  await ok(["delete", dir, "S", "--yes"]);
  expect(existsSync(join(dir, "streams", "S"))).toBe(false);
});

it.runIf(IS_LONG)("compacts and recompresses", async () => {
  // Advice is given only where it would save a notable amount.
  const dir = await numbers(60_000, { blockSize: 262_144, compression: "none" });
  await ok(["config", dir, "S", "--compression", "gzip"]);
  expect(await ok(["du", dir])).toMatch(/\d blocks predate compression: run recompress/);
  await ok(["recompress", dir, "S"]);
  expect((await json(["du", dir])).streams[0].blocks[0].codecs).toContain("gzip");
  expect((await run(["compact", dir, "S", "--yes"])).err).toContain("Compaction is off for S");
  await ok(["config", dir, "S", "--compaction", "on", "--yes"]);
  await ok(["compact", dir, "--yes"]);
  expect(await textsOf(dir)).toEqual(["59999", "60000"]);
});

it("finds damage, reads around it, and gives it up only with consent", async () => {
  const [dir, backup] = [freshPath(), freshPath()];
  await withStore(dir, async (store) => {
    const stream = await store.stream("S");
    await stream.append("a", randomBytes(2000));
    await stream.seal();
    await stream.append("a", "after");
  });
  await ok(["backup", dir, backup]);
  const block = join(dir, "streams/S/msgs/1.blk");
  writeFileSync(block, readFileSync(block).fill(0, 1000, 1100));

  expect(await run(["verify", dir])).toMatchObject({ status: 1, out: expect.stringMatching(/1\.blk, sequence 1:/) });
  expect(await run(["cat", dir, "S", "--skip-damage"])).toMatchObject({ status: 1, out: "after\n" });
  expect((await run(["repair", dir])).status).toBe(2);
  expect(await json(["repair", dir, "--yes"])).toMatchObject([{ lost: [{ firstSeq: 1, lastSeq: 1 }] }]);
  expect((await json(["verify", dir])).ok).toBe(true);
  expect(await textsOf(backup)).toHaveLength(2);
});

it("makes a key, encrypts with it, and changes it for a passphrase", async () => {
  const [dir, keyFile] = [await numbers(2), freshPath("store.key")];
  await ok(["keygen", keyFile]);
  expect(statSync(keyFile).mode & 0o777).toBe(0o600);
  expect((await run(["keygen", keyFile])).err).toContain("never replaced");
  await ok(["encrypt", dir, "--key-file", keyFile, "--yes"]);
  expect(await run(["cat", dir, "S"])).toMatchObject({ status: 1, err: expect.stringContaining("--key-file") });

  await ok(["rotate-key", dir, "--key-file", keyFile, "--yes"], { env: { BLKSTORE_NEW_PASSPHRASE: "correct horse" } });
  expect((await run(["cat", dir, "S", "--key-file", keyFile])).status).toBe(1);
  expect(await ok(["cat", dir, "S"], { env: { BLKSTORE_PASSPHRASE: "correct horse" } })).toBe("1\n2\n");
});

describe.skipIf(process.platform !== "linux" || !existsSync("/usr/bin/script"))(
  "on a terminal (needs util-linux's script)",
  () => {
    const onTerminal = (args, env) =>
      launch("script", ["-qec", `"${process.execPath}" tools/blkstore ${args}`, "/dev/null"], {
        TERM: "xterm",
        ...env,
      });

    it.each([
      ["n", 1, 2],
      ["yes", 0, 0],
    ])("asks, and heeds the answer %s", async (answer, status, left) => {
      const dir = await numbers(2);
      const { child, result, ended } = onTerminal(`purge "${dir}" S --all`);
      await vi.waitFor(() => expect(result.out).toContain("Go ahead? [y/N]"), 60_000);
      child.stdin.write(`${answer}\n`);
      expect((await ended).status).toBe(status);
      expect(await textsOf(dir)).toHaveLength(left);
    });

    it.runIf(IS_LONG)("uses colour unless NO_COLOR is set, and refuses --raw", async () => {
      const dir = await numbers(2);
      expect((await onTerminal(`du "${dir}"`).ended).out).toContain("\x1b[1m");
      expect((await onTerminal(`du "${dir}"`, { NO_COLOR: "1" }).ended).out).not.toContain("\x1b");
      expect((await onTerminal(`cat "${dir}" S --raw`).ended).status).toBe(2);
    });
  },
);
