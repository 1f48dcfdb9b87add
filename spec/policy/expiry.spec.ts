import { describe, expect, it } from "vitest";
import { fill, range, refusal, seqs } from "../support/stores.js";
import { DAY, KiB, put, RESTARTS, Rig, SYNC_MODES, YEAR } from "./rig.js";

describe.each(SYNC_MODES)("expiry, with sync %s", (_, sync) => {
  const probes = {
    get: async (stream) => (await stream.get(1)) !== undefined,
    last: async (stream) => (await stream.last("a")) !== undefined,
    read: async (stream) => (await seqs(stream)).length > 0,
    state: async (stream) => (await stream.state()).messages > 0,
    subjects: async (stream) => (await stream.subjects()).size > 0,
    usage: async (stream) => (await stream.usage()).messages > 0,
  };

  it.each(Object.keys(probes))("hides a message from %s the instant that it expires, for good", async (name) => {
    for (const [config, options] of [[{ maxAgeMs: 1000 }], [{}, { ttlMs: 1000 }]]) {
      const rig = await Rig.open(config, { sync });
      await put(rig.stream, "a", options);
      rig.clock.jump(999);
      expect(await probes[name](rig.stream)).toBe(true);
      rig.clock.jump(1);
      expect(await probes[name](rig.stream)).toBe(false);
      rig.clock.jump(-1000);
      await rig.crash();
      expect(await rig.live()).toEqual([]);
    }
  });

  it("takes whichever of ttlMs and maxAgeMs comes first", async () => {
    const rig = await Rig.open({ maxAgeMs: 5000 }, { sync });
    for (const ttlMs of [9000, 1000, undefined, 3000]) await put(rig.stream, "a", { ttlMs });
    for (const left of [[1, 3, 4], [1, 3], []]) {
      rig.clock.jump(2000);
      expect(await rig.live()).toEqual(left);
    }
  });

  it("gives an expired message's room to the next, and keeps the live ones", async () => {
    for (const config of [{ maxMessages: 2 }, { maxMessagesPerSubject: 2 }, { maxMessages: 2, discard: "new" }]) {
      const rig = await Rig.open(config, { sync });
      await put(rig.stream, "a");
      await put(rig.stream, "a", { ttlMs: 10 });
      rig.clock.jump(10);
      await put(rig.stream, "a");
      expect(await rig.live(), JSON.stringify(config)).toEqual([1, 3]);
    }
  });

  it.each(RESTARTS)("keeps every ttlMs in sealed and active blocks through %s", async (_, restart) => {
    const rig = await Rig.open({ blockSize: 4 * KiB }, { sync });
    const ttlOf = (seq) => 1000 * (1 + ((seq * 7) % 4));
    await Promise.all(range(1, 300).map((seq) => rig.stream.append("a", "x", { ttlMs: ttlOf(seq) })));
    await rig.stream.flush();
    for (const elapsed of [1000, 2000, 3000, 4000]) {
      await restart(rig);
      rig.clock.jump(1000);
      expect(await rig.live()).toEqual(range(1, 300).filter((seq) => ttlOf(seq) > elapsed));
    }
  });
});

describe("expiry", () => {
  it("does not hand over a message that expired while its reader was busy", async () => {
    const rig = await Rig.open({ maxAgeMs: 1000 });
    await put(rig.stream, "a a a");
    const seen = [];
    for await (const { seq } of rig.stream.read()) rig.clock.jump(1000 * seen.push(seq));
    expect(seen).toEqual([1]);
  });

  it("counts an expired message as absent for delete, purge and expectations", async () => {
    const rig = await Rig.open({});
    for (const ttlMs of [1, 2, 3]) await put(rig.stream, `s${ttlMs}`, { ttlMs });
    rig.clock.jump(1);
    expect(await rig.stream.delete(1)).toBe(false);
    rig.clock.jump(1);
    await put(rig.stream, "s2", { expectLastSubjectSeq: 0 });
    rig.clock.jump(1);
    expect(await rig.stream.purge({ all: true })).toBe(1);
  });

  it("is exact within a block, and follows a new maxAgeMs at once", async () => {
    const rig = await Rig.open({ maxAgeMs: DAY, blockSize: 4 * KiB });
    for (let step = 0; step < 10; step++) {
      await fill(rig.stream, 13);
      rig.clock.jump(1000);
    }
    await rig.stream.update({ maxAgeMs: 4000 });
    await rig.stream.update({ maxAgeMs: null });
    expect(await rig.live()).toEqual(range(92, 130));
  });

  it("takes a quiet stream's messages off the disk, also those that expired while it was closed", async () => {
    for (const closed of [false, true]) {
      const rig = await Rig.open({ maxAgeMs: 60_000, blockSize: 64 * KiB });
      await fill(rig.stream, 2000);
      if (closed) await rig.crash({ downMs: 60_000 });
      else await rig.wait(60_000);
      await rig.wait();
      // An active block this small is not worth closing.
      expect(rig.blockSizes).toHaveLength(1);
      expect(rig.blockBytes).toBeLessThan(16 * KiB);
    }
  });

  it("seals a quiet block at maxBlockAgeMs, counted from its first message through a restart", async () => {
    const rig = await Rig.open({ maxBlockAgeMs: 10_000 });
    await put(rig.stream, "a");
    await rig.wait(6000);
    await put(rig.stream, "a");
    await rig.reopen();
    await rig.wait(3500);
    expect(rig.eventsOf("sealed")).toHaveLength(0);
    await rig.wait(1000);
    expect(rig.eventsOf("sealed")).toHaveLength(1);
    await rig.wait(60_000);
    expect(rig.blockSizes).toHaveLength(2);
  });

  it.each([0, -1, 1.5, "1000"])("refuses a ttlMs of %j", async (ttlMs) => {
    await refusal(put((await Rig.open({})).stream, "a", { ttlMs }), "INVALID_ARGUMENT");
  });
});

describe("a clock that jumps", () => {
  it("back: timestamps hold still, and a new message expires on time", async () => {
    const rig = await Rig.open({ maxAgeMs: 5000 });
    await put(rig.stream, "a");
    rig.clock.jump(-10_000);
    await rig.crash();
    await put(rig.stream, "a");
    expect((await rig.stream.get(2)).timestamp).toBe((await rig.stream.get(1)).timestamp);
    await rig.wait(4999);
    expect(await rig.live()).toEqual([1, 2]);
    await rig.wait(1);
    expect(await rig.live()).toEqual([1]);
    await rig.wait(9999);
    expect(await rig.live()).toEqual([1]);
    await rig.wait(1);
    expect(await rig.live()).toEqual([]);
  });

  it("a year ahead and back: what expired stays gone, and the stream goes on and falls idle", async () => {
    const rig = await Rig.open({ maxAgeMs: DAY, maxMessages: 3, maxBlockAgeMs: 1000 });
    await put(rig.stream, "a");
    rig.clock.jump(YEAR);
    await put(rig.stream, "a");
    rig.clock.jump(-YEAR);
    expect(await rig.live()).toEqual([2]);
    await put(rig.stream, "a a a");
    await rig.wait(3000);
    expect(rig.eventsOf("sealed")).toHaveLength(1);
    const { operations } = rig.disk;
    await rig.wait(60_000);
    expect(rig.disk.operations).toBe(operations);
    await rig.crash();
    expect(await rig.live()).toEqual([3, 4, 5]);
  });

  it("a year ahead and back: ids still leave their window", async () => {
    const rig = await Rig.open({ duplicateWindowMs: 1000 });
    rig.clock.jump(YEAR);
    await put(rig.stream, "a");
    rig.clock.jump(-YEAR);
    await put(rig.stream, "a", { id: "one" });
    expect(await put(rig.stream, "a", { id: "one" })).toEqual([{ seq: 2, duplicate: true }]);
    rig.clock.jump(1000);
    expect(await put(rig.stream, "a", { id: "one" })).toEqual([{ seq: 3, duplicate: false }]);
  });

  it("a year ahead and back: maxLagMs is still a deadline", async () => {
    const rig = await Rig.open({ compaction: { maxLagMs: 5000 } });
    rig.clock.jump(YEAR);
    await put(rig.stream, "a");
    rig.clock.jump(-YEAR);
    await put(rig.stream, "a a");
    await rig.wait(7000);
    expect(await rig.live()).toEqual([3]);
  });
});
