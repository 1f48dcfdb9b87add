import { copyFileSync, readFileSync, renameSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { sample } from "../../support/scale.js";
import { fill, flip, noisy, range, refusal, seqs } from "../../support/stores.js";
import {
  covered,
  diskWithBadSectors,
  ENCRYPTED,
  fillBlocks,
  fillFrames,
  PAGE,
  quietStore,
  reopenUnclean,
  salvage,
  zero,
} from "../support.js";

// Three sealed blocks of four chunks, then an active block of 50 messages.
const [COUNT, LENGTH, CHUNK] = [250, 1000, 65];
const LAST = 3 * COUNT + 50;

const MESSAGES = range(1, LAST).map((seq) => ({ subject: `s.${seq % 10}`, data: noisy(seq, LENGTH) }));

async function fourBlocks(options = {}, disk = undefined) {
  const fixture = await quietStore(options, { compression: "none" }, disk);
  for (let from = 0; from < LAST; from += COUNT) {
    await fixture.stream.seal();
    await fixture.stream.appendBatch(MESSAGES.slice(from, from + COUNT));
  }
  return fixture;
}

function swap(a, b) {
  renameSync(a, `${a}.aside`);
  renameSync(b, a);
  renameSync(`${a}.aside`, b);
}

const SECOND = range(251, 500);
const HARMS = {
  "has two bad pages in a chunk": [(path) => zero(path(2), 20 * PAGE, 2 * PAGE), range(251 + CHUNK, 250 + 2 * CHUNK)],
  "has lost its first pages": [(path) => zero(path(2), 0, 2 * PAGE), range(251, 250 + CHUNK)],
  "is cut short": [(path) => truncateSync(path(2), 40 * PAGE), range(251 + 2 * CHUNK, 500)],
  "is emptied": [(path) => truncateSync(path(2), 0), SECOND],
  "is all zeros": [(path) => zero(path(2), 0, Number.POSITIVE_INFINITY), SECOND],
  "is missing": [(path) => rmSync(path(2)), SECOND],
  "is missing, and was the oldest": [(path) => rmSync(path(1)), range(1, 250)],
  "is a copy of another": [(path) => copyFileSync(path(1), path(2)), SECOND],
  "is swapped with the next": [(path) => swap(path(2), path(3)), range(251, 750)],
  "is swapped with a distant one": [(path) => swap(path(1), path(3)), [...range(1, 250), ...range(501, 750)]],
};
const OPENINGS = {
  "after a close": [{}, (fixture, harm) => fixture.reopen(harm)],
  "with no checkpoint": [{}, reopenUnclean],
  "encrypted, with no checkpoint": [ENCRYPTED, reopenUnclean],
};

describe.each(sample(Object.entries(OPENINGS)))("%s, a sealed block that", (_, [options, reopen]) => {
  it.each(Object.entries(HARMS))("%s costs only what was hit, until repair gives it up", async (name, [harm, lost]) => {
    const fixture = await fourBlocks(options);
    let stream = await reopen(fixture, () => harm(fixture.blockPath));
    const kept = range(1, LAST).filter((seq) => !lost.includes(seq));

    expect((await refusal(seqs(stream), "CORRUPT")).message).toContain(`Sequences ${lost[0]} to`);
    await refusal(stream.get(lost.at(-1)), "CORRUPT");
    expect(await salvage(stream, LENGTH)).toMatchObject({ read: kept, lost });
    expect(await seqs(stream, { reverse: true, onDamage: () => {} })).toEqual(kept.toReversed());
    expect(covered(fixture.eventsOf("damage").map(({ damage }) => damage))).toEqual(lost);
    await fill(stream, 1, { length: LENGTH });
    kept.push(LAST + 1);

    const hit = fixture.eventsOf("damage").map(({ damage }) => damage.file);
    const lengths = () => hit.map((file) => statSync(file, { throwIfNoEntry: false })?.size);
    const before = lengths();
    await stream.reclaim();
    stream = await fixture.reopen();
    const { ok, damage } = await stream.verify();
    expect([ok, covered(damage)]).toEqual([false, lost]);
    expect((await stream.verify()).damage).toEqual(damage);
    expect(lengths()).toEqual(before);

    if (name.includes("swapped")) {
      expect((await refusal(stream.repair(), "CORRUPT")).message).toContain("is another block");
      stream = await fixture.reopen(() => {
        for (const { file } of damage) rmSync(file, { force: true });
      });
    }
    expect(covered((await stream.repair()).lost)).toEqual(lost);
    expect(await salvage(stream, LENGTH)).toMatchObject({ read: kept, lost: [] });
    stream = await reopenUnclean(fixture);
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    expect(await seqs(stream)).toEqual(kept);
  });

  it.each(Object.entries(HARMS))("%s is whole again once its file is put back", async (_, [harm]) => {
    const fixture = await fourBlocks(options);
    const saved = [1, 2, 3].map((index) => readFileSync(fixture.blockPath(index)));
    await salvage(await reopen(fixture, () => harm(fixture.blockPath)), LENGTH);
    const stream = await fixture.reopen(() => {
      for (const [at, bytes] of saved.entries()) writeFileSync(fixture.blockPath(at + 1), bytes);
    });
    expect(await salvage(stream, LENGTH)).toMatchObject({ read: range(1, LAST), lost: [] });
    expect((await stream.verify()).ok).toBe(true);
  });

  it.each([
    ["has lost its last pages", (path) => truncateSync(path, statSync(path).size - PAGE)],
    ["has grown", (path) => truncateSync(path, statSync(path).size + 10_000)],
  ])("%s loses nothing, and repair mends it", async (_, harm) => {
    const fixture = await fourBlocks(options);
    const stream = await reopen(fixture, () => harm(fixture.blockPath(2)));
    expect((await salvage(stream, LENGTH)).read).toEqual(range(1, LAST));
    expect((await stream.verify()).damage).toMatchObject([{ file: fixture.blockPath(2), healable: true }]);
    expect(await stream.repair()).toEqual({ lost: [] });
    expect((await stream.verify()).ok).toBe(true);
    expect(await seqs(stream)).toEqual(range(1, LAST));
  });
});

describe("a missing block", () => {
  it("that follows dropped ones is taken back, not deleted, when it is restored", async () => {
    const fixture = await fourBlocks();
    await fixture.stream.purge({ beforeSeq: 251 });
    const saved = readFileSync(fixture.blockPath(2));
    await reopenUnclean(fixture, () => rmSync(fixture.blockPath(2)));
    const stream = await fixture.reopen(() => writeFileSync(fixture.blockPath(2), saved));
    expect(fixture.blockFiles()).toContain("2.blk");
    expect(await salvage(stream, LENGTH)).toMatchObject({ read: range(251, LAST), lost: [] });
  });

  it("is reported without the sequences that were purged before it", async () => {
    const fixture = await fourBlocks();
    await fixture.stream.purge({ beforeSeq: 251 });
    const stream = await reopenUnclean(fixture, () => rmSync(fixture.blockPath(2)));
    expect(covered((await stream.verify()).damage)).toEqual(SECOND);
  });

  it("that was the newest does not hide later appends below the floor", async () => {
    const fixture = await quietStore();
    await fixture.stream.append("a", "kept on disk for its id", { id: "x" });
    await fixture.stream.seal();
    await fill(fixture.stream, 20);
    await fixture.stream.purge({ beforeSeq: 15 });
    const stream = await reopenUnclean(fixture, () => rmSync(fixture.blockPath(2)));
    const { seq } = await stream.append("a", "new");
    expect((await stream.get(seq))?.text()).toBe("new");
    expect(seq).toBeGreaterThanOrEqual(15);
  });

  it("does not bring back what it recorded as removed, while there is a checkpoint", async () => {
    const fixture = await quietStore();
    await fillBlocks(fixture.stream, 1, 10);
    await fixture.stream.delete(3);
    await fillBlocks(fixture.stream, 1, 10);
    await (await fixture.reopen(() => rmSync(fixture.blockPath(2)))).repair();
    expect(await seqs(await reopenUnclean(fixture))).toEqual([1, 2, ...range(4, 10)]);
  });
});

describe("damage", () => {
  it("to messages that are in the cache does not make a purge take sound ones", async () => {
    const fixture = await fourBlocks();
    const { stream } = fixture;
    await stream.get(1);
    zero(fixture.blockPath(1), PAGE, 2 * PAGE);
    await stream.verify();
    await stream.purge({ beforeSeq: COUNT - CHUNK + 1 });
    expect((await salvage(stream, LENGTH)).read).toEqual(range(COUNT - CHUNK + 1, LAST));
  });

  it("does not count against a limit, and goes when the limit passes it", async () => {
    const fixture = await fourBlocks();
    const stream = await fixture.reopen(() => zero(fixture.blockPath(1), PAGE, 2 * PAGE));
    await stream.update({ maxMessages: 600 });
    expect(await salvage(stream, LENGTH)).toMatchObject({ read: range(LAST - 599, LAST), lost: [] });
    await stream.reclaim();
    expect((await stream.verify()).ok).toBe(true);
  });

  it("is never passed over in silence by last, which would give a stale value", async () => {
    const fixture = await quietStore();
    for (const value of ["old", "new"]) {
      await fixture.stream.append("a", value);
      await fixture.stream.seal();
    }
    const stream = await fixture.reopen(() => truncateSync(fixture.blockPath(2), 0));
    for (const filter of ["a", "a", "*", undefined]) await refusal(stream.last(filter), "CORRUPT");
  });

  it("keeps compaction from taking the only readable value of a key for superseded", async () => {
    const fixture = await quietStore({}, { compaction: {} });
    await fillBlocks(fixture.stream, 3, 10);
    const stream = await fixture.reopen(() => truncateSync(fixture.blockPath(3), 0));
    await stream.compact().catch((error) => expect(error.code).toBe("CORRUPT"));
    expect((await salvage(stream)).read).toEqual(expect.arrayContaining(range(11, 20)));
  });

  it("to a closed block stops its seal and leaves the evidence", async () => {
    const fixture = await quietStore();
    await fillFrames(fixture.stream, 10);
    flip(fixture.blockPath(1), readFileSync(fixture.blockPath(1)).indexOf(noisy(5)));
    const before = readFileSync(fixture.blockPath(1));
    await refusal(fixture.stream.seal(), "CORRUPT");
    await fillBlocks(fixture.stream, 1, 5).catch((error) => expect(error.code).toBe("CORRUPT"));
    expect(readFileSync(fixture.blockPath(1))).toEqual(before);
    expect(await salvage(fixture.stream)).toMatchObject({ lost: [5] });
    expect(fixture.eventsOf("sealed").map(({ index }) => index)).toEqual([2]);
  });

  it("from sectors that cannot be read costs only their chunk", async () => {
    const disk = diskWithBadSectors();
    const fixture = await fourBlocks({}, disk);
    const stream = await fixture.reopen(() => disk.bad.set(fixture.blockPath(2), [20, 21]));
    const lost = range(251 + CHUNK, 250 + 2 * CHUNK);
    expect(covered((await stream.verify()).damage)).toEqual(lost);
    expect((await salvage(stream, LENGTH)).lost).toEqual(lost);
  });
});
