// What a sealed block's index and dictionary must never cost: room that a budget has not set aside, or sound messages.

import { readFileSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { BinaryFile } from "../../format/reader/containers.js";
import { readStore } from "../../format/reader/store.js";
import { sample } from "../../support/scale.js";
import { filesHolding, flip, noisy, range, refusal, seqs, testStore } from "../../support/stores.js";

describe("a stream whose index is as large as its messages", () => {
  const MAX_DISK_BYTES = 1024 * 1024;
  const keyOf = (n) => [...noisy(n, 64)].reverse().join("");

  /** Appends until the budget refuses or 15,000 messages are in, and returns the last sequence. */
  async function fillUp(stream) {
    for (let last = 0; last < 15_000; last += 200) {
      const batch = range(last + 1, last + 200).map((n) => ({ subject: "s", key: keyOf(n), data: "" }));
      const error = await stream.appendBatch(batch).then(
        () => undefined,
        (thrown) => thrown,
      );
      if (error?.code === "STREAM_FULL") return last;
      if (error) throw error;
    }
    return 15_000;
  }

  it.each(
    sample([
      ["its own", "new", {}, { maxDiskBytes: MAX_DISK_BYTES }],
      ["the store's", "new", { maxDiskBytes: MAX_DISK_BYTES }, {}],
      ["the store's", "old", { maxDiskBytes: MAX_DISK_BYTES }, {}],
    ]),
  )("can be sealed and erased at %s budget (discard: %s)", async (_, discard, options, config) => {
    const fixture = await testStore(options, { ...config, discard, compression: "none" });
    const last = await fillUp(fixture.stream);
    await fixture.stream.seal();
    for (const seq of [last, last - 1000]) {
      expect(await fixture.stream.delete(seq, { erase: true })).toBe(true);
      expect(filesHolding(fixture.dir, keyOf(seq))).toEqual([]);
    }
    expect(fixture.eventsOf("error")).toEqual([]);
    const stream = await fixture.reopen();
    expect((await stream.last("s", { key: keyOf(last - 1) })).seq).toBe(last - 1);
    expect(await stream.subjects()).toEqual(new Map([["s", (await stream.state()).messages]]));
    expect((await stream.verify()).ok).toBe(true);
    await fixture.store.close();
    expect(readStore(fixture.dir).S.messages.at(-1).key).toBe(keyOf(last - 1));
  });

  it("can be recompressed and go cold at a full budget", async () => {
    const fixture = await testStore({}, { maxDiskBytes: MAX_DISK_BYTES, discard: "new", compression: "none" });
    const { stream } = fixture;
    const last = await fillUp(stream);
    await stream.seal();
    const sealed = async () => (await stream.usage()).blocks.filter((block) => block.sealed);
    await stream.update({ compression: "lz4" });
    await stream.recompress();
    expect((await sealed()).filter(({ outdated }) => outdated)).toEqual([]);
    fixture.now += 1000;
    await stream.update({ cold: { afterMs: 1 } });
    await expect.poll(async () => (await sealed()).every(({ cold }) => cold), { timeout: 20_000 }).toBe(true);
    expect((await stream.usage()).diskBytes).toBeLessThanOrEqual(MAX_DISK_BYTES);
    expect([(await stream.last("s", { key: keyOf(1) })).seq, (await stream.state()).messages]).toEqual([1, last]);
    expect(fixture.eventsOf("error")).toEqual([]);
  });
});

it("keeps to its budget when the cold codec is the weaker one, and goes on once there is room", async () => {
  const maxDiskBytes = 256 * 1024;
  const fixture = await testStore({}, { maxDiskBytes, discard: "new", compression: "gzip" });
  const { stream } = fixture;
  // Text with only two letters shrinks much more in gzip than in lz4.
  const textOf = (seed) => Buffer.from(noisy(seed, 20_000)).map((byte) => 97 + (byte & 1));
  for (let round = 0; round < 20; round++) {
    await stream.append("s", textOf(round));
    await stream.seal();
  }
  const isCold = async () => (await stream.usage()).blocks.every(({ sealed, cold }) => cold || !sealed);
  fixture.now += 1000;
  await stream.update({ cold: { afterMs: 1, compression: "lz4" } });
  await expect.poll(() => fixture.eventsOf("error")[0]?.error.code, { timeout: 20_000 }).toBe("STREAM_FULL");
  expect((await stream.usage()).diskBytes).toBeLessThanOrEqual(maxDiskBytes);
  expect([await isCold(), (await stream.state()).messages]).toEqual([false, 20]);
  await stream.update({ maxDiskBytes: 10 * maxDiskBytes });
  await expect.poll(isCold, { timeout: 20_000 }).toBe(true);
});

describe("a dictionary that could not be read for a while", () => {
  /** A read fails on both copies, and then the file is sound again. */
  async function afterTrouble() {
    const fixture = await testStore();
    const data = (n) => JSON.stringify({ id: noisy(n, 20), status: "created", currency: "EUR" });
    await fixture.stream.appendBatch(range(1, 3000).map((n) => ({ subject: "s", data: data(n) })));
    await fixture.stream.seal();
    const path = fixture.blockPath(1);
    const sound = readFileSync(path);
    const envelopes = (type) => new BinaryFile(sound).envelopes().filter(({ stored }) => stored[0] === type);
    await fixture.reopen(() => {
      for (const { offset } of envelopes(5)) flip(path, offset + 12);
    });
    await refusal(fixture.stream.get(1500), "CORRUPT");
    writeFileSync(path, sound);
    return { stream: fixture.stream, path, envelopes };
  }

  it("is read again", async () => {
    const { stream } = await afterTrouble();
    expect(await seqs(stream)).toEqual(range(1, 3000));
  });

  it("does not make repair give up sound chunks", async () => {
    const { stream, path, envelopes } = await afterTrouble();
    flip(path, envelopes(4)[3].offset + 12);
    flip(path, -100);
    const { lost } = await stream.repair();
    expect(lost).toHaveLength(1);
    expect(await seqs(stream)).toEqual([...range(1, lost[0].firstSeq - 1), ...range(lost[0].lastSeq + 1, 3000)]);
  });
});

it("erases from a compressed batch that has no room to take the stream's weaker codec", async () => {
  const { stream, dir } = await testStore({}, { discard: "new", blockSize: 16 * 1024 });
  for (const n of range(1, 40)) await stream.append("a", noisy(n, 1000 + n));
  await stream.seal();
  const texts = range(41, 48).map((n) => `<${n}>${"repeated ".repeat(100)}`);
  await stream.appendBatch(
    texts.map((data) => ({ subject: "a", data })),
    { compression: "s2" },
  );
  await stream.update({ compression: "none", maxDiskBytes: 64 * 1024 });
  expect(await stream.delete(41, { erase: true })).toBe(true);
  await stream.seal();
  expect(filesHolding(dir, "<41>")).toEqual([]);
  for (const n of range(42, 48)) expect((await stream.get(n)).text()).toBe(texts[n - 41]);
});
