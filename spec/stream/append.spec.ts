import { statSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { IS_LONG } from "../support/scale.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { collect, range, refusal, seqs, testStore, texts } from "../support/stores.js";
import { watchedDisk } from "../support/watched-disk.js";

describe.each([["always"], [{ intervalMs: 60_000 }]])("appends with sync %j", (sync) => {
  it("keep every field, in the active block, sealed, and after a reopen", async () => {
    const fixture = await testStore({ sync });
    const headers = { One: "1", Many: ["a", "", " c "], Wide: "é✓" };
    await fixture.stream.append("a.é", new Uint8Array([0, 255, 10]), { key: "ключ", headers, id: "m1", ttlMs: 9e9 });
    await fixture.stream.appendBatch([
      { subject: "a.b", data: "" },
      { subject: "a.b", data: null, key: "" },
    ]);
    const timestamp = fixture.now;
    const expected = [
      {
        seq: 1,
        subject: "a.é",
        timestamp,
        data: new Uint8Array([0, 255, 10]),
        tombstone: false,
        batchLastSeq: 1,
        key: "ключ",
        headers,
        id: "m1",
        ttlMs: 9e9,
      },
      { seq: 2, subject: "a.b", timestamp, data: new Uint8Array(), tombstone: false, batchLastSeq: 3 },
      { seq: 3, subject: "a.b", timestamp, data: new Uint8Array(), tombstone: true, batchLastSeq: 3, key: "" },
    ];
    const stored = async () => (await collect(fixture.stream.read())).map((message) => ({ ...message }));
    expect(await stored()).toStrictEqual(expected);
    await fixture.reopen();
    expect(await stored()).toStrictEqual(expected);
    await fixture.stream.seal();
    expect(await stored()).toStrictEqual(expected);
    await fixture.reopen();
    expect(await stored()).toStrictEqual(expected);
  });

  it("take their sequences in call order, across blocks", async () => {
    const { stream } = await testStore({ sync }, { blockSize: 4096 });
    const results = await Promise.all(
      range(1, 500).map((n) =>
        n % 7 ? stream.append("s", `${n}`) : stream.appendBatch([{ subject: "s", data: `${n}` }]),
      ),
    );
    expect(results.map((result) => result.seq ?? result.firstSeq)).toEqual(range(1, 500));
    expect(await texts(stream)).toEqual(range(1, 500).map(String));
  });

  it("copy the data before the call returns, and give each reader its own", async () => {
    const { stream } = await testStore({ sync });
    const data = Buffer.from("before");
    const appended = stream.append("s", data);
    data.fill("x");
    await appended;
    for (const step of [() => {}, () => stream.seal()]) {
      await step();
      for (let again = 0; again < 6; again++) {
        const [got, read] = [await stream.get(1), (await collect(stream.read()))[0]];
        expect([got.text(), read.text()]).toEqual(["before", "before"]);
        got.data.fill(0);
        read.data.fill(0);
      }
    }
  });

  it("are finished by close, though nobody awaited them", async () => {
    const fixture = await testStore({ sync }, { blockSize: 4096 });
    const pending = range(1, 300).map((n) => fixture.stream.append("s", `message ${n}`));
    await fixture.reopen();
    expect((await Promise.all(pending)).at(-1)).toEqual({ seq: 300, duplicate: false });
    expect(await seqs(fixture.stream)).toEqual(range(1, 300));
  });

  it("never let a timestamp decrease", async () => {
    const fixture = await testStore({ sync });
    const start = fixture.now;
    await fixture.stream.append("s", "a");
    fixture.now -= 5000;
    await fixture.reopen();
    await fixture.stream.append("s", "b");
    expect((await fixture.stream.get(2)).timestamp).toBe(start);
  });

  it("cost a lone message no more than its logical size", async () => {
    const fixture = await testStore({ sync });
    for (const [data, options] of [
      ["", {}],
      ["x".repeat(200), { key: "k" }],
      ["y".repeat(70_000), { headers: { A: "b" } }],
    ]) {
      const [size, { bytes }] = [statSync(fixture.blockPath(1)).size, await fixture.stream.state()];
      await fixture.stream.append("some.subject", data, options);
      const logical = (await fixture.stream.state()).bytes - bytes;
      expect(statSync(fixture.blockPath(1)).size - size).toBeLessThanOrEqual(logical);
    }
  });
});

describe("syncs", () => {
  it("are shared by the appends of one tick", async () => {
    const disk = watchedDisk();
    const { stream } = await testStore({}, undefined, { disk });
    disk.reset();
    await Promise.all(range(1, 1000).map((n) => stream.append("s", `message ${n}`.repeat(20))));
    expect(disk.counts).toMatchObject({ write: 1, sync: 1 });
  });

  it("are shared by large appends from separate callbacks of one turn, even after a lone bulk writer", async () => {
    const disk = watchedDisk();
    const { stream } = await testStore({ compression: "none" }, { blockSize: 2 ** 26 }, { disk });
    const data = Buffer.alloc(300_000);
    const fromCallback = () => new Promise((resolve) => setImmediate(() => resolve(stream.append("s", data))));
    const syncs = [];
    for (const writers of [4, 1, 1, 4, 4, 4]) {
      disk.reset();
      await Promise.all(range(1, writers).map(fromCallback));
      syncs.push(disk.counts.sync);
      // The committer may still be pausing, and would then gather the next round whatever it has learnt.
      for (const _ of range(1, 3)) await new Promise(setImmediate);
    }
    expect(syncs).toEqual([1, 1, 1, 2, 1, 1]);
  });

  it("with an interval, wait for it, for a flush, or for a reader", async () => {
    const [disk, clock] = [watchedDisk(), new SimulatedClock()];
    const { stream } = await testStore({ sync: { intervalMs: 100 } }, undefined, { disk, clock });
    disk.reset();
    await stream.append("s", "a");
    expect(disk.counts.sync).toBe(0);
    await stream.get(1);
    expect(disk.counts.sync).toBe(1);
    await stream.append("s", "b");
    await stream.flush();
    expect(disk.counts.sync).toBe(2);
    await stream.append("s", "c");
    await expect.poll(() => disk.counts.write).toBe(3);
    await clock.advance(100);
    await expect.poll(() => disk.counts.sync).toBe(3);
  });
});

describe("an application that forgets to await", () => {
  it.runIf(IS_LONG)("gets BACKPRESSURE, loses nothing that was accepted, and can go on", async () => {
    const { stream } = await testStore({ compression: "none" });
    const data = Buffer.alloc(4 * 1024 * 1024);
    const calls = range(1, 34).map(() => stream.append("s", data));
    const outcomes = await Promise.allSettled(calls);
    expect(outcomes.filter(({ status }) => status === "fulfilled")).toHaveLength(31);
    await refusal(calls[31], "BACKPRESSURE");
    expect(await stream.append("s", "later")).toEqual({ seq: 32, duplicate: false });
  });
});

describe("restore", () => {
  const message = (seq, timestamp, more = {}) => ({ seq, timestamp, subject: "s", data: `${seq}`, ...more });

  it("keeps sequences, times and nanoseconds, and moves the numbering on", async () => {
    const fixture = await testStore();
    const wire = Buffer.from("NATS/1.0 100\r\nA:b\r\n\r\n");
    await fixture.stream.restore(
      [message(5, 1000, { nanos: 7, batchLastSeq: 9 }), message(2 ** 40, 900, { headers: wire })],
      { lastSeq: 2 ** 40 + 5 },
    );
    for (const step of [() => fixture.reopen(), () => fixture.stream.seal(), () => fixture.reopen()]) {
      await step();
      expect(await collect(fixture.stream.read())).toMatchObject([
        { seq: 5, timestamp: 1000, nanos: 7, batchLastSeq: 9 },
        { seq: 2 ** 40, timestamp: 1000, headers: { A: "b" } },
      ]);
      expect(await fixture.stream.state()).toMatchObject({
        messages: 2,
        firstSeq: 5,
        lastSeq: 2 ** 40 + 5,
        bytes: 32 + 44 + 4 + wire.length,
      });
    }
    expect((await fixture.stream.append("s", "next")).seq).toBe(2 ** 40 + 6);
  });

  it("refuses sequences that are used or out of order", async () => {
    const { stream } = await testStore();
    await stream.restore([message(3, 0)]);
    expect((await refusal(stream.restore([message(3, 0)]), "WRONG_LAST_SEQ")).actualSeq).toBe(3);
    await refusal(stream.restore([message(6, 0), message(5, 0)]), "INVALID_ARGUMENT");
    expect(await seqs(stream)).toEqual([3]);
  });
});

it("a second writer is refused until the first closes", async () => {
  const { dir, store } = await testStore();
  await refusal(FileStore.open(dir), "LOCKED");
  await store.close();
  await (await FileStore.open(dir)).close();
});
