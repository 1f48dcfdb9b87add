import { readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { readKeys } from "../format/reader/containers.js";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { alter, collect, fill, flip, noisy, range, refusal, testStore, texts } from "../support/stores.js";
import { watchedDisk } from "../support/watched-disk.js";
import { CIPHERS, confide, envelopesOf, KEY, MARK, MARKED_CONFIG, recordingDisk } from "./support.js";

/** Makes the store write every kind of file. Returns the disk, and the kinds of file that were given the mark. */
async function liveAWholeLife(encryption) {
  const disk = recordingDisk();
  const fixture = await testStore({ encryption }, { ...MARKED_CONFIG, compaction: {} }, { disk });
  await confide(fixture.stream);
  await fixture.stream.subjects();
  await fixture.stream.update({ maxMessages: 50 });
  await fixture.stream.compact();
  await fixture.stream.delete(40, { erase: true });
  await fixture.stream.append(`${MARK}.torn`, MARK.repeat(5));
  await fixture.reopen(() => {
    const newest = fixture.streamPath("msgs", fixture.blockFiles().at(-1));
    for (const path of [newest, fixture.streamPath("consumers", "worker")])
      alter(path, (bytes) => Buffer.concat([bytes, bytes.subarray(132)]));
  });
  expect(fixture.eventsOf("trimmed")).toHaveLength(2);
  const backup = join(fixture.dir, "..", "backup");
  await fixture.store.backup(backup);
  await fixture.store.close();
  const kindOf = (path) => {
    const kind = path.match(/trimmed|consumers|checkpoint|meta\.json|\.blk\.tmp|\.blk/)?.[0] ?? path;
    return path.startsWith(backup) ? `backup ${kind}` : kind;
  };
  return { disk, dir: fixture.dir, kinds: new Set(disk.pathsGiven(MARK).map(kindOf)) };
}

it("a plain store writes the mark to every kind of file, so the search for it means something", async () => {
  const { kinds } = await liveAWholeLife(undefined);
  const everywhere = [".blk", "checkpoint", "consumers", "meta.json"];
  expect(kinds).toEqual(new Set([...everywhere.flatMap((kind) => [kind, `backup ${kind}`]), ".blk.tmp", "trimmed"]));
});

describe.each(sample(CIPHERS))("under %s", (cipher) => {
  const encryption = { key: KEY, cipher };

  it("no write to any file holds a subject, key, header, id, payload, config or encryption key", async () => {
    const { disk, dir } = await liveAWholeLife(encryption);
    const keys = [KEY, readKeys(dir, encryption).storeKey].flatMap((key) => [
      key,
      key.toString("hex"),
      key.toString("base64", 0, 30),
    ]);
    for (const text of [MARK, "blockSize", "ackWaitMs", ...keys])
      expect(disk.pathsGiven(text).map((path) => relative(dir, path))).toEqual([]);
  });

  it("every block, checkpoint and journal that is written has a salt of its own", async () => {
    const { disk, dir } = await liveAWholeLife(encryption);
    const headers = disk.writes.filter(({ path, bytes }) => path.startsWith(dir) && bytes.indexOf("BLKS") === 0);
    const salts = headers
      .filter(({ path }) => !path.includes("trimmed"))
      .map(({ bytes }) => bytes.toString("hex", 24, 40));
    expect(salts.length).toBeGreaterThan(10);
    expect(new Set(salts).size).toBe(salts.length);
  });

  it("a backup opens with the secret and not without", async () => {
    const { store, stream } = await testStore({ encryption }, MARKED_CONFIG);
    await confide(stream);
    const dir = tempFolder();
    await store.backup(dir);
    await refusal(FileStore.open(dir), "KEY_REQUIRED");
    const backup = await FileStore.open(dir, { encryption });
    const copy = await backup.stream("S");
    expect(await collect(copy.read())).toEqual(await collect(stream.read()));
    expect(copy.config).toEqual(stream.config);
    expect(await (await copy.consumer("worker")).state()).toMatchObject({ ackFloor: 3 });
    expect(await copy.verify()).toEqual({ ok: true, damage: [] });
    await backup.close();
  });

  it("blocks are compressed first, close at 8 MiB, and give a message for the read of one chunk", async () => {
    const disk = watchedDisk();
    const fixture = await testStore({ encryption }, undefined, { disk });
    const payload = (n) => noisy(n, 100).repeat(10);
    for (const batch of range(0, 89))
      await fixture.stream.appendBatch(range(1, 100).map((n) => ({ subject: "s", data: payload(100 * batch + n) })));
    await fixture.stream.seal();
    const [block] = (await fixture.stream.usage()).blocks;
    expect(block).toMatchObject({ sealed: true, encrypted: true, codecs: ["s2"] });
    expect(block.logicalBytes / 2 ** 20).toBeCloseTo(7.95, 1);
    expect(block.fileBytes).toBeLessThan(block.logicalBytes / 5);

    const stream = await fixture.reopen();
    await stream.get(1);
    disk.reset();
    expect((await stream.get(4000)).text()).toBe(payload(4000));
    expect(disk.counts.read).toBe(1);
    expect(envelopesOf(fixture.blockPath(1)).map(({ length }) => length)).toContain(
      disk.bytesRead.get(fixture.blockPath(1)),
    );
  });

  it.each([
    ["the header's page", 0],
    ["a chunk's page", 5 * 4096],
    ["the trailer's page", -2 * 4096],
    ["the parity page", -4096],
  ])("parity heals %s", async (_, offset) => {
    const fixture = await testStore({ encryption });
    await fill(fixture.stream, 300, { length: 400 });
    await fixture.stream.seal();
    const [path, expected] = [fixture.blockPath(1), await texts(fixture.stream)];
    const sound = readFileSync(path);
    expect(await texts(await fixture.reopen(() => flip(path, offset, 4096)))).toEqual(expected);
    await fixture.store.close();
    expect(fixture.eventsOf("healed")).toMatchObject([{ file: path }]);
    expect(readFileSync(path).equals(sound)).toBe(true);
  });

  it("sizes can be had without the secret", async () => {
    const { dir, store, stream } = await testStore({ encryption });
    await fill(stream, 20);
    const { fileBytes } = await store.usage();
    expect(await FileStore.physicalUsage(dir)).toMatchObject({ fileBytes, streams: [{ name: "S" }] });
  });
});
