import {
  chmodSync,
  chownSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { ok, run } from "../tools/support.js";

const modeOf = (path) => (statSync(path).mode & 0o7777).toString(8);

/** The different answers that `describe` gives for the entries below a folder, sockets apart. */
function kindsIn(dir, describe) {
  const entries = readdirSync(dir, { recursive: true }).map((name) => lstatSync(join(dir, name)));
  return [...new Set(entries.filter((stats) => !stats.isSocket()).map(describe))].sort();
}
const modesIn = (dir) => kindsIn(dir, (stats) => (stats.mode & 0o7777).toString(8));

/** Makes every kind of file, and leaves the store open, so that the lock's files are there too. */
async function busyStore(dir) {
  const store = await FileStore.open(dir);
  const stream = await store.stream("S");
  await stream.append("a", "secret");
  await stream.consumer("c");
  await stream.seal();
  await stream.update({ maxMessages: 9 });
  return { store, stream };
}

describe.skipIf(process.platform === "win32")("the rights of files", () => {
  it("are private in a new store and in its backup", async () => {
    const [dir, copy] = [join(tempFolder(), "a", "store"), join(tempFolder(), "copy")];
    const { store } = await busyStore(dir);
    await store.backup(copy);
    for (const each of [dir, copy]) expect([modeOf(each), modesIn(each)]).toEqual(["700", ["600", "700"]]);
    await store.close();
  });

  it.each([
    ["750", ["640", "750"]],
    ["2770", ["2770", "660"]],
    ["1777", ["644", "755"]],
  ])("follow a folder of mode %s, whatever the umask", async (mode, expected) => {
    const dir = tempFolder();
    chmodSync(dir, mode);
    const { store } = await busyStore(dir);
    expect(modesIn(dir)).toEqual(expected);
    await store.close();
  });

  it("stay when a file is replaced", async () => {
    const dir = tempFolder();
    chmodSync(dir, "755");
    const { store, stream } = await busyStore(dir);
    await stream.append("a", "more");
    const files = ["msgs/2.blk", "meta.json"].map((name) => join(dir, "streams/S", name));
    for (const file of files) chmodSync(file, "640");
    await stream.seal();
    await stream.update({ maxMessages: 8 });
    expect(files.map(modeOf)).toEqual(["640", "640"]);
    await store.close();
  });

  it.skipIf(process.getuid?.() !== 0)("go to the folder's owner when root writes", async () => {
    const dir = tempFolder();
    chownSync(dir, 65534, 65533);
    const { store } = await busyStore(dir);
    expect(kindsIn(dir, ({ uid, gid }) => `${uid}:${gid}`)).toEqual(["65534:65533"]);
    await store.close();
  });

  it("are private in a new export or report, and kept in one that is replaced", async () => {
    const [dir, out] = [tempFolder(), tempFolder()];
    await (await busyStore(dir)).store.close();
    const [fresh, old, page] = ["new.jsonl", "old.jsonl", "report.html"].map((name) => join(out, name));
    writeFileSync(old, "");
    chmodSync(old, "640");
    for (const file of [fresh, old]) await ok(["export", dir, "S", file]);
    await ok(["du", dir, "--html", page]);
    expect([fresh, old, page].map(modeOf)).toEqual(["600", "640", "600"]);
    expect(readFileSync(old, "utf8")).toContain("secret");
  });
});

it("an empty passphrase is refused before anything is stored", async () => {
  const dir = join(tempFolder(), "store");
  mkdirSync(dir);
  const result = await run(["put", dir, "S", "--subject", "a"], { input: "x\n", env: { BLKSTORE_PASSPHRASE: "" } });
  expect([result.status, readdirSync(dir)]).toEqual([1, []]);
  expect(result.err).toMatch(/BLKSTORE_PASSPHRASE is set, but empty/);
});
