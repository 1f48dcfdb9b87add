// Lookups by subject and key, in blocks that are large enough to have small chunks and a dictionary.

import { deepStrictEqual } from "node:assert";
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { Envelopes } from "../../../lib/block/envelope.js";
import { decodeUnverified, HEADER_BYTES } from "../../../lib/block/header.js";
import { decodeSection, SECTIONS } from "../../../lib/block/sealed/footer.js";
import { Random } from "../../support/random.js";
import { sample, sized } from "../../support/scale.js";
import { collect, filesHolding, flip, noisy, range, refusal, seqs, testStore } from "../../support/stores.js";
import { watchedDisk } from "../../support/watched-disk.js";

const BLOCK = { blockSize: 192 * 1024 };
const KEY = { key: Buffer.alloc(32, 7) };
const event = (n) => JSON.stringify({ id: noisy(n, 20), status: "created", currency: "EUR", total: n % 977 });

/** The envelopes of a plain sealed file, each with its type. */
function envelopesOf(path) {
  const file = readFileSync(path);
  const pieces = new Envelopes(decodeUnverified(file), {}).split(file.subarray(HEADER_BYTES), HEADER_BYTES);
  return [...pieces].filter(({ body }) => body).map((piece) => ({ ...piece, type: piece.body[0] }));
}

/** One sealed block of 6,000 messages, on 500 subjects and with 2,000 keys. */
async function sealedStore(options = {}, dependencies = {}) {
  const fixture = await testStore(options, {}, dependencies);
  await fixture.stream.appendBatch(
    range(1, 6000).map((n) => ({ subject: `orders.c${n % 500}.placed`, key: `user-${n % 2000}`, data: event(n) })),
  );
  await fixture.stream.seal();
  return fixture;
}

async function expectEverything(stream) {
  expect(await seqs(stream, { subjects: "orders.c7.placed" })).toEqual(range(0, 11).map((n) => 7 + 500 * n));
  expect(await seqs(stream, { subjects: "orders.c7.*", key: "user-7" })).toEqual([7, 2007, 4007]);
  expect((await stream.last(">", { key: "user-1999" })).text()).toBe(event(5999));
  expect((await stream.subjects("orders.>")).size).toBe(500);
  expect((await collect(stream.read())).map((message) => message.text())).toEqual(range(1, 6000).map(event));
}

function matches(filter, subject) {
  const [wanted, tokens] = [filter.split("."), subject.split(".")];
  const rest = wanted.at(-1) === ">";
  if (rest ? tokens.length < wanted.length : tokens.length !== wanted.length) return false;
  return wanted.every((token, at) => token === "*" || token === ">" || token === tokens[at]);
}

describe("lookups agree with a list of the messages", () => {
  const TOKENS = ["a", "a-", "a/", "ab", "b", "é", "\u{1F600}", "x*", "long".repeat(70)];
  const KEYS = ["", "a", "a\nb", "a\n", "é", `${"k".repeat(127)}é1`, `${"k".repeat(127)}é2`, "k".repeat(128)];

  it.each(
    sample(
      [
        [1, {}, {}],
        [2, { cacheBytes: 0 }, {}],
        [3, { encryption: KEY }, {}],
        [4, { cacheBytes: 150_000 }, { compression: "gzip" }],
        [5, {}, { maxMessagesPerSubject: 40 }],
        [6, {}, { maxMessagesPerSubject: 1 }],
      ],
      [4],
    ),
  )("seed %i", async (seed, options, config) => {
    const random = new Random(seed);
    const fixture = await testStore(options, { ...BLOCK, ...config });
    const token = () =>
      random.chance(0.3) ? `n${random.below(300)}` : random.pick(TOKENS.slice(0, random.pick([2, 9])));
    const subject = () => range(0, random.below(3)).map(token).join(".");
    const key = () => (random.chance(0.5) ? `user-${random.below(1500)}` : random.pick([undefined, ...KEYS]));
    const filter = () => {
      const tokens = subject()
        .split(".")
        .map((each) => (random.chance(0.2) ? "*" : each));
      return [...tokens, ...(random.chance(0.25) ? [">"] : [])].join(".");
    };
    let live = [];
    const remove = (goes) => {
      live = live.filter((message) => !goes(message));
    };

    for (let round = 0; round < sized(3, 6); round++) {
      const batch = range(1, 1800).map((n) => ({ subject: subject(), key: key(), data: event(n) }));
      const { firstSeq } = await fixture.stream.appendBatch(batch);
      live.push(...batch.map((message, at) => ({ ...message, seq: firstSeq + at })));
      const newer = new Map();
      for (const { subject } of live) newer.set(subject, (newer.get(subject) ?? 0) + 1);
      remove(({ subject }) => newer.set(subject, newer.get(subject) - 1).get(subject) >= config.maxMessagesPerSubject);

      const [purged, beforeSeq] = [{ subject: filter(), key: random.chance(0.7) ? key() : undefined }, 200 * round + 1];
      await fixture.stream.purge(purged.key === undefined ? { subject: purged.subject } : purged);
      await fixture.stream.purge({ beforeSeq });
      remove(
        (each) =>
          each.seq < beforeSeq || (matches(purged.subject, each.subject) && (purged.key ?? each.key) === each.key),
      );
      if (round % 2 === 1) await fixture.stream[random.pick(["seal", "reclaim"])]();
      if (round % 3 === 2) await fixture.reopen();

      const { stream } = fixture;
      for (let query = 0; query < 12; query++) {
        const subjects = range(0, random.pick([0, 0, 2])).map(filter);
        const wanted = random.chance(0.4) ? key() : undefined;
        const [from, reverse] = [1 + random.below(firstSeq + 1799), random.chance(0.4)];
        const what = JSON.stringify({ round, subjects, wanted, from, reverse });
        const having = (filters, only) =>
          live.filter((each) => (only ?? each.key) === each.key && filters.some((one) => matches(one, each.subject)));
        const ofFirst = having([subjects[0]]);
        const all = having(subjects, wanted).map(({ seq }) => seq);
        const expected = reverse ? all.filter((seq) => seq <= from).reverse() : all.filter((seq) => seq >= from);
        deepStrictEqual(await seqs(stream, { subjects, key: wanted, from, reverse }), expected, what);
        expect((await stream.last(subjects[0], { key: wanted }))?.seq, what).toBe(
          having([subjects[0]], wanted).at(-1)?.seq,
        );
        expect((await stream.last(">", { key: wanted }))?.seq, what).toBe(having([">"], wanted).at(-1)?.seq);
        expect((await stream.get(from))?.text(), what).toBe(live.find(({ seq }) => seq === from)?.data);
        const counts = new Map();
        for (const each of ofFirst) counts.set(each.subject, (counts.get(each.subject) ?? 0) + 1);
        deepStrictEqual(await stream.subjects(subjects[0]), counts, what);
        if (query > 1) continue;
        const consumer = await stream.consumer(`c${round}-${query}`, { subjects: subjects[0], deliver: { from } });
        expect((await consumer.state()).pending, what).toBe(ofFirst.filter(({ seq }) => seq >= from).length);
      }
    }
    expect((await fixture.stream.verify()).ok).toBe(true);
  });
});

describe("once a block's tables are in memory", () => {
  async function readsOf(work) {
    const disk = watchedDisk();
    const fixture = await sealedStore({}, { disk });
    await fixture.reopen();
    await fixture.stream.last("orders.c1.placed");
    await fixture.stream.last(">", { key: "user-1" });
    disk.reset();
    await work(fixture.stream);
    return { reads: disk.counts.read, bytes: [...disk.bytesRead.values()].reduce((sum, bytes) => sum + bytes, 0) };
  }

  it.each([
    ["a get reads one small chunk", 1, (stream) => stream.get(3000)],
    ["last by key reads a page and a chunk", 2, (stream) => stream.last(">", { key: "user-900" })],
    [
      "a subject's 12 messages read a page and 12 chunks",
      13,
      (stream) => seqs(stream, { subjects: "orders.c90.placed" }),
    ],
    ["a wildcard reads one chunk more", 14, (stream) => seqs(stream, { subjects: "orders.c90.*" })],
    [
      "an expectation reads a page and a chunk",
      2,
      (stream) => stream.append("orders.c90.placed", "", { expectLastSubjectSeq: 5590 }),
    ],
    ["a count reads a page", 1, (stream) => stream.subjects("orders.c90.placed")],
    ["an absent subject reads nothing", 0, (stream) => stream.last("orders.c900.placed")],
    ["an absent prefix reads nothing", 0, (stream) => stream.last("orders.c900.>")],
    ["an absent key reads nothing", 0, (stream) => stream.last(">", { key: "user-9000" })],
  ])("%s", async (_, most, work) => {
    const { reads, bytes } = await readsOf(work);
    expect(reads).toBeLessThanOrEqual(most);
    expect(bytes).toBeLessThanOrEqual(2000 * most);
  });
});

describe("damage that parity cannot mend", () => {
  /** Damages each of these envelopes, and the parity page. */
  async function damaged(choose) {
    const fixture = await sealedStore();
    const path = fixture.blockPath(1);
    const chosen = choose((type) => envelopesOf(path).filter((envelope) => envelope.type === type));
    expect(chosen.length).toBeGreaterThan(0);
    await fixture.reopen(() => {
      for (const { offset } of chosen) flip(path, offset + 12);
      flip(path, -100);
    });
    return fixture;
  }

  it.each([
    ["the first dictionary", (all) => [all(SECTIONS.dictionary)[0]]],
    ["the second dictionary", (all) => [all(SECTIONS.dictionary)[1]]],
    ["the table of chunks", (all) => all(SECTIONS.chunks)],
    ["every index page", (all) => all(SECTIONS.indexPage)],
    ["both directories", (all) => [...all(SECTIONS.subjects), ...all(SECTIONS.keys)]],
    ["the contents and the first dictionary", (all) => [...all(SECTIONS.contents), all(SECTIONS.dictionary)[0]]],
  ])("loses nothing in %s, and repair puts it right", async (_, choose) => {
    const fixture = await damaged(choose);
    await expectEverything(fixture.stream);
    expect(await fixture.stream.verify()).toMatchObject({ ok: false, damage: [{ healable: true }] });
    expect(await fixture.stream.repair()).toEqual({ lost: [] });
    await expectEverything(await fixture.reopen());
    expect((await fixture.stream.verify()).ok).toBe(true);
  });

  it("costs a small chunk only its own messages", async () => {
    const { stream } = await damaged((all) => [all(SECTIONS.smallChunk)[20]]);
    const damage = [];
    const read = await seqs(stream, { onDamage: (each) => damage.push(each) });
    const [{ firstSeq, lastSeq }] = damage;
    expect(lastSeq - firstSeq).toBeLessThan(100);
    expect(read).toEqual([...range(1, firstSeq - 1), ...range(lastSeq + 1, 6000)]);
    await refusal(stream.get(firstSeq), "CORRUPT");
    await refusal(seqs(stream, { key: `user-${firstSeq % 2000}` }), "CORRUPT");
    expect(await seqs(stream, { key: `user-${(lastSeq + 1) % 2000}` })).toHaveLength(3);
  });

  it("is reported, and gives no wrong message, in both dictionaries", async () => {
    const { stream } = await damaged((all) => all(SECTIONS.dictionary));
    await refusal(stream.get(3000), "CORRUPT");
    await refusal(stream.last("orders.c7.placed"), "CORRUPT");
    expect(await seqs(stream, { onDamage: () => {} })).toEqual([]);
  });
});

describe("a dictionary and an index", () => {
  it("keep nothing of what is erased", async () => {
    const fixture = await testStore();
    const [subject, key, data] = ["Zq7vW1xK", "Yp3mN8tR", "Xo5jH2gD"];
    const secret = (n) => ({ subject: `${subject}.${n % 9}`, key, data: data + event(n) });
    await fixture.stream.appendBatch(
      range(1, 9000).map((n) => (n % 2 ? secret(n) : { subject: "kept", data: event(n) })),
    );
    await fixture.stream.seal();
    const dictionary = () => decodeSection(envelopesOf(fixture.blockPath(1))[0].body, { nextTurn: async () => {} });
    expect(envelopesOf(fixture.blockPath(1))[0].type).toBe(SECTIONS.dictionary);
    expect((await dictionary()).includes(data)).toBe(true);
    for (const text of [subject, key, data]) expect(filesHolding(fixture.dir, text)).not.toEqual([]);

    await fixture.stream.purge({ key, erase: true });
    expect(envelopesOf(fixture.blockPath(1))[0].type).toBe(SECTIONS.dictionary);
    expect((await dictionary()).includes(data)).toBe(false);
    await fixture.store.close();
    for (const text of [subject, key, data]) expect(filesHolding(fixture.dir, text)).toEqual([]);
  });

  it("are not in clear in an encrypted store", async () => {
    const [plain, encrypted] = [await sealedStore(), await sealedStore({ encryption: KEY })];
    await expectEverything(await encrypted.reopen());
    for (const text of ["orders.c", "user-", "currency"]) {
      expect(filesHolding(plain.dir, text)).not.toEqual([]);
      expect(filesHolding(encrypted.dir, text)).toEqual([]);
    }
  });

  it("serve a block of tiny, large and incompressible messages with gaps in their sequences", async () => {
    const fixture = await testStore();
    const lengths = [0, 5, 20_000, 300, 70_000, 40_000, 1];
    const messages = range(1, 70).map((n) => ({
      seq: n * 2 ** 33,
      timestamp: n,
      subject: `s.${n % 3}`,
      data: noisy(n, lengths[n % 7]),
    }));
    await fixture.stream.restore(messages);
    await fixture.stream.seal();
    const stream = await fixture.reopen();
    for (const { seq, data } of messages)
      expect([(await stream.get(seq)).text(), await stream.get(seq - 1)]).toEqual([data, undefined]);
    const wanted = messages.filter(({ subject }) => subject === "s.1").map(({ seq }) => seq);
    expect(await seqs(stream, { subjects: "s.1", reverse: true })).toEqual(wanted.reverse());
  });
});

it("followers of one subject share one read of each append", async () => {
  const disk = watchedDisk();
  const { stream } = await testStore({}, {}, { disk });
  const followers = range(1, 200).map(() => seqs(stream, { subjects: "news", follow: true, limit: 1 }));
  await stream.state();
  disk.reset();
  await stream.append("news", noisy(1, 20_000));
  expect(await Promise.all(followers)).toEqual(range(1, 200).map(() => [1]));
  expect(disk.counts.read).toBe(1);
});
