// Timestamps never decrease, so they can lie far ahead of the clock. Ages must count the time that really passes.

import { describe, expect, it } from "vitest";
import { fill, range } from "../support/stores.js";
import { DAY, KiB, put, RESTARTS, Rig, YEAR } from "./rig.js";

/** The ways in which a stream's last timestamp gets ahead of the clock. Each leaves one message, on the subject "first". */
const CAUSES = [
  [
    "one append with the clock a year ahead",
    async (rig) => {
      rig.clock.jump(YEAR);
      await put(rig.stream, "first", { id: "first" });
      rig.clock.jump(-YEAR);
    },
  ],
  [
    "a clock that is set back a day",
    async (rig) => {
      await put(rig.stream, "first", { id: "first" });
      rig.clock.jump(-DAY);
    },
  ],
  [
    "a restored message that is dated in the future",
    (rig) =>
      rig.stream.restore([{ seq: 1, timestamp: rig.clock.now() + YEAR, subject: "first", data: "x", id: "first" }]),
  ],
];

const later = async (rig) => (await rig.live()).filter((seq) => seq > 1);

describe.each(CAUSES)("after %s", (_, putAhead) => {
  async function open(config) {
    const rig = await Rig.open({ blockSize: 4 * KiB, ...config });
    await putAhead(rig);
    return rig;
  }

  describe.each(RESTARTS)("and %s", (_, restart) => {
    it.each([false, true])("ids last for exactly their window (sealed: %s)", async (seal) => {
      const rig = await open({ duplicateWindowMs: 1000 });
      const repeats = async () => [
        (await rig.stream.append("a", "x", { id: "m" })).duplicate,
        (await rig.stream.appendBatch([{ subject: "a", data: "x" }], { id: "b" })).duplicate,
      ];
      for (const [ms, duplicate] of [
        [0, false],
        [999, true],
        [1, false],
      ]) {
        rig.clock.jump(ms);
        expect(await repeats()).toEqual([duplicate, duplicate]);
        if (seal) await rig.stream.seal();
        await restart(rig);
      }
      expect(await put(rig.stream, "a", { id: "first" })).toMatchObject([{ duplicate: false }]);
    });

    it("ttlMs and maxAgeMs are exact, and timestamps hold still", async () => {
      const rig = await open({ maxAgeMs: 3000 });
      const { timestamp } = await rig.stream.get(1);
      await fill(rig.stream, 60);
      rig.clock.jump(1000);
      await put(rig.stream, "a", { ttlMs: 500 });
      await put(rig.stream, "a");
      expect((await rig.stream.get(63)).timestamp).toBe(timestamp);
      for (const [ms, left] of [
        [499, range(2, 63)],
        [1, [...range(2, 61), 63]],
        [1499, [...range(2, 61), 63]],
        [1, [63]],
        [1000, []],
      ]) {
        await restart(rig);
        rig.clock.jump(ms);
        expect((await rig.stream.get(61)) !== undefined).toBe(left.includes(61));
        expect(await later(rig)).toEqual(left);
      }
    });
  });

  it("the first id is a duplicate at once, and not after later messages have outlived the window", async () => {
    const rig = await open({ duplicateWindowMs: 1000 });
    await put(rig.stream, "a");
    await rig.reopen();
    expect(await put(rig.stream, "a", { id: "first" })).toEqual([{ seq: 1, duplicate: true }]);
    await rig.crash({ downMs: 1000 });
    expect(await put(rig.stream, "a", { id: "first" })).toEqual([{ seq: 3, duplicate: false }]);
  });

  it("the first id leaves the window of a stream that nobody calls", async () => {
    const rig = await open({ duplicateWindowMs: 1000 });
    await rig.wait(4000);
    expect(await put(rig.stream, "a", { id: "first" })).toEqual([{ seq: 2, duplicate: false }]);
  });

  it("expired messages leave the disk unaided", async () => {
    const rig = await open({ maxAgeMs: 5000 });
    await fill(rig.stream, 1000);
    await rig.wait(10_000);
    expect(rig.blockBytes).toBeLessThan(16 * KiB);
  });

  it("minLagMs holds a pass back for so long, and no longer", async () => {
    const rig = await open({ compaction: { minLagMs: 5000 } });
    await put(rig.stream, "first a a");
    await rig.reopen();
    rig.clock.jump(4999);
    await rig.stream.compact();
    expect(await rig.live()).toEqual([1, 2, 3, 4]);
    rig.clock.jump(1);
    await rig.stream.compact();
    expect(await rig.live()).toEqual([2, 4]);
  });

  it("the dirty ratio starts a pass once minLagMs has passed", async () => {
    const rig = await open({ compaction: { minLagMs: 5000 } });
    await fill(rig.stream, 200);
    await rig.wait(4000);
    expect(await rig.live()).toHaveLength(201);
    await rig.wait(2000);
    expect(await rig.live()).toEqual([1, ...range(192, 201)]);
  });

  it("maxLagMs and maxBlockAgeMs are not put off by restarts", async () => {
    for (const [config, type] of [
      [{ compaction: { maxLagMs: 5000 } }, "compacted"],
      [{ maxBlockAgeMs: 5000 }, "sealed"],
    ]) {
      const rig = await open(config);
      await put(rig.stream, "a a");
      await rig.wait(4000);
      await rig.reopen();
      expect(rig.eventsOf(type)).toEqual([]);
      await rig.wait(2000);
      expect(rig.eventsOf(type)).toHaveLength(1);
    }
  });
});

describe("a clock that is far behind for one append", () => {
  it("ages that message alone", async () => {
    const rig = await Rig.open({ maxAgeMs: DAY });
    await put(rig.stream, "a");
    rig.clock.jump(-YEAR);
    await put(rig.stream, "a");
    rig.clock.jump(YEAR);
    await put(rig.stream, "a");
    expect(await rig.live()).toEqual([1, 3]);
  });
});

describe("restore", () => {
  const message = (seq, timestamp) => ({ seq, timestamp, subject: "a", data: "x" });

  it("says how many timestamps it raised, and how many lie in the future", async () => {
    const rig = await Rig.open({});
    const now = rig.clock.now();
    await rig.stream.restore([message(1, now - 5), message(2, now - 5), message(3, now + 1000)]);
    expect(rig.eventsOf("timestamps")).toEqual([]);
    await rig.stream.restore([message(4, now), message(5, now + DAY), message(6, now), message(7, now)]);
    await rig.stream.restore([], { lastTime: now + YEAR });
    expect(rig.eventsOf("timestamps")).toEqual([
      { type: "timestamps", stream: "S", raised: 3, future: 1, lastTime: now + DAY },
      { type: "timestamps", stream: "S", raised: 0, future: 1, lastTime: now + YEAR },
    ]);
  });

  it("ages a message from its timestamp, or from now if that lies in the future", async () => {
    const rig = await Rig.open({ maxAgeMs: 1000 });
    await rig.stream.restore([message(1, rig.clock.now() - 600), message(2, rig.clock.now() + YEAR)]);
    for (const [ms, left] of [
      [399, [1, 2]],
      [1, [2]],
      [599, [2]],
      [1, []],
    ]) {
      rig.clock.jump(ms);
      expect(await rig.live()).toEqual(left);
    }
  });
});

describe.each(RESTARTS)("a tombstone that arrived after the clock went back, and %s,", (_, restart) => {
  it.each(["k", undefined])("expires from a compacted stream together with what it deletes (key: %s)", async (key) => {
    const rig = await Rig.open({ maxAgeMs: 5000, compaction: { minLagMs: YEAR } });
    await rig.stream.append("a", "deleted", { key });
    await rig.stream.append("a", "another key", { key: "other" });
    await rig.stream.append("b", "another subject", { key });
    rig.clock.jump(-DAY);
    await rig.stream.append("a", null, { key });
    await rig.stream.append("a", null, { key });
    await restart(rig);
    expect(await rig.live()).toEqual([1, 2, 3, 4, 5]);
    rig.clock.jump(5000);
    expect(await rig.stream.last("a", { key: "k" })).toBeUndefined();
    expect(await rig.live()).toEqual([2, 3]);
    expect(await rig.stream.state()).toMatchObject({ messages: 2 });
  });
});
