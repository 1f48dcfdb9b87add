// Checks the read options `until` and `lastPerSubject`, on a quiet stream and beside a writer.

import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Rig } from "../policy/rig.js";
import { collect, fill, flip, range, refusal, seqs, testStore } from "../support/stores.js";

it("until and lastPerSubject give what a filter over all the messages would", async () => {
  const fixture = await testStore({ sync: { intervalMs: 1000 } }, { blockSize: 4096 });
  const { stream, now: start } = fixture;
  for (const seq of range(1, 300)) {
    fixture.now = start + (seq >> 2);
    await stream.append(`${seq % 3 ? "a" : "b"}.${(seq * seq) % 37}`, "x".repeat(30), { key: `k${seq % 2}` });
  }
  for (const seq of [7, 150, 300]) await stream.delete(seq);
  const all = await collect(stream.read());
  const time = fc.integer({ min: start - 2, max: start + 80 });
  const options = fc.record(
    {
      since: time,
      until: time,
      from: fc.nat(150),
      to: fc.integer({ min: 150, max: 310 }),
      subjects: fc.constantFrom("a.*", "b.9"),
      key: fc.constant("k1"),
      limit: fc.nat(20),
    },
    { requiredKeys: [] },
  );
  const agrees = async (given, mode) => {
    const { since = 0, until = Infinity, from = 0, to = Infinity, subjects, key, limit } = given;
    let wanted = all
      .filter(({ seq, timestamp }) => seq >= from && seq <= to && timestamp >= since && timestamp <= until)
      .filter(
        (each) => (!key || each.key === key) && (!subjects || each.subject.startsWith(subjects.replace("*", ""))),
      );
    if (mode === "lastPerSubject")
      wanted = wanted.filter((each) => wanted.findLast(({ subject }) => subject === each.subject) === each);
    const ends = mode === "reverse" ? { from: given.to, to: given.from } : {};
    if (mode === "reverse") wanted.reverse();
    expect(await seqs(stream, { ...given, ...ends, ...(mode && { [mode]: true }) })).toEqual(
      wanted.slice(0, limit).map(({ seq }) => seq),
    );
  };
  await fc.assert(fc.asyncProperty(options, fc.constantFrom("", "reverse", "lastPerSubject"), agrees), {
    seed: 1,
    numRuns: 200,
  });
  await refusal(seqs(stream, { lastPerSubject: true, reverse: true }), "INVALID_ARGUMENT");
  await refusal(seqs(stream, { until: new Date(Number.NaN) }), "INVALID_ARGUMENT");
});

describe("until", () => {
  it("ends a follower when the time has passed, though nothing is appended", async () => {
    const rig = await Rig.open();
    const following = seqs(rig.stream, { follow: true, until: new Date(rig.clock.now() + 1000) });
    await rig.wait(1000);
    await rig.stream.append("a", "on time");
    await rig.wait(1);
    expect(await following).toEqual([1]);
    expect(rig.clock.keepsAlive).toBe(false);
  });

  it("ends a follower when a later message is stored on another subject", async () => {
    const rig = await Rig.open();
    const following = seqs(rig.stream, { follow: true, subjects: "a", until: rig.clock.now() + 1000 });
    await rig.stream.append("a", "x");
    await rig.disk.idle();
    rig.clock.jump(2000);
    await rig.stream.append("b", "x");
    expect(await following).toEqual([1]);
  });

  it("does not stop quietly short of damage", async () => {
    const fixture = await testStore({}, { compression: "none" });
    await fill(fixture.stream, 100, { batch: 1, length: 1000 });
    await fill(fixture.stream, 100, { batch: 1, length: 1000 });
    const until = fixture.now++;
    await fill(fixture.stream, 1);
    await fixture.stream.seal();
    const stream = await fixture.reopen(() => flip(fixture.blockPath(1), 100_000, 90_000));
    await refusal(seqs(stream, { until }), "CORRUPT");
  });
});

describe("lastPerSubject", () => {
  const open = async () => {
    const rig = await Rig.open({ maxMessagesPerSubject: 1 });
    await rig.stream.appendBatch(range(1, 1200).map((id) => ({ subject: `s.${id}`, data: "old" })));
    return rig.stream;
  };

  it("gives a subject that is overwritten before its turn once, by its replacement", async () => {
    const stream = await open();
    const given = [];
    for await (const { subject, seq } of stream.read({ lastPerSubject: true })) {
      given.push([subject, seq]);
      // These are one that has been given, one of the page in hand, one of a later page, and a new one.
      if (seq === 5) for (const id of [1, 1100, 9, "new"]) await stream.append(`s.${id}`, "new");
      if (seq === 1202) await stream.append("s.9", "newer");
    }
    const untouched = range(1, 1200).filter((id) => id !== 9 && id !== 1100);
    expect(given).toEqual([...untouched.map((id) => [`s.${id}`, id]), ["s.1100", 1202], ["s.9", 1205]]);
  });

  it("goes on to all that comes, with follow", async () => {
    const stream = await open();
    const given = [];
    for await (const { seq } of stream.read({ lastPerSubject: true, follow: true, to: 1203 })) {
      given.push(seq);
      if (seq === 5) for (const id of [1, 1100]) await stream.append(`s.${id}`, "new");
      if (seq === 1202) setImmediate(() => stream.append("s.1", "newer"));
    }
    expect(given).toEqual(range(1, 1203).filter((seq) => seq !== 1100));
  });
});
