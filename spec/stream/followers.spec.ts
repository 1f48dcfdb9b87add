// Checks that an append wakes exactly the followers and consumers that it concerns, and costs the others nothing.

import { getEventListeners } from "node:events";
import fc from "fast-check";
import { expect, it, vi } from "vitest";
import { Log } from "../../lib/log/log.js";
import { SubjectTrie } from "../../lib/message/subject-trie.js";
import { SubjectFilter } from "../../lib/message/subjects.js";
import { Rig, SYNC_MODES } from "../policy/rig.js";
import { Random } from "../support/random.js";
import { range, seqs } from "../support/stores.js";

it("the trie matches as filters do, and is empty once they are deleted", () => {
  const tokens = (...choices) => fc.array(fc.constantFrom(...choices), { minLength: 1, maxLength: 3 });
  const filter = fc.tuple(tokens("a", "b", "*"), fc.constantFrom([], [">"])).map((parts) => parts.flat().join("."));
  const agrees = (filters, subject) => {
    const trie = new SubjectTrie();
    for (const each of filters) trie.add(each, each);
    for (const [at, each] of filters.entries()) {
      const found = [];
      trie.match(subject.join("."), (values) => found.push(...values));
      const wanted = filters.slice(at).filter((text) => new SubjectFilter(text).matches(subject.join(".")));
      expect(found.sort()).toEqual(wanted.sort());
      trie.delete(each, each);
    }
    expect(trie.isEmpty).toBe(true);
  };
  fc.assert(fc.property(fc.uniqueArray(fc.oneof(filter, fc.constant(">"))), tokens("a", "b", "ab"), agrees), {
    seed: 1,
  });
});

it.each(SYNC_MODES)("slow and quick followers and consumers get every match once, with %s sync", async (_, sync) => {
  const rig = await Rig.open({ blockSize: 4096 }, { sync });
  const random = new Random(7);
  const filters = ["a.1", "a.*", "*.2", ["a.>", "a.1", "b.0"], "none", undefined];
  const followed = filters.map(async (subjects) => {
    const given = [];
    for await (const { seq } of rig.stream.read({ subjects, follow: true, to: 300 })) {
      given.push(seq);
      while (random.chance(0.4)) await rig.clock.nextTurn();
    }
    return given;
  });
  const consumer = await rig.stream.consumer("c", { subjects: ["*.2"], ack: "none" });
  const consumed = [];
  const consuming = (async () => {
    for await (const { seq } of consumer.consume()) consumed.push(seq);
  })();
  for (let lastSeq = 0; lastSeq < 300; ) {
    const message = () => ({ subject: `${random.pick(["a", "b", "c"])}.${random.below(4)}`, data: "x" });
    ({ lastSeq } = await rig.stream.appendBatch(range(0, Math.min(random.below(4), 299 - lastSeq)).map(message)));
    if (random.chance(0.1)) await rig.clock.advance(250);
  }
  for (const [at, subjects] of filters.entries())
    expect(await followed[at]).toEqual(await seqs(rig.stream, { subjects }));
  const wanted = await seqs(rig.stream, { subjects: "*.2" });
  await vi.waitFor(() => expect(consumed).toEqual(wanted), 10_000);
  await rig.store.close();
  await consuming;
});

it("an append costs no scan, timer or listener for those that it does not concern", async ({ onTestFinished }) => {
  const rig = await Rig.open();
  const stop = new AbortController();
  const followers = range(0, 49).map((id) =>
    rig.stream.read({ subjects: `u.${id}`, follow: true, signal: stop.signal })[Symbol.asyncIterator](),
  );
  const waits = followers.map((follower) => follower.next().catch((error) => error));
  const fetching = (await rig.stream.consumer("c", { subjects: ["job"] })).fetch({ waitMs: 1e6 });
  await rig.wait();
  expect(getEventListeners(stop.signal, "abort")).toHaveLength(1);

  const scan = vi.spyOn(Log.prototype, "scan");
  onTestFinished(() => scan.mockRestore());
  for (let count = 0; count < 20; count++) await rig.stream.append("other", "x");
  await rig.disk.idle();
  expect(scan).not.toHaveBeenCalled();

  const [after, listen] = [vi.spyOn(rig.clock, "after"), vi.spyOn(stop.signal, "addEventListener")];
  for (const seq of range(21, 30)) {
    await rig.stream.append("u.7", "x");
    expect((await waits[7]).value.seq).toBe(seq);
    waits[7] = followers[7].next().catch((error) => error);
    await rig.disk.idle();
  }
  expect(after.mock.calls.filter(([, , keepAlive]) => keepAlive)).toHaveLength(1);
  expect(listen).not.toHaveBeenCalled();
  await rig.stream.append("job", "x");
  expect((await fetching).map(({ seq }) => seq)).toEqual([31]);
  expect(scan.mock.calls.filter(([{ from }]) => from <= 20)).toEqual([]);

  stop.abort("enough");
  expect(new Set(await Promise.all(waits))).toEqual(new Set(["enough"]));
  expect(getEventListeners(stop.signal, "abort")).toEqual([]);
  expect(rig.clock.keepsAlive).toBe(false);
});

it("a waiting follower meets no gap when limits remove messages on other subjects", async () => {
  const rig = await Rig.open({ maxMessages: 2 });
  const following = seqs(rig.stream, { subjects: "a", follow: true, onGap: "throw", limit: 1 });
  await rig.wait();
  for (const subject of "bbbbba") await rig.stream.append(subject, "x");
  expect(await following).toEqual([6]);
});

it("an iterator that is dropped between messages holds neither the process nor its signal", async () => {
  const rig = await Rig.open();
  const { signal } = new AbortController();
  const first = rig.stream.read({ follow: true, signal })[Symbol.asyncIterator]().next();
  await rig.wait();
  expect(rig.clock.keepsAlive).toBe(true);
  await rig.stream.append("a", "x");
  await first;
  await rig.wait();
  expect(rig.clock.keepsAlive).toBe(false);
  expect(getEventListeners(signal, "abort")).toEqual([]);
});
