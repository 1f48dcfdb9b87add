import { cpSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { crc32 } from "node:zlib";
import { describe, expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { alter, filesIn, noisy, range, refusal, seqs, testStore, texts } from "../support/stores.js";
import { CIPHERS, envelopesOf, KEY, plant, reword } from "./support.js";

// Two to a chunk, and a sealed block of four is too small for parity, which would put the bytes right again.
const payloadOf = (name, seq) => `${name}${seq}`.padEnd(30_000, ".");

/** Streams S and T, alike in every length: 1-4 in block 1 and 5-8 in block 2, both sealed, and 9-12 in block 3. */
async function makeTwins(encryption) {
  const { dir, store } = await testStore({ encryption });
  for (const name of ["S", "T"]) {
    const stream = await store.stream(name, { blockSize: 128 * 1024 });
    for (const seq of range(1, 12)) {
      await stream.append("s", payloadOf(name, seq));
      if (seq === 4 || seq === 8) await stream.seal();
    }
    for (const consumer of ["one", "two"]) {
      const [delivery] = await (await stream.consumer(consumer)).fetch({ max: 1 });
      await delivery.ack();
    }
  }
  await store.close();
  return filesIn(dir);
}

const twinFiles = {};

/** A closed copy of the twins. */
async function twinStreams(encryption) {
  twinFiles[encryption.cipher] ??= await makeTwins(encryption);
  const fixture = await testStore();
  await fixture.store.close();
  for (const [path, bytes] of twinFiles[encryption.cipher]) {
    mkdirSync(dirname(join(fixture.dir, path)), { recursive: true });
    writeFileSync(join(fixture.dir, path), bytes);
  }
  const { open } = fixture;
  return Object.assign(fixture, {
    open: () => open({ encryption }),
    twinPath: (...names) => join(fixture.dir, "streams", "T", ...names),
  });
}

/** Exactly these sequences are refused, every other is as it was written, and verify says so. */
async function expectLost(stream, lost) {
  for (const seq of range(1, 12)) {
    if (lost.includes(seq)) await refusal(stream.get(seq), "CORRUPT");
    else expect((await stream.get(seq))?.text() === payloadOf("S", seq), `message ${seq}`).toBe(true);
  }
  await refusal(seqs(stream), "CORRUPT");
  expect((await stream.verify()).ok).toBe(false);
}

const invert = (stored, at) => Buffer.from(stored).map((byte, i) => (i === at ? byte ^ 1 : byte));

describe.each(sample(CIPHERS))("under %s", (cipher) => {
  const encryption = { key: KEY, cipher };

  describe.each([
    ["a chunk", 1, [1, 2], [3, 4]],
    ["a frame", 3, [9], [10]],
  ])("%s with its checksum made right", (_, index, first, second) => {
    describe.each(["with", "without"])("%s the checkpoint", (checkpoint) => {
      const change = async (how) => {
        const fixture = await twinStreams(encryption);
        const path = fixture.blockPath(index);
        how(path, envelopesOf(path), fixture);
        if (checkpoint === "without") rmSync(fixture.streamPath("checkpoint"));
        return fixture.open();
      };

      it.each([
        ["nonce", () => 0],
        ["ciphertext", (length) => length - 20],
        ["tag", (length) => length - 1],
      ])("is CORRUPT if its %s is altered", async (_, where) => {
        const stream = await change((path, [{ offset, stored }]) =>
          plant(path, offset, invert(stored, where(stored.length))),
        );
        await expectLost(stream, first);
      });

      it("is CORRUPT if it changes places with the next", async () => {
        const stream = await change((path, [a, b]) => {
          plant(path, a.offset, b.stored);
          plant(path, a.offset + b.length, a.stored);
        });
        await expectLost(stream, [...first, ...second]);
      });

      it("is CORRUPT if it comes from the same place in another stream", async () => {
        const stream = await change((path, [{ offset, length }], { twinPath }) => {
          const [foreign] = envelopesOf(twinPath("msgs", `${index}.blk`));
          expect(foreign).toMatchObject({ offset, length });
          plant(path, offset, foreign.stored);
        });
        await expectLost(stream, first);
      });
    });
  });

  it("a chunk from the same place in another block is CORRUPT", async () => {
    const fixture = await twinStreams(encryption);
    const [{ offset, stored }] = envelopesOf(fixture.blockPath(2));
    plant(fixture.blockPath(1), offset, stored);
    await expectLost(await fixture.open(), [1, 2]);
  });

  it("an altered last frame is CORRUPT, not a torn tail", async () => {
    const fixture = await twinStreams(encryption);
    const { offset, stored } = envelopesOf(fixture.blockPath(3)).at(-1);
    plant(fixture.blockPath(3), offset, invert(stored, 100));
    rmSync(fixture.streamPath("checkpoint"));
    const stream = await fixture.open();
    await refusal(seqs(stream), "CORRUPT");
    expect(fixture.eventsOf("trimmed")).toEqual([]);
    expect((await stream.append("s", "next")).seq).toBeGreaterThan(12);
    expect((await stream.verify()).ok).toBe(false);
  });

  it("a frame repeated at the end is reported, and not read twice", async () => {
    const fixture = await twinStreams(encryption);
    const { offset, length, stored } = envelopesOf(fixture.blockPath(3)).at(-1);
    plant(fixture.blockPath(3), offset + length, stored);
    const stream = await fixture.open();
    expect(await seqs(stream, { onDamage() {} })).toEqual(range(1, 12));
    expect((await stream.verify()).ok).toBe(false);
  });

  describe.each(["with", "without"])("%s the checkpoint, a whole block", (checkpoint) => {
    const open = (fixture) => {
      if (checkpoint === "without") rmSync(fixture.streamPath("checkpoint"));
      return fixture.open();
    };

    it("from another index is CORRUPT", async () => {
      const fixture = await twinStreams(encryption);
      cpSync(fixture.blockPath(1), fixture.blockPath(2));
      await expectLost(await open(fixture), range(5, 8));
    });

    it("from another stream is CORRUPT", async () => {
      const fixture = await twinStreams(encryption);
      cpSync(fixture.twinPath("msgs", "2.blk"), fixture.blockPath(2));
      await expectLost(await open(fixture), range(5, 8));
    });

    it("that is deleted is CORRUPT", async () => {
      const fixture = await twinStreams(encryption);
      rmSync(fixture.blockPath(1));
      await expectLost(await open(fixture), range(1, 4));
    });

    it.each([1, 2])("in clear, from before the store was encrypted, is CORRUPT (block %i)", async (index) => {
      // Smaller blocks would soon be merged, and a file at a merged block's number is ignored.
      const fixture = await testStore({}, { blockSize: 4096 });
      await fixture.stream.append("s", noisy(1, 3000));
      await fixture.stream.seal();
      await fixture.stream.append("s", noisy(2, 3000));
      const backup = tempFolder();
      await fixture.store.backup(backup);
      await fixture.store.encrypt(encryption);
      await fixture.store.close();
      cpSync(join(backup, "streams", "S", "msgs", `${index}.blk`), fixture.blockPath(index));
      if (checkpoint === "without") rmSync(fixture.streamPath("checkpoint"));
      await refusal((await fixture.open({ encryption })).get(index), "CORRUPT");
    });
  });

  it("a floor raised in a block's headers removes nothing", async () => {
    const fixture = await twinStreams(encryption);
    alter(fixture.blockPath(3), (bytes) => {
      for (const header of [bytes.subarray(0, 132), bytes.subarray(132, 264)]) {
        header.writeUInt32LE(9, 88);
        header.writeUInt32LE(crc32(header.subarray(0, 128)), 128);
      }
    });
    rmSync(fixture.streamPath("checkpoint"));
    const stream = await fixture.open();
    expect(await seqs(stream, { to: 8 })).toEqual(range(1, 8));
    expect((await stream.verify()).ok).toBe(false);
  });

  it("a trailer that gives another section as the index hides no message", async () => {
    const fixture = await testStore({ encryption });
    // The list of subjects then has the bytes of an index with no chunks.
    await fixture.stream.append("ab", "kept");
    await fixture.stream.seal();
    const stream = await fixture.reopen(() =>
      alter(fixture.blockPath(1), (bytes) => {
        const trailer = bytes.subarray(-156);
        trailer.copy(trailer, 4, 0, 4);
        trailer.writeUInt32LE(crc32(bytes.subarray(0, -4)), 152);
      }),
    );
    expect(await texts(stream)).toEqual(["kept"]);
    expect((await stream.verify()).damage).toMatchObject([{ healable: true }]);
  });

  it("an older copy of a rewritten block does not bring an erased message back", async () => {
    const fixture = await twinStreams(encryption);
    const older = readFileSync(fixture.blockPath(1));
    await (await fixture.open()).delete(2, { erase: true });
    const stream = await fixture.reopen(() => alter(fixture.blockPath(1), () => older));
    expect(await seqs(stream)).toEqual([1, ...range(3, 12)]);
  });

  it("a checkpoint that is altered or from another stream is rebuilt", async () => {
    const fixture = await twinStreams(encryption);
    const path = fixture.streamPath("checkpoint");
    const [{ offset, stored }] = envelopesOf(path);
    plant(path, offset, invert(stored, 20));
    expect(await seqs(await fixture.open())).toEqual(range(1, 12));
    expect(await seqs(await fixture.reopen(() => cpSync(fixture.twinPath("checkpoint"), path)))).toEqual(range(1, 12));
    expect(fixture.eventsOf("healed")).toMatchObject([{ file: path }, { file: path }]);
  });

  it.each([
    ["another consumer's", ({ streamPath }, path) => cpSync(streamPath("consumers", "two"), path)],
    ["another stream's", ({ twinPath }, path) => cpSync(twinPath("consumers", "one"), path)],
    [
      "altered in its last record",
      (_, path) => {
        const { offset, stored } = envelopesOf(path).at(-1);
        plant(path, offset, invert(stored, 13));
      },
    ],
  ])("a journal that is %s is CORRUPT", async (_, change) => {
    const fixture = await twinStreams(encryption);
    change(fixture, fixture.streamPath("consumers", "one"));
    const stream = await fixture.open();
    await refusal(stream.consumer("one"), "CORRUPT");
    expect(await (await stream.consumer("two")).state()).toMatchObject({ ackFloor: 1 });
  });

  it("a config in clear is CORRUPT", async () => {
    const fixture = await twinStreams(encryption);
    reword(fixture.streamPath("meta.json"), (fields) =>
      Object.assign(fields, { salt: undefined, sealedConfig: undefined, config: { maxMessages: 1 } }),
    );
    await refusal(fixture.open(), "CORRUPT");
  });

  it("a stream's folder under another name is CORRUPT, and sound again under its own", async () => {
    const fixture = await twinStreams(encryption);
    rmSync(fixture.streamPath(), { recursive: true });
    renameSync(fixture.twinPath(), fixture.streamPath());
    await refusal(fixture.open(), "CORRUPT");
    renameSync(fixture.streamPath(), fixture.twinPath());
    expect(await seqs(await fixture.store.stream("T"))).toEqual(range(1, 12));
  });

  it("store.json cannot be made to accept plain files again", async () => {
    const fixture = await twinStreams(encryption);
    reword(join(fixture.dir, "store.json"), (fields) => Object.assign(fields.encryption, { converting: true }));
    await refusal(fixture.open(), "CORRUPT");
  });

  it("a whole store that is rolled back goes undetected, as the manual says", async () => {
    const fixture = await testStore({ encryption });
    const earlier = tempFolder();
    await fixture.stream.append("s", "earlier");
    await (await fixture.reopen(() => cpSync(fixture.dir, earlier, { recursive: true }))).append("s", "later");
    const stream = await fixture.reopen(() => cpSync(earlier, fixture.dir, { recursive: true }));
    expect(await texts(stream)).toEqual(["earlier"]);
    expect((await stream.verify()).ok).toBe(true);
  });
});
