// The large chunks of cold blocks: what they hold, how they are read and merged, and what damage to them costs.

import { createHash } from "node:crypto";
import { truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { readStore } from "../format/reader/store.js";
import { tempFolder } from "../support/folders.js";
import { collect, flip, range, seqs } from "../support/stores.js";

const COUNT = 9000;
const noise = (seed, length) => createHash("shake256", { outputLength: length }).update(String(seed)).digest();
const messageOf = (seq) => ({
  subject: seq % 1000 === 0 ? "rare" : `meters.m${seq % 40}`,
  key: `k${seq % 3000}`,
  data: JSON.stringify({ seq, token: noise(seq, 24).toString("hex"), note: `reading ${seq % 7} `.repeat(8) }),
});
const shown = ({ subject, key, data }) => ({ subject, key, data: Buffer.from(data).toString() });

async function open(dir, options = {}) {
  const store = await FileStore.open(dir, options);
  onTestFinished(() => store.close());
  return { store, stream: await store.stream("S") };
}

async function goCold(stream, messages, cold = {}) {
  await stream.appendBatch(messages);
  await stream.seal();
  await stream.update({ cold: { afterMs: 0, ...cold } });
  await stream.recompress();
}

const sealedOf = async (stream) => (await stream.usage()).blocks.filter(({ sealed }) => sealed);

describe("large chunks", () => {
  it.each([
    ["fields", undefined],
    ["fields", { key: Buffer.alloc(32, 1) }],
    ["s2", undefined],
  ])("in %s give every kind of read the same answer (%#)", async (compression, encryption) => {
    const dir = tempFolder();
    const { store, stream } = await open(dir, { encryption });
    await goCold(stream, range(1, COUNT).map(messageOf), { compression });
    expect(await sealedOf(stream)).toMatchObject([{ cold: true, codecs: [compression] }]);

    const all = await collect(stream.read());
    expect(all.map(shown)).toEqual(range(1, COUNT).map(messageOf));
    expect(Math.max(...all.map(({ data }) => data.buffer.byteLength))).toBeLessThanOrEqual(256 * 1024);
    expect((await collect(stream.read({ reverse: true }))).map(shown)).toEqual(all.map(shown).reverse());
    for (const seq of [4500, 1, COUNT, 2, 3, 4, 5]) {
      const message = await stream.get(seq);
      expect([shown(message), message.data.buffer.byteLength]).toEqual([messageOf(seq), message.data.length]);
    }
    const rare = await collect(stream.read({ subjects: "rare" }));
    expect(rare.map(shown)).toEqual(range(1, 9).map((n) => messageOf(1000 * n)));
    expect(await seqs(stream, { key: "k7" })).toEqual([7, 3007, 6007]);

    await stream.delete(2000, { erase: true });
    await stream.delete(3000);
    expect((await stream.subjects()).get("rare")).toBe(7);
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    await store.close();
    const [{ runs }] = readStore(dir, encryption).S.blocks;
    expect(runs.length).toBeGreaterThan(1);
    expect(runs.length).toBeLessThan(12);
    expect(runs.flatMap(({ messages }) => messages).some(({ seq }) => seq === 2000)).toBe(false);
  });

  it("stay small on disk when the messages stop compressing", async () => {
    const dir = tempFolder();
    const { store, stream } = await open(dir);
    const messages = range(1, 3000).map((n) => ({ subject: "s", data: n < 1500 ? "x".repeat(999) : noise(n, 999) }));
    await goCold(stream, messages);
    await store.close();
    const [{ runs }] = readStore(dir).S.blocks;
    expect(runs[0].messages.length).toBeGreaterThan(1500);
    // The chunk after one that compressed well is given the room of free text.
    expect(runs[1].length).toBeLessThan(600 * 1024);
    expect(Math.max(...runs.toSpliced(1, 1).map(({ length }) => length))).toBeLessThan(330 * 1024);
  });

  it.each([
    [1, "nothing"],
    [2, "its own chunk"],
  ])("with %i bad pages cost %s", async (pages) => {
    const dir = tempFolder();
    const first = await open(dir);
    await goCold(first.stream, range(1, COUNT).map(messageOf));
    await first.store.close();
    const [{ runs }] = readStore(dir).S.blocks;
    flip(join(dir, "streams/S/msgs/1.blk"), 4096, pages * 4096);

    const { stream } = await open(dir, { onEvent: () => {} });
    const lost = pages === 1 ? 0 : runs[0].messages.length;
    expect((await stream.get(COUNT)).seq).toBe(COUNT);
    if (lost > 0) await expect(stream.get(1)).rejects.toMatchObject({ code: "CORRUPT" });
    await stream.repair();
    expect((await collect(stream.read())).map(shown)).toEqual(range(lost + 1, COUNT).map(messageOf));
  });
});

describe("a block of fields", () => {
  it("is read from its chunks when its footer is gone", async () => {
    const dir = tempFolder();
    const first = await open(dir);
    await goCold(first.stream, range(1, COUNT).map(messageOf));
    await first.store.close();
    const last = readStore(dir).S.blocks[0].runs.at(-1);
    truncateSync(join(dir, "streams/S/msgs/1.blk"), last.offset + last.length);

    const { stream } = await open(dir, { onEvent: () => {} });
    expect(await seqs(stream, { key: "k7" })).toEqual([7, 3007, 6007]);
    await stream.repair();
    expect((await collect(stream.read())).map(shown)).toEqual(range(1, COUNT).map(messageOf));
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
  });

  it("answers many gets at once", async () => {
    const { stream } = await open(tempFolder());
    await goCold(stream, range(1, 2000).map(messageOf));
    const found = await Promise.all(range(1, 2000).map((seq) => stream.get(seq)));
    expect(found.map(shown)).toEqual(range(1, 2000).map(messageOf));
  });

  it("is not read again for each small fetch, though the cache cannot hold a chunk", async () => {
    const { store, stream } = await open(tempFolder(), { cacheBytes: 65_536 });
    await goCold(stream, range(1, 2000).map(messageOf));
    const consumer = await stream.consumer("c", { ack: "none" });
    const [before, given] = [(await store.stats()).cache.misses, []];
    while (given.length < 1500) given.push(...(await consumer.fetch({ max: 10 })).map(shown));
    expect((await store.stats()).cache.misses - before).toBeLessThan(15);
    expect(given).toEqual(range(1, 1500).map(messageOf));
  });
});

describe("cold blocks", () => {
  it("merge by their size on disk, up to 16 times the block size", async () => {
    const { stream } = await open(tempFolder());
    await stream.update({ blockSize: 8192, cold: { afterMs: 0 } });
    for (let n = 0; n < 40; n++) await stream.append("s", `line ${n}\n`.repeat(1000));
    await stream.seal();
    await expect.poll(async () => (await sealedOf(stream)).length, { timeout: 20_000 }).toBeLessThanOrEqual(4);
    for (const { logicalBytes, fileBytes } of await sealedOf(stream))
      expect([logicalBytes <= 16 * 8192, fileBytes <= 8192]).toEqual([true, true]);
    expect(await seqs(stream)).toEqual(range(1, 40));
  });

  it("take a level with no codec as one of zstd", async () => {
    const { stream } = await open(tempFolder());
    await goCold(stream, range(1, 50).map(messageOf), { compressionLevel: 2 });
    expect(await sealedOf(stream)).toMatchObject([{ cold: true, codecs: ["zstd"] }]);
  });
});

it("a batch that asks for the fields codec is compressed at once, and keeps it when sealed", async () => {
  const { stream } = await open(tempFolder(), { compression: "producer" });
  await stream.appendBatch(range(1, 300).map(messageOf), { compression: "fields" });
  const [active] = (await stream.usage()).blocks;
  expect(active).toMatchObject({ sealed: false, codecs: ["fields"] });
  await stream.seal();
  expect(await sealedOf(stream)).toMatchObject([{ codecs: ["fields"] }]);
  expect((await collect(stream.read())).map(shown)).toEqual(range(1, 300).map(messageOf));
});
