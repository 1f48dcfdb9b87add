// Builds each release from its own commit, has it write stores, and checks the upgrade in both directions.

import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { collect, filesIn, range, seqs } from "../support/stores.js";
import { readStore } from "./reader/store.js";

const RELEASES = [
  ["1.0", "2de5b961cc031361603212c53a4c095dafa365b1"],
  ["1.1", "24a4b276d7d8bf554a246f3946f93837a5c91949"],
];
const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const isInClone = RELEASES.every(
  ([, commit]) => spawnSync("git", ["cat-file", "-e", `${commit}^{commit}`], { cwd: ROOT }).status === 0,
);
const COUNT = 20_000;
const SUBJECTS = 500;
const CONFIG = { blockSize: 1024 * 1024, maxMessagesPerSubject: COUNT / SUBJECTS, duplicateWindowMs: 3_600_000 };

const messageOf = (seq) => ({
  subject: `orders.c${seq % 500}`,
  key: `user-${seq % 7000}`,
  data: JSON.stringify({ seq, status: "created", total: (seq * 7919) % 10_007, note: "x".repeat(seq % 90) }),
});

const PRELUDE = `
  import { FileStore } from "./dist/lib/index.js";
  const [dir, mode, isEncrypted] = process.argv.slice(2);
  const encryption = isEncrypted === "true" ? { key: Buffer.alloc(32, 7) } : undefined;
`;
const WRITER = `${PRELUDE}
  const store = await FileStore.open(dir, { encryption });
  const stream = await store.stream("S", ${JSON.stringify(CONFIG)});
  for (let first = 1; first <= ${COUNT}; first += 500) {
    const batch = Array.from({ length: 500 }, (_, at) => (${messageOf})(first + at));
    await stream.appendBatch(batch, { id: "batch-" + first });
    if (first === 10_001) await stream.seal();
  }
  await stream.delete(7);
  const consumer = await stream.consumer("worker", { subjects: "orders.c1" });
  for (const delivery of await consumer.fetch({ max: 3 })) await delivery.ack();
  if (mode === "cold") {
    await stream.update({ cold: { afterMs: 0 } });
    await stream.recompress();
  }
  if (mode === "killed") process.kill(process.pid, "SIGKILL");
  await store.close();
`;
const OPENER = `${PRELUDE}
  await FileStore.open(dir, { encryption, readOnly: mode === "read" }).then(
    () => console.log("opened"),
    (error) => console.log(error.code),
  );
`;

describe.skipIf(!isInClone).each(RELEASES)("release %s", (version, commit) => {
  let release = "";
  const run = (script, ...args) =>
    spawnSync(process.execPath, [script, ...args.map(String)], { cwd: release, encoding: "utf8" });

  beforeAll(() => {
    release = mkdtempSync(join(tmpdir(), "blkstore-release-"));
    const paths = ["lib", "tools/build-wasm.mjs", "package.json", "tsconfig.json"];
    execFileSync("git", ["archive", "--output", join(release, "source.tar"), commit, ...paths], { cwd: ROOT });
    execFileSync("tar", ["-xf", "source.tar"], { cwd: release });
    symlinkSync(join(ROOT, "node_modules"), join(release, "node_modules"), "junction");
    // The types are not checked, since this checkout lacks a package that only the release's fallback lock loads.
    for (const command of [["tools/build-wasm.mjs"], ["node_modules/typescript/bin/tsc", "--noCheck"]]) {
      const { status, stdout, stderr } = run(...command);
      expect(status, stdout + stderr).toBe(0);
    }
    writeFileSync(join(release, "writer.mjs"), WRITER);
    writeFileSync(join(release, "opener.mjs"), OPENER);
  }, 300_000);
  afterAll(() => rmSync(release, { recursive: true, force: true }));

  async function expectWhole(stream) {
    const live = range(1, COUNT).filter((seq) => seq !== 7);
    const read = await collect(stream.read({ to: COUNT }));
    expect(read.map(({ seq }) => seq)).toEqual(live);
    expect(read.map((each) => ({ subject: each.subject, key: each.key, data: each.text() }))).toEqual(
      live.map(messageOf),
    );
    expect(await seqs(stream, { subjects: "orders.c7" })).toEqual(live.filter((seq) => seq % SUBJECTS === 7));
    expect(await seqs(stream, { key: "user-7" })).toEqual([7007, 14_007]);
    expect((await stream.subjects("orders.*")).size).toBe(SUBJECTS);
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
  }

  it.each([
    ["closed", false],
    ["closed", true],
    ["killed", false],
    ["killed", true],
  ])("wrote a store that opens whole, and refuses it after that (%s, encrypted: %s)", async (ending, isEncrypted) => {
    const dir = join(tempFolder(), "store");
    const encryption = isEncrypted ? { key: Buffer.alloc(32, 7) } : undefined;
    expect(run("writer.mjs", dir, ending, isEncrypted).stderr).toBe("");
    if (ending === "closed")
      expect(readStore(dir, encryption).S.checkpoint.subjects).toHaveLength(version === "1.0" ? SUBJECTS : 0);

    const written = filesIn(dir);
    const reader = await FileStore.open(dir, { encryption, readOnly: true });
    await expectWhole(await reader.stream("S"));
    await reader.close();
    expectSameFiles(dir, written);

    const store = await FileStore.open(dir, { encryption });
    const stream = await store.stream("S");
    await expectWhole(stream);
    const retry = await stream.appendBatch(range(501, 1000).map(messageOf), { id: "batch-501" });
    expect(retry).toMatchObject({ firstSeq: 501, lastSeq: 1000 });
    const [delivery] = await (await stream.consumer("worker")).fetch({ max: 1 });
    expect(delivery.seq).toBe(1 + 3 * SUBJECTS);
    await stream.recompress();
    await expectWhole(stream);
    // One subject is at its limit, and the other is one short of it.
    for (const subject of ["orders.c8", "orders.c7"]) await stream.append(subject, "new");
    expect(await seqs(stream, { subjects: ["orders.c7", "orders.c8"], limit: 2 })).toEqual([507, 508]);
    await store.close();
    const { blocks, messages } = readStore(dir, encryption).S;
    expect(messages).toHaveLength(COUNT);
    expect(new Set(blocks.map(({ header }) => header.version))).toEqual(new Set([3]));

    const upgraded = filesIn(dir);
    for (const mode of ["read", "write"])
      expect(run("opener.mjs", dir, mode, isEncrypted).stdout.trim()).toBe("UNSUPPORTED_FORMAT");
    expectSameFiles(dir, upgraded);
  });

  it.skipIf(version === "1.0")("made cold blocks that open whole, and then shrink in the background", async () => {
    const dir = join(tempFolder(), "store");
    expect(run("writer.mjs", dir, "cold", false).stderr).toBe("");
    const store = await FileStore.open(dir);
    const stream = await store.stream("S");
    const sealed = async () => (await stream.usage()).blocks.filter((block) => block.sealed);
    const before = await sealed();
    expect(before.map(({ codecs }) => codecs.join())).toContain("zstd");
    await expectWhole(stream);
    await expect.poll(async () => (await sealed()).every(({ cold }) => cold), { timeout: 60_000 }).toBe(true);
    const sizeOf = (blocks) => blocks.reduce((sum, { fileBytes }) => sum + fileBytes, 0);
    expect(sizeOf(await sealed())).toBeLessThan(sizeOf(before));
    await expectWhole(stream);
    await store.close();
  });

  it("refuses a store that has only been opened to write", async () => {
    const dir = join(tempFolder(), "store");
    run("writer.mjs", dir, "closed", false);
    expect(run("opener.mjs", dir, "read", false).stdout.trim()).toBe("opened");
    await (await FileStore.open(dir)).close();
    expect(run("opener.mjs", dir, "write", false).stdout.trim()).toBe("UNSUPPORTED_FORMAT");
  });
});

function expectSameFiles(dir, before) {
  const after = filesIn(dir);
  expect([...after.keys()]).toEqual([...before.keys()]);
  for (const [path, bytes] of after) expect(bytes.equals(before.get(path)), path).toBe(true);
}
