import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { collect, fill, noisy, range, refusal, seqs, testStore } from "../support/stores.js";
import { watchedDisk } from "../support/watched-disk.js";

const SUBJECTS = ["a", "a.b", "a.b.c", "b.b", "b.x.c", "ab"];
const FILTERS = {
  a: /^a$/,
  "a.*": /^a\.[^.]+$/,
  "a.>": /^a\./,
  "*.b": /^[^.]+\.b$/,
  "*.*.c": /^[^.]+\.[^.]+\.c$/,
  ">": /./,
  none: /^none$/,
};

describe("read", () => {
  it("gives what a filter over all the messages would, whatever the options", async () => {
    const fixture = await testStore({}, { blockSize: 8192 });
    const { stream } = fixture;
    const start = fixture.now;
    let all = [];
    for (const seq of range(1, 400)) {
      fixture.now = start + (seq >> 2);
      all.push({
        seq,
        subject: SUBJECTS[(seq * seq + (seq >> 5)) % 6],
        key: [undefined, "k", ""][seq % 3],
        timestamp: fixture.now,
      });
      void stream.append(all.at(-1).subject, noisy(seq, 60), { key: all.at(-1).key });
    }
    const removed = [1, 2, 77, ...range(150, 260), 400];
    await Promise.all(removed.map((seq) => stream.delete(seq)));
    all = all.filter(({ seq }) => !removed.includes(seq));

    const seq = fc.integer({ min: 0, max: 410 });
    const filter = fc.constantFrom(...Object.keys(FILTERS));
    const options = fc.record(
      {
        from: seq,
        to: seq,
        since: fc.integer({ min: start - 2, max: start + 105 }),
        subjects: fc.oneof(filter, fc.array(filter, { minLength: 1, maxLength: 2 })),
        key: fc.constantFrom("k", ""),
        limit: fc.nat(90),
        reverse: fc.boolean(),
      },
      { requiredKeys: [] },
    );
    const property = fc.asyncProperty(options, async (given) => {
      const { from, to, since = 0, subjects = ">", key, limit, reverse } = given;
      const [low = 0, high = 999] = reverse && !(from < to) ? [to, from] : [from, to];
      const matches = all.filter(
        (each) =>
          each.seq >= low &&
          each.seq <= high &&
          each.timestamp >= since &&
          (key === undefined || each.key === key) &&
          [subjects].flat().some((name) => FILTERS[name].test(each.subject)),
      );
      const expected = (reverse ? matches.toReversed() : matches).slice(0, limit).map((each) => each.seq);
      const batches = await collect(stream.read(given).batches());
      expect(await seqs(stream, given)).toEqual(expected);
      expect(batches.flat().map((message) => [message.seq, message.text()])).toEqual(
        expected.map((each) => [each, noisy(each, 60)]),
      );
      expect(batches).not.toContainEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
    await stream.reclaim();
    await fc.assert(property, { seed: 2, numRuns: 300 });

    for (const [name, pattern] of Object.entries(FILTERS)) {
      const matches = all.filter(({ subject }) => pattern.test(subject));
      expect((await stream.last(name))?.seq).toBe(matches.at(-1)?.seq);
      expect((await stream.last(name, { key: "k" }))?.seq).toBe(matches.findLast(({ key }) => key === "k")?.seq);
      const counts = new Map();
      for (const { subject } of matches) counts.set(subject, (counts.get(subject) ?? 0) + 1);
      expect(await stream.subjects(name)).toEqual(counts);
    }
  });

  it("ends at what was last when it began, and leaves out what is removed before its turn", async () => {
    const { stream } = await testStore();
    await fill(stream, 10);
    const seen = [];
    for await (const { seq } of stream.read()) {
      seen.push(seq);
      if (seq === 2) await Promise.all([stream.append("s", "late"), stream.delete(3), stream.delete(7)]);
    }
    expect(seen).toEqual([1, 2, 4, 5, 6, 8, 9, 10]);
  });

  it("goes on while its blocks are sealed and merged", async () => {
    const { stream } = await testStore({}, { blockSize: 4096 });
    await fill(stream, 200);
    const seen = [];
    for await (const { seq } of stream.read()) {
      seen.push(seq);
      if (seq !== 15) continue;
      await stream.update({ blockSize: 65_536 });
      await stream.seal();
      await stream.reclaim();
    }
    expect(seen).toEqual(range(1, 200));
  });

  it("is cut short by a close with CLOSED, not in silence", async () => {
    const { store, stream } = await testStore({}, { blockSize: 4096 });
    await fill(stream, 200);
    const messages = stream.read()[Symbol.asyncIterator]();
    await messages.next();
    await store.close();
    await refusal(messages.next(), "CLOSED");
  });
});

describe.each([["always"], [{ intervalMs: 60_000 }]])("following with sync %j", (sync) => {
  it("sees every match once, through rotations", async () => {
    const { stream } = await testStore({ sync }, { blockSize: 4096 });
    await fill(stream, 20);
    const followed = seqs(stream, { follow: true, subjects: "s.3", limit: 30 });
    for (let round = 0; round < 28; round++) await fill(stream, 10, { batch: 3 });
    expect(await followed).toEqual(range(0, 29).map((n) => 10 * n + 3));
  });

  it("ends on an abort with its reason, and quietly on return or close", async () => {
    const { store, stream } = await testStore({ sync });
    const abort = new AbortController();
    const aborted = seqs(stream, { follow: true, signal: abort.signal });
    const closed = seqs(stream, { follow: true });
    const iterator = stream.read({ follow: true, from: 5 })[Symbol.asyncIterator]();
    const waiting = iterator.next();
    await stream.append("s", "a");
    await stream.get(1);
    abort.abort(new Error("enough"));
    await expect(aborted).rejects.toThrow("enough");
    await iterator.return();
    expect(await waiting).toEqual({ value: undefined, done: true });
    await expect.poll(() => stream.state()).toMatchObject({ messages: 1 });
    await store.close();
    expect((await closed).length).toBeLessThanOrEqual(1);
  });
});

describe("what a read costs", () => {
  const total = (disk) => [...disk.bytesRead.values()].reduce((sum, bytes) => sum + bytes, 0);

  it("is one chunk and the index for one message", async () => {
    const disk = watchedDisk();
    const fixture = await testStore({}, undefined, { disk });
    await fill(fixture.stream, 4000, { length: 1000, batch: 100 });
    await fixture.stream.seal();
    await fixture.reopen();
    disk.reset();
    expect((await fixture.stream.get(2000)).text()).toBe(noisy(2000, 1000));
    expect(total(disk)).toBeLessThan(90_000);
  });

  it("is no chunk of the blocks that lack a rare subject", async () => {
    const disk = watchedDisk();
    const fixture = await testStore({}, { blockSize: 256 * 1024 }, { disk });
    await fill(fixture.stream, 1200, { length: 1000 });
    await fixture.stream.append("rare.one", "here");
    await fill(fixture.stream, 1200, { length: 1000 });
    await fixture.stream.seal();
    await fixture.reopen();
    disk.reset();
    expect(await seqs(fixture.stream, { subjects: "rare.*" })).toEqual([1201]);
    expect([...disk.bytesRead.values()].filter((bytes) => bytes > 30_000).length).toBeLessThanOrEqual(3);
  });
});
