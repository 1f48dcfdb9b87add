import { describe, expect, it } from "vitest";
import { Random } from "../support/random.js";
import { IS_LONG, sample } from "../support/scale.js";
import { collect, noisy, range, refusal, seqs } from "../support/stores.js";
import { crashAtEveryStep, DAY, KiB, put, RESTARTS, Rig, SYNC_MODES } from "./rig.js";

/** Appends `count` values over `keys` keys in turn. */
async function cycle(stream, count, keys, { batch = 10, length = 100 } = {}) {
  const { lastSeq } = await stream.state();
  const message = (seq) => ({ subject: "a", key: `k${seq % keys}`, data: noisy(seq, length) });
  const firsts = range(0, count / batch - 1).map((at) => lastSeq + 1 + at * batch);
  await Promise.all(firsts.map((first) => stream.appendBatch(range(first, first + batch - 1).map(message))));
}

describe.each(sample(SYNC_MODES))("compaction, with sync %s", (_, sync) => {
  it.each(RESTARTS)("keeps the newest of each subject and key just as it was, through %s", async (_, restart) => {
    const rig = await Rig.open({ compaction: { minDirtyRatio: 1 }, blockSize: 4 * KiB }, { sync });
    const random = new Random(4);
    for (const seq of range(1, 300)) {
      const options = { key: random.pick([undefined, "", "x", "x y", "é"]), headers: { n: `${seq}` } };
      await rig.stream.append(random.pick(["a", "a.x", "b"]), random.pick([noisy(seq), "", null]), options);
      rig.clock.jump(3);
    }
    const all = await collect(rig.stream.read());
    const newest = all.filter((one) => one === all.findLast((x) => x.subject === one.subject && x.key === one.key));
    expect(newest).toHaveLength(15);
    await rig.stream.compact();
    await restart(rig);
    const plain = (message) => ({ ...message, data: message.text() });
    expect((await collect(rig.stream.read())).map(plain)).toEqual(newest.map(plain));
  });

  it("runs beside appends and reads, which never miss a key", async () => {
    const rig = await Rig.open({ compaction: { minDirtyRatio: 0 }, blockSize: 4 * KiB }, { sync });
    await cycle(rig.stream, 40, 40);
    for (let round = 0; round < 25; round++) {
      const lookups = range(0, 39).map((at) => rig.stream.last("a", { key: `k${at}` }));
      const [found, read] = await Promise.all([
        Promise.all(lookups),
        seqs(rig.stream),
        cycle(rig.stream, 30, 40),
        rig.clock.advance(400),
      ]);
      expect(found).not.toContain(undefined);
      expect(read).toEqual([...new Set(read)].sort((a, b) => a - b));
    }
    expect(rig.eventsOf("compacted").length).toBeGreaterThan(3);
    await rig.stream.compact();
    expect(await rig.live()).toEqual(range(751, 790));
    expect(rig.eventsOf("error")).toEqual([]);
  });

  it("combines with limits, which may take a key's only value", async () => {
    const rig = await Rig.open({ compaction: {}, maxMessages: 4, maxAgeMs: 5000 }, { sync });
    await put(rig.stream, "a b c c c");
    await rig.stream.compact();
    expect(await rig.live()).toEqual([2, 5]);
    await rig.wait(5000);
    expect(await rig.live()).toEqual([]);
  });
});

describe("tombstones", () => {
  it("stay for a day from the first pass that keeps them; an empty payload stays for good", async () => {
    const rig = await Rig.open({ compaction: {} });
    await put(rig.stream, "a b");
    await Promise.all([rig.stream.append("a", null), rig.stream.append("b", "")]);
    await rig.wait(2 * DAY);
    await rig.stream.compact();
    rig.clock.jump(DAY - 1);
    await rig.stream.compact();
    expect(await collect(rig.stream.read())).toMatchObject([
      { seq: 3, tombstone: true },
      { seq: 4, tombstone: false },
    ]);
    rig.clock.jump(1);
    await rig.stream.compact();
    expect(await rig.live()).toEqual([4]);
  });

  it.each(RESTARTS)("each go on time from a quiet stream, through a new setting and %s", async (_, restart) => {
    const rig = await Rig.open({ compaction: { tombstoneRetentionMs: 10_000 } });
    for (const subject of ["a", "b"]) {
      await rig.stream.append(subject, null);
      await rig.stream.compact();
      await rig.wait(4000);
    }
    await rig.stream.update({ compaction: { tombstoneRetentionMs: 0 } });
    await restart(rig);
    for (const [ms, left] of [
      [1900, [1, 2]],
      [600, [2]],
      [3400, [2]],
      [600, []],
    ]) {
      await rig.wait(ms);
      expect(await rig.live()).toEqual(left);
    }
  });

  it("outlive the run that first keeps them even at a retention of 0, in however many passes", async () => {
    const rig = await Rig.open({ compaction: { tombstoneRetentionMs: 0 } }, { keyMapBytes: 200 });
    await Promise.all(range(1, 20).map((seq) => rig.stream.append(`s${seq}`, null)));
    await rig.stream.compact();
    expect(await rig.live()).toHaveLength(20);
    await rig.stream.compact();
    expect(await rig.live()).toEqual([]);
  });

  it("do not take a key's later value with them", async () => {
    const rig = await Rig.open({ compaction: { tombstoneRetentionMs: 1000 } });
    await rig.stream.append("a", null);
    await rig.stream.compact();
    await put(rig.stream, "a");
    await rig.wait();
    expect(await rig.live()).toEqual([2]);
  });

  it("cannot be made to go before what they delete by a ttlMs", async () => {
    const rig = await Rig.open({ compaction: {} });
    await put(rig.stream, "a");
    await refusal(rig.stream.append("a", null, { ttlMs: 1000 }), "INVALID_ARGUMENT");
  });
});

describe("when a pass runs", () => {
  it("never without `compaction`", async () => {
    const rig = await Rig.open({ blockSize: 4 * KiB });
    await cycle(rig.stream, 100, 1);
    await refusal(rig.stream.compact(), "INVALID_CONFIG");
    await rig.wait();
    expect(await rig.live()).toHaveLength(100);
    await rig.stream.update({ compaction: {} });
    await rig.wait();
    expect(await rig.live()).toEqual([100]);
  });

  it("once more than half of the closed blocks is dirty", async () => {
    const rig = await Rig.open({ compaction: {}, blockSize: 4 * KiB });
    await cycle(rig.stream, 200, 200);
    await rig.stream.compact();
    for (const [more, messages] of [
      [180, 380],
      [40, 200],
    ]) {
      await cycle(rig.stream, more, 200);
      await rig.stream.seal();
      await rig.wait();
      expect(await rig.live()).toHaveLength(messages);
    }
  });

  it("not over messages younger than minLagMs, even on request, but unaided once they are old enough", async () => {
    const rig = await Rig.open({ compaction: { minLagMs: 10_000, minDirtyRatio: 0.1 } });
    await put(rig.stream, "a a");
    rig.clock.jump(10_000);
    await put(rig.stream, "a a");
    await rig.stream.compact();
    await rig.wait(9900);
    expect(await rig.live()).toEqual([2, 3, 4]);
    await rig.wait(600);
    expect(await rig.live()).toEqual([4]);
  });

  it.each(RESTARTS)("at maxLagMs on a quiet stream, after %s", async (_, restart) => {
    const rig = await Rig.open({ compaction: { maxLagMs: 10_000 }, compression: "none" });
    for (const data of ["old value", "new value"]) await rig.stream.append("a", data);
    await rig.wait(5000);
    await restart(rig);
    await rig.wait(4900);
    expect(await rig.live()).toEqual([1, 2]);
    await rig.wait(600);
    expect(rig.filesHolding("old value")).toEqual([]);
    expect(await rig.live()).toEqual([2]);
  });

  it.each([false, true])(
    "an old value is off the disk by maxLagMs after an earlier pass (restart: %s)",
    async (restart) => {
      const rig = await Rig.open({ compaction: { maxLagMs: 10_000 }, compression: "none", blockSize: 4 * KiB });
      await rig.stream.append("b", "old value");
      await cycle(rig.stream, 100, 100);
      await rig.stream.append("b", "new value");
      await rig.wait(2000);
      expect(await rig.stream.get(1)).toBeUndefined();
      if (restart) await rig.reopen();
      await rig.wait(9000);
      expect(rig.filesHolding("old value")).toEqual([]);
    },
  );

  it.each([{ minDirtyRatio: 1.1 }, { minLagMs: 2, maxLagMs: 1 }, { maxLagMs: 0 }, { lagMs: 1 }])(
    "refuses %j",
    (compaction) => refusal(Rig.open({ compaction }), "INVALID_CONFIG"),
  );
});

describe("a pass", () => {
  // More than one commit judges, so that a test can act between two of them.
  async function longLog(dependencies = {}) {
    const rig = await Rig.open({ compaction: { minDirtyRatio: 1 }, blockSize: 256 * KiB }, dependencies);
    await cycle(rig.stream, 30_000, 100, { batch: 1000, length: 8 });
    return rig;
  }

  /** Compacts, and calls `act` once the first messages have been judged. */
  async function compactAround(stream, act, job = {}) {
    let acting = null;
    await stream.compact({ ...job, onProgress: () => (acting ??= act() ?? true) });
    await acting;
  }

  it("converges when the keys far exceed the map's ceiling", async () => {
    const rig = await Rig.open({ compaction: {}, blockSize: 16 * KiB }, { keyMapBytes: 2000 });
    await cycle(rig.stream, 900, 300, { length: 10 });
    await rig.stream.seal();
    await rig.wait();
    expect(await rig.live()).toEqual(range(601, 900));
  });

  it("converges when one key alone exceeds the ceiling, and tells keys apart by their last byte", async () => {
    const rig = await Rig.open({ compaction: {} }, { keyMapBytes: 100 });
    for (const end of "abcab") await put(rig.stream, "a", { key: "k".repeat(20_000) + end });
    await rig.stream.compact();
    expect(await rig.live()).toEqual([3, 4, 5]);
  });

  it("removes nothing more once compaction has been turned off", async () => {
    const rig = await longLog();
    let left = 0;
    await compactAround(rig.stream, async () => {
      await rig.stream.update({ compaction: null });
      left = (await rig.stream.state()).messages;
    });
    await rig.wait();
    expect(left).toBeGreaterThan(10_000);
    expect(await rig.live()).toHaveLength(left);
    await rig.stream.update({ compaction: {} });
    await rig.stream.compact();
    expect(await rig.live()).toEqual(range(29_901, 30_000));
  });

  it("heeds a minLagMs that is set meanwhile", async () => {
    const rig = await longLog();
    await compactAround(rig.stream, () => rig.stream.update({ compaction: { minLagMs: DAY } }));
    expect((await rig.live()).length).toBeGreaterThan(10_000);
  });

  it.each([
    [{ maxMessages: 50 }, 29_951],
    [{ compression: "none", blockSize: 4 * KiB }, 29_901],
  ])("finishes under an update to %j", async (config, first) => {
    const rig = await longLog();
    await compactAround(rig.stream, () => rig.stream.update(config));
    await rig.crash();
    expect(await rig.live()).toEqual(range(first, 30_000));
  });

  it("can be aborted, and made again", async () => {
    const rig = await longLog();
    const controller = new AbortController();
    const aborted = compactAround(rig.stream, () => controller.abort("enough"), { signal: controller.signal });
    await expect(aborted).rejects.toBe("enough");
    await rig.stream.compact();
    expect(await rig.live()).toEqual(range(29_901, 30_000));
  });

  it.each([false, true])("brings no value back whose successor is deleted meanwhile (erase: %s)", async (erase) => {
    const rig = await Rig.open({ compaction: { minDirtyRatio: 1 } });
    for (const subjects of ["a b", "a c", "d"]) {
      await put(rig.stream, subjects);
      await rig.stream.seal();
    }
    await rig.reopen();
    // The pass has learnt of the successor, in block 2, by the time that it opens block 3.
    const open = rig.disk.open.bind(rig.disk);
    let deleted = null;
    rig.disk.open = async (path, mode) => {
      if (path.endsWith("/3.blk")) deleted ??= rig.stream.delete(3, { erase });
      return open(path, mode);
    };
    await rig.stream.compact();
    expect([await deleted, await rig.live()]).toEqual([true, [2, 4, 5]]);
  });
});

describe.each(["kill", "powerCut"])("a %s between any two steps of a pass and its merges", (how) => {
  it.runIf(IS_LONG)("leaves no duplicate, and no key back from the dead", () =>
    crashAtEveryStep(
      how,
      async (seed) => {
        const rig = await Rig.open({ compaction: { minDirtyRatio: 1, tombstoneRetentionMs: 0 } }, { seed });
        for (const subjects of ["a dead hot", "b hot dead", "hot hot"]) {
          await put(rig.stream, subjects);
          await rig.stream.seal();
        }
        await rig.stream.append("dead", null);
        await put(rig.stream, "c hot");
        return rig;
      },
      async ({ stream }) => {
        await stream.compact();
        await stream.compact();
      },
      async (rig, finished, when) => {
        const live = await rig.live();
        expect(live, when).toEqual([...new Set(live)]);
        expect(live, when).toEqual(finished ? [1, 4, 10, 11] : expect.arrayContaining([1, 4, 10, 11]));
        expect((await rig.stream.last("dead"))?.tombstone ?? true, when).toBe(true);
        await rig.stream.compact();
        await rig.stream.compact();
        expect(await rig.live(), when).toEqual([1, 4, 10, 11]);
        expect(rig.blockSizes, when).toHaveLength(2);
      },
    ),
  );
});
