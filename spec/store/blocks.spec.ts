import { execFileSync } from "node:child_process";
import { existsSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { IS_LONG } from "../support/scale.js";
import { collect, filesHolding, fill, noisy, range, testStore, texts } from "../support/stores.js";
import { watchedDisk } from "../support/watched-disk.js";

const du = (path) => Number.parseInt(execFileSync("du", ["-sB1", path], { encoding: "utf8" }), 10);
const repetitive = (count) =>
  range(1, count).map((n) => ({ subject: "s", data: `the same words again and again, ${n}. `.repeat(8) }));
const codecsOf = async (stream) =>
  (await stream.usage()).blocks.filter(({ messages }) => messages > 0).map(({ codecs }) => codecs.join("+"));

describe("blocks", () => {
  it("close when the next batch would pass 8 MiB, and are sealed in the background", async () => {
    const fixture = await testStore();
    const message = { subject: "WITH_COMPRESSION", data: "x".repeat(32) };
    await fixture.stream.appendBatch(Array(107_000).fill(message));
    await Promise.all(range(1, 600).map(() => fixture.stream.append(message.subject, message.data)));
    const { blocks } = await fixture.stream.usage();
    expect(blocks).toMatchObject([
      { index: 1, sealed: true, messages: 107_546, logicalBytes: 107_546 * 78, codecs: ["s2"] },
      { index: 2, sealed: false, messages: 54 },
    ]);
    expect(fixture.eventsOf("sealed")).toEqual([
      {
        type: "sealed",
        stream: "S",
        index: 1,
        logicalBytes: 107_546 * 78,
        fileBytes: statSync(fixture.blockPath(1)).size,
      },
    ]);
  });

  it("give a batch larger than the block size one of its own", async () => {
    const { stream } = await testStore({}, { blockSize: 4096 });
    await stream.append("s", "small");
    await fill(stream, 100, { batch: 100 });
    await stream.append("s", "small");
    expect((await stream.usage()).blocks.map(({ messages }) => messages)).toEqual([1, 100, 1]);
  });

  it.runIf(IS_LONG)("hold a message of the largest size", async () => {
    const fixture = await testStore({}, { maxMessageSize: 64 * 2 ** 20 });
    const data = Buffer.alloc(64 * 2 ** 20, noisy(1, 100_000));
    await fixture.stream.append("s", data);
    await fixture.stream.seal();
    await fixture.reopen();
    expect(data.equals((await fixture.stream.get(1)).data)).toBe(true);
  });

  it("are stored raw when they do not shrink", async () => {
    const { stream } = await testStore();
    await stream.append("s", crypto.getRandomValues(new Uint8Array(60_000)));
    await stream.seal();
    expect(await codecsOf(stream)).toEqual(["none"]);
  });

  it("keep their codec when the setting changes, until recompress", async () => {
    const fixture = await testStore({}, { compression: "none" });
    for (const compression of ["s2", "zstd", "gzip"]) {
      await fixture.stream.appendBatch(repetitive(200));
      await fixture.stream.seal();
      await fixture.stream.update({ compression });
    }
    await fixture.stream.reclaim();
    await fixture.reopen();
    expect(await codecsOf(fixture.stream)).toEqual(["none", "s2", "zstd"]);
    const [before, progress] = [await texts(fixture.stream), []];
    await fixture.stream.recompress({ onProgress: (...step) => progress.push(step) });
    expect(await codecsOf(fixture.stream)).toEqual(["gzip", "gzip", "gzip"]);
    expect(progress.at(-1)).toEqual([3, 3]);
    expect(await texts(fixture.stream)).toEqual(before);
  });

  it("are recompressed when only the level changes", async () => {
    const { stream } = await testStore();
    await stream.appendBatch(repetitive(200));
    await stream.seal();
    const outdated = async () => (await stream.usage()).blocks[0].outdated;
    await stream.update({ compressionLevel: 1 });
    expect(await outdated()).toBe(false);
    await stream.update({ compressionLevel: 2 });
    expect(await outdated()).toBe(true);
    await stream.recompress();
    expect(await outdated()).toBe(false);
  });
});

describe("the three places to set compression", () => {
  const CODECS = ["s2", "snappy", "lz4", "zstd", "gzip"];

  it.each([...CODECS, "none", "producer"])(
    "with %s on the stream or the store, for every codec of a batch",
    async (setting) => {
      for (const onStream of [true, false]) {
        const fixture = await testStore({ compression: onStream ? "lz4" : setting });
        for (const compression of [undefined, ...CODECS]) {
          const stream = await fixture.store.stream(`in_${compression}`, onStream ? { compression: setting } : {});
          const messages = repetitive(50);
          await stream.appendBatch(messages, { compression });
          const sealed = setting === "producer" ? (compression ?? "none") : setting;
          expect(await codecsOf(stream)).toEqual([compression ? sealed : "none"]);
          expect(await texts(stream)).toEqual(messages.map(({ data }) => data));
          await stream.seal();
          expect(await codecsOf(stream)).toEqual([sealed]);
          expect(await texts(stream)).toEqual(messages.map(({ data }) => data));
        }
      }
    },
  );

  it("mix in one block, and survive a rewrite", async () => {
    const fixture = await testStore({}, { compression: "producer" });
    await Promise.all(
      [undefined, "zstd", "lz4"].map((compression) => fixture.stream.appendBatch(repetitive(50), { compression })),
    );
    await fixture.stream.delete(75);
    await fixture.stream.reclaim();
    await fixture.reopen();
    expect(await codecsOf(fixture.stream)).toEqual(["none+lz4+zstd"]);
    expect(await collect(fixture.stream.read())).toHaveLength(149);
  });

  it("compress a batch in the active block already", async () => {
    const { stream, dir } = await testStore();
    await stream.appendBatch(repetitive(50), { compression: "gzip" });
    expect(filesHolding(dir, repetitive(1)[0].data)).toEqual([]);
  });
});

describe("usage", () => {
  it("counts logical bytes as JetStream does", async () => {
    const { stream } = await testStore();
    await stream.append("a.é", "héllo", { key: "k", headers: { A: ["1", "22"] } });
    const expected = 30 + 4 + 1 + 6 + 4 + "NATS/1.0\r\nA: 1\r\nA: 22\r\n\r\n".length;
    expect((await stream.usage()).logicalBytes).toBe(expected);
    await stream.seal();
    await stream.delete(1);
    expect(await stream.state()).toMatchObject({ messages: 0, bytes: 0, firstSeq: 2, lastSeq: 1 });
  });

  it.skipIf(process.platform !== "linux")("equals du, strays included", async () => {
    const fixture = await testStore({}, { blockSize: 100_000 });
    await fill(fixture.stream, 3000);
    await fill(await fixture.store.stream("T"), 5);
    await fixture.stream.consumer("c");
    writeFileSync(fixture.streamPath("stray"), Buffer.alloc(5000));
    writeFileSync(join(fixture.dir, "stray"), "x");
    await fixture.store.close();
    const reader = await FileStore.open(fixture.dir, { readOnly: true });
    const usage = await reader.usage();
    await reader.close();
    expect(usage.diskBytes).toBe(du(fixture.dir));
    expect(usage.streams[0]).toMatchObject({
      name: "S",
      messages: 3000,
      diskBytes: du(fixture.streamPath()),
      leftoverBytes: du(fixture.streamPath("stray")),
    });
    expect(usage.streams[0].blocks.map(({ diskBytes }) => diskBytes)).toEqual(
      fixture.blockFiles().map((name) => du(fixture.streamPath("msgs", name))),
    );
    expect((await FileStore.physicalUsage(fixture.dir)).diskBytes).toBe(usage.diskBytes);
  });
});

describe("streams", () => {
  it("are listed, configured, deleted and made anew", async () => {
    const fixture = await testStore({}, { maxMessages: 5, subjects: ["s.>"] });
    const { id } = fixture.stream;
    expect(await fixture.store.stream("S", { maxMessages: null, maxAgeMs: 10 })).toBe(fixture.stream);
    await fixture.store.stream("Ä");
    await fixture.reopen();
    expect([fixture.stream.id, fixture.stream.config]).toEqual([id, { subjects: ["s.>"], maxAgeMs: 10 }]);
    expect(await fixture.store.streamNames()).toEqual(["S", "Ä"]);
    await fixture.stream.append("s.a", "x");
    expect([await fixture.store.deleteStream("S"), await fixture.store.deleteStream("S")]).toEqual([true, false]);
    expect(existsSync(fixture.streamPath())).toBe(false);
    await expect(fixture.stream.append("s.a", "x")).rejects.toMatchObject({ code: "CLOSED" });
    const again = await fixture.store.stream("S");
    expect(again.id).not.toBe(id);
    expect(await again.state()).toEqual({ messages: 0, bytes: 0, firstSeq: 0, lastSeq: 0 });
  });

  it.runIf(IS_LONG)("share a ceiling of open files, and leave none open", async () => {
    const disk = watchedDisk();
    const { store } = await testStore({ sync: { intervalMs: 60_000 } }, undefined, { disk });
    const streams = await Promise.all(range(1, 150).map((n) => store.stream(`s${n}`)));
    await Promise.all(streams.map((stream) => stream.append("s", stream.name)));
    expect(await Promise.all(streams.map(async (stream) => (await stream.get(1)).text()))).toEqual(
      streams.map(({ name }) => name),
    );
    await store.close();
    expect(disk.mostOpenFiles).toBeLessThanOrEqual(96);
    expect(disk.openFiles).toBe(0);
  });
});
