import { describe, expect, it } from "vitest";
import { sample } from "../support/scale.js";
import { fill, noisy, range, refusal, seqs, texts } from "../support/stores.js";
import { KiB, put, RESTARTS, Rig, SYNC_MODES } from "./rig.js";

describe("delete", () => {
  it("removes a message once, and exposes the one before it on its subject", async () => {
    const rig = await Rig.open({});
    await put(rig.stream, "a b a");
    expect(await Promise.all([3, 3, 0, 4].map((seq) => rig.stream.delete(seq)))).toEqual([true, false, false, false]);
    expect(await rig.stream.last("a")).toMatchObject({ seq: 1 });
    expect(await rig.stream.state()).toMatchObject({ messages: 2, firstSeq: 1, lastSeq: 3 });
  });

  it("keeps totals right beside a purge that ends in the block after one of only removals", async () => {
    const rig = await Rig.open({ blockSize: 4 * KiB });
    await fill(rig.stream, 20);
    await rig.stream.seal();
    await rig.stream.delete(2);
    await rig.stream.appendBatch(range(21, 30).map((seq) => ({ subject: "a", data: noisy(seq, 500) })));
    expect(await Promise.all([rig.stream.delete(29), rig.stream.purge({ beforeSeq: 23 })])).toEqual([true, 21]);
    expect(await rig.live()).toEqual([...range(23, 28), 30]);
  });
});

describe("purge", () => {
  // Sequences 1 to 12, a second apart: the subjects a.x, a.y and b in turn, with the keys odd and even.
  async function twelve() {
    const rig = await Rig.open({});
    for (const seq of range(1, 12)) {
      await put(rig.stream, ["b", "a.x", "a.y"][seq % 3], { key: seq % 2 ? "odd" : "even" });
      if (seq % 5 === 0) await rig.stream.seal();
      rig.clock.jump(1000);
    }
    return rig;
  }

  it.each([
    [{ all: true }, range(1, 12)],
    [{ subject: "b" }, [3, 6, 9, 12]],
    [{ subject: "a.*", key: "odd" }, [1, 5, 7, 11]],
    [{ subject: "none" }, []],
    [{ beforeSeq: 1 }, []],
    [{ beforeSeq: 8 }, range(1, 7)],
    [{ beforeSeq: 13 }, range(1, 12)],
    [{ olderThan: 7 }, range(1, 6)],
    [{ olderThan: 7, key: "even" }, [2, 4, 6]],
    [{ keep: 5 }, range(1, 7)],
    [{ keep: 20 }, []],
    [{ keep: 3, subject: "a.>" }, [1, 2, 4, 5, 7]],
    [{ keep: 2, beforeSeq: 5 }, range(1, 4)],
    [{ keep: 10, beforeSeq: 5 }, [1, 2]],
  ])("%j removes %j", async ({ olderThan, ...options }, gone) => {
    const rig = await twelve();
    if (olderThan) options.olderThan = new Date((await rig.stream.get(olderThan)).timestamp);
    expect(await rig.stream.purge(options)).toBe(gone.length);
    const left = range(1, 12).filter((seq) => !gone.includes(seq));
    expect(await rig.live()).toEqual(left);
    await rig.crash();
    expect(await rig.live()).toEqual(left);
  });

  it.each([undefined, {}, { erase: true }, { all: false }, { beforeSeq: 14 }, { subjects: "b" }, { keep: -1 }])(
    "refuses %j and removes nothing",
    async (options) => {
      const rig = await twelve();
      await refusal(rig.stream.purge(options), "INVALID_ARGUMENT");
      expect(await rig.live()).toHaveLength(12);
    },
  );

  it("does not fail its neighbours when it is refused", async () => {
    const rig = await Rig.open({});
    await put(rig.stream, "a");
    await put(rig.stream, "a", { ttlMs: 10 });
    rig.clock.jump(10);
    const calls = [rig.stream.producer({ id: "p" }), rig.stream.purge({ beforeSeq: 99 }), rig.stream.delete(1)];
    expect((await Promise.allSettled(calls)).map(({ reason }) => reason?.code)).toEqual([
      undefined,
      "INVALID_ARGUMENT",
      undefined,
    ]);
  });
});

describe.each(sample(SYNC_MODES))("removals, with sync %s", (_, sync) => {
  it("take their turn among appends", async () => {
    const rig = await Rig.open({}, { sync });
    const [, purged] = await Promise.all([
      put(rig.stream, "a a"),
      rig.stream.purge({ all: true }),
      put(rig.stream, "a"),
    ]);
    expect([purged, await rig.live()]).toEqual([2, [3]]);
  });

  describe.each(RESTARTS)("after %s", (_, restart) => {
    it.each([
      ["a purge", (rig) => rig.stream.purge({ all: true })],
      ["deletes", (rig) => Promise.all(range(1, 100).map((seq) => rig.stream.delete(101 - seq)))],
      ["age", (rig) => rig.wait(61_000)],
    ])("numbering goes on in a stream emptied by %s", async (_, empty) => {
      const rig = await Rig.open({ blockSize: 4 * KiB, maxAgeMs: 60_000 }, { sync });
      await fill(rig.stream, 100);
      await empty(rig);
      await rig.stream.reclaim();
      await restart(rig);
      expect(await rig.stream.state()).toMatchObject({ messages: 0, bytes: 0, firstSeq: 101, lastSeq: 100 });
      expect(await put(rig.stream, "a")).toMatchObject([{ seq: 101 }]);
    });

    it("a message stays deleted when the block that recorded it has gone", async () => {
      const rig = await Rig.open({ blockSize: 4 * KiB }, { sync });
      await fill(rig.stream, 25);
      await rig.stream.seal();
      await rig.stream.delete(7);
      for (let round = 0; round < 3; round++) {
        for (const seq of range(1, 60)) await rig.stream.append("passing", noisy(seq));
        await rig.stream.purge({ subject: "passing" });
        await rig.wait();
        await restart(rig);
        expect(rig.filesHolding(noisy(7).slice(10, 40))).toHaveLength(1);
        expect(await rig.live()).toEqual(range(1, 25).filter((seq) => seq !== 7));
      }
    });

    it("a purge to the middle of a compressed block holds", async () => {
      const rig = await Rig.open({ blockSize: 256 * KiB }, { sync });
      await fill(rig.stream, 3000, { batch: 100 });
      await rig.stream.seal();
      expect(await rig.stream.purge({ beforeSeq: 2222 })).toBe(2221);
      await restart(rig);
      expect(await rig.stream.get(2221)).toBeUndefined();
      expect(await rig.live()).toEqual(range(2222, 3000));
      expect(await texts(rig.stream, { limit: 1 })).toEqual([noisy(2222)]);
    });
  });
});

describe.each(sample(SYNC_MODES, [1]))("erase, with sync %s", (_, sync) => {
  const SECRETS = ["who.ada", "ada-key", "ada-data", "ada-header"];
  const addSecret = (stream) => stream.append("who.ada", "ada-data", { key: "ada-key", headers: { h: "ada-header" } });
  const traces = (rig) => SECRETS.flatMap((secret) => rig.filesHolding(secret));
  const open = (config) => Rig.open({ compression: "none", blockSize: 4 * KiB, ...config }, { sync });

  it.each(["active", "sealed", "checkpointed"])("leaves no trace of a message that is %s", async (where) => {
    const rig = await open();
    await fill(rig.stream, 50);
    const { seq } = await addSecret(rig.stream);
    if (where !== "active") await fill(rig.stream, 50);
    await rig.stream.subjects();
    if (where === "checkpointed") await rig.reopen();
    expect(traces(rig)).not.toEqual([]);
    expect(await rig.stream.delete(seq, { erase: true })).toBe(true);
    expect(traces(rig)).toEqual([]);
    await rig.crash();
    expect(await rig.live()).toHaveLength(where === "active" ? 50 : 100);
    await rig.reopen();
    expect(traces(rig)).toEqual([]);
  });

  it.each([{ subject: "who.ada" }, { key: "ada-key" }])("of %j reaches those removed earlier", async (match) => {
    const rig = await open({ maxMessages: 190 });
    for (let round = 0; round < 4; round++) {
      await addSecret(rig.stream);
      await fill(rig.stream, 47);
    }
    await rig.stream.purge({ subject: "who.ada" });
    await rig.reopen();
    expect(traces(rig)).not.toEqual([]);
    expect(await rig.stream.purge({ ...match, erase: true })).toBe(0);
    await rig.crash();
    expect(traces(rig)).toEqual([]);
    expect(await rig.live()).toHaveLength(187);
  });
});

describe('onGap: "throw"', () => {
  const onGap = "throw";

  it.each([
    ["maxMessages", (stream) => stream.update({ maxMessages: 2 })],
    ["a purge", (stream) => stream.purge({ beforeSeq: 4 })],
    ["a purge of one subject", (stream) => stream.purge({ subject: "c" })],
  ])("reports a position that %s overtook, also after a crash", async (_, overtake) => {
    const rig = await Rig.open({});
    await put(rig.stream, "a b c d e");
    await overtake(rig.stream);
    await rig.stream.reclaim();
    await rig.crash({ checkpoint: false });
    await refusal(seqs(rig.stream, { from: 2, onGap }), "GAP");
    expect(await seqs(rig.stream, { from: 4, onGap })).toEqual([4, 5]);
    expect(await seqs(rig.stream, { onGap })).toEqual(await seqs(rig.stream));
  });

  it("takes no delete, rollup or superseded value for a gap, but does an expired tombstone", async () => {
    const rig = await Rig.open({ compaction: { tombstoneRetentionMs: 1000 } });
    await put(rig.stream, "a b c a");
    await put(rig.stream, "b", { rollup: true });
    await rig.stream.delete(3);
    await rig.stream.append("d", null);
    await put(rig.stream, "e");
    await rig.stream.compact();
    expect(await seqs(rig.stream, { from: 1, onGap })).toEqual([4, 5, 6, 7]);
    await rig.wait();
    await refusal(seqs(rig.stream, { from: 5, onGap }), "GAP");
  });

  it.each([
    ["", () => {}],
    [", though a later message had been purged before it began", (stream) => stream.purge({ subject: "late" })],
  ])("stops a read that is overtaken on its way%s", async (_, before) => {
    const rig = await Rig.open({});
    await put(rig.stream, "a a a a late a");
    await before(rig.stream);
    const reader = rig.stream.read({ onGap })[Symbol.asyncIterator]();
    expect((await reader.next()).value.seq).toBe(1);
    await rig.stream.update({ maxMessages: 2 });
    await refusal(reader.next(), "GAP");
  });

  it("lets a follower that keeps up run on while limits evict behind it", async () => {
    const rig = await Rig.open({ maxMessages: 2 });
    const reader = rig.stream.read({ onGap, follow: true, subjects: "a" })[Symbol.asyncIterator]();
    for (let round = 1; round <= 5; round++) {
      const [{ value }] = await Promise.all([reader.next(), put(rig.stream, "b a")]);
      expect(value.seq).toBe(2 * round);
    }
  });
});
