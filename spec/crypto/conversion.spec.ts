import { existsSync, rmSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { readStore } from "../format/reader/store.js";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { alter, collect, filesHolding, fill, flip, range, refusal, seqs, testStore } from "../support/stores.js";
import { CIPHERS, confide, KEY, MARK, MARKED_CONFIG, OTHER_KEY } from "./support.js";

async function plainStore(options = {}) {
  const fixture = await testStore(options, MARKED_CONFIG);
  await confide(fixture.stream);
  await fixture.stream.delete(10);
  return fixture;
}

/** Starts to encrypt, and aborts after the first block. */
async function stopHalfway(store, encryption) {
  const [controller, reason] = [new AbortController(), new Error("enough")];
  const onProgress = (done) => done > 0 && controller.abort(reason);
  await expect(store.encrypt(encryption, { signal: controller.signal, onProgress })).rejects.toBe(reason);
}

describe.each(sample(CIPHERS, [1]))("encrypt with %s", (cipher) => {
  const encryption = { key: KEY, cipher };

  /** Nothing is in clear, and the second reader, which takes no plain file, reads all of it. */
  async function expectConverted({ store, dir }) {
    await store.close();
    expect(filesHolding(dir, MARK)).toEqual([]);
    expect(readStore(dir, encryption)).toHaveProperty("S");
    await refusal(FileStore.open(dir), "KEY_REQUIRED");
  }

  it("leaves nothing in clear when it resolves, and keeps messages, config, ids, producers and consumers", async () => {
    const fixture = await plainStore();
    await confide(await fixture.store.stream("UNOPENED", MARKED_CONFIG));
    await fixture.stream.subjects();
    const before = await collect(fixture.stream.read());
    const newest = () => fixture.streamPath("msgs", fixture.blockFiles().at(-1));
    await fixture.reopen(() => alter(newest(), (bytes) => Buffer.concat([bytes, Buffer.from(MARK)])));
    expect(filesHolding(fixture.streamPath("trimmed"), MARK)).toHaveLength(1);

    const progress = [];
    await fixture.store.encrypt(encryption, { onProgress: (done, total) => progress.push(done / total) });
    expect(filesHolding(fixture.dir, MARK)).toEqual([]);
    expect(progress).toEqual(progress.toSorted((a, b) => a - b));
    expect(progress.at(-1)).toBe(1);
    await expectConverted(fixture);

    const stream = await fixture.open({ encryption: { key: KEY } });
    expect(await collect(stream.read())).toEqual(before);
    expect(stream.config).toEqual(MARKED_CONFIG);
    expect(await stream.append(`${MARK}.x`, "", { id: `${MARK}-id-10` })).toEqual({ seq: 10, duplicate: true });
    expect((await stream.producer({ id: `${MARK}-producer` })).cursor).toBe(`${MARK}-cursor`);
    expect(await (await stream.consumer("worker")).state()).toMatchObject({ ackFloor: 3 });
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    expect(fixture.eventsOf("error")).toEqual([]);
  });

  it("leaves nothing of removed messages, or of an emptied stream, in clear", async () => {
    const fixture = await plainStore();
    await fixture.stream.purge({ all: true });
    await fixture.store.encrypt(encryption);
    await expectConverted(fixture);
    expect(await (await fixture.open({ encryption })).state()).toMatchObject({ messages: 0, lastSeq: 62 });
  });

  it.each(["always", { intervalMs: 5 }])(
    "goes on beside appends, reads, acks and new streams (sync: %j)",
    async (sync) => {
      const fixture = await plainStore({ sync });
      const { store, stream } = fixture;
      const [before] = await Promise.all([
        seqs(stream, { to: 62 }),
        store.encrypt(encryption),
        confide(stream),
        store.stream("NEW", MARKED_CONFIG).then(confide),
      ]);
      expect(before).toHaveLength(61);
      await expectConverted(fixture);
      expect(await seqs(await fixture.open({ encryption }))).toEqual([...before, ...range(63, 124)]);
      expect(fixture.eventsOf("error")).toEqual([]);
    },
  );

  it("finishes though a stream is deleted meanwhile", async () => {
    const fixture = await plainStore();
    await confide(await fixture.store.stream("DOOMED", MARKED_CONFIG));
    const deletions = [];
    const onProgress = () => deletions.length === 0 && deletions.push(fixture.store.deleteStream("DOOMED"));
    await fixture.store.encrypt(encryption, { onProgress });
    expect(await Promise.all(deletions)).toEqual([true]);
    await expectConverted(fixture);
  });

  it("needs the secret from its first step, and resumes when the store is opened with it", async () => {
    const fixture = await plainStore();
    const before = await collect(fixture.stream.read());
    await stopHalfway(fixture.store, encryption);
    await fixture.store.close();
    expect(filesHolding(fixture.dir, MARK)).not.toEqual([]);
    await refusal(fixture.open(), "KEY_REQUIRED");

    const reader = await fixture.open({ encryption, readOnly: true });
    expect(await collect(reader.read())).toEqual(before);
    expect(new Set((await reader.usage()).blocks.map(({ encrypted }) => encrypted))).toEqual(new Set([true, false]));
    expect(await collect((await fixture.reopen(undefined, { encryption })).read())).toEqual(before);
    await expectConverted(fixture);
  });

  it("resumes when it is called again with the same secret, and refuses another", async () => {
    const fixture = await plainStore();
    await stopHalfway(fixture.store, encryption);
    const error = await refusal(fixture.store.encrypt({ key: OTHER_KEY }), "INVALID_ARGUMENT");
    expect(error.message).toContain("rotateKey");
    await fixture.store.encrypt(encryption);
    await fixture.store.encrypt(encryption);
    await expectConverted(fixture);
  });

  it("stops when the store closes, and loses nothing", async () => {
    const fixture = await plainStore();
    const before = await collect(fixture.stream.read());
    await refusal(fixture.store.encrypt(encryption, { onProgress: () => void fixture.store.close() }), "CLOSED");
    expect(await collect((await fixture.reopen(undefined, { encryption })).read())).toEqual(before);
    await expectConverted(fixture);
  });

  it("writes no backup in clear while it is unfinished", async () => {
    const { store } = await plainStore();
    await stopHalfway(store, encryption);
    const dir = tempFolder();
    expect((await refusal(store.backup(dir), "INVALID_ARGUMENT")).message).toContain("encrypt");
    expect(filesHolding(dir, MARK)).toEqual([]);
  });

  it.each([
    ["a block", ({ blockPath }) => flip(blockPath(1), 400)],
    ["a journal", ({ streamPath }) => flip(streamPath("consumers", "worker"), 150)],
    ["the config", ({ streamPath }) => ["meta.json", "meta.json.copy"].map((name) => rmSync(streamPath(name)))],
  ])("stops at damage to %s, and finishes after a repair", async (_, damage) => {
    const fixture = await plainStore();
    await fixture.stream.seal();
    await fixture.reopen(() => damage(fixture));
    await refusal(fixture.store.encrypt(encryption), "CORRUPT");
    const stream = await fixture.reopen(undefined, { encryption });
    expect(fixture.eventsOf("error")).toMatchObject([{ error: { code: "CORRUPT" } }]);
    await stream.repair();
    await fixture.store.encrypt(encryption);
    await expectConverted(fixture);
  });

  it("converts a stream that fills its maxDiskBytes", async () => {
    const fixture = await testStore({}, { maxDiskBytes: 256 * 1024 });
    for (const _ of range(1, 10)) await fill(fixture.stream, 40, { length: 1000 });
    await fixture.store.encrypt(encryption);
    expect((await fixture.stream.usage()).diskBytes).toBeLessThanOrEqual(256 * 1024);
    await expectConverted(fixture);
    expect(existsSync(fixture.blockPath(1))).toBe(false);
  });

  it("makes a reader that has no secret ask for one, not report damage", async () => {
    const fixture = await plainStore();
    const events = [];
    const reader = await FileStore.open(fixture.dir, { readOnly: true, onEvent: (event) => events.push(event) });
    const stream = await reader.stream("S");
    await fixture.store.encrypt(encryption);
    await refusal(seqs(stream), "KEY_REQUIRED");
    await refusal(reader.stream("S"), "KEY_REQUIRED");
    await refusal(reader.encrypt(encryption), "READ_ONLY");
    await reader.close();
    expect(events).toEqual([]);
  });
});
