import { appendFileSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { filesIn, fill, flip, range, seqs, texts } from "../../support/stores.js";
import {
  covered,
  ENCRYPTED,
  fillBlocks,
  fillFrames,
  putBack,
  quietStore,
  reopenUnclean,
  salvage,
  zero,
} from "../support.js";

/** An active block of one message a frame. `ends[n]` is where frame n ends. */
async function frames(count, options = {}) {
  const fixture = await quietStore(options);
  const path = fixture.blockPath(1);
  const ends = [statSync(path).size];
  while (ends.length <= count) {
    await fillFrames(fixture.stream, 1);
    ends.push(statSync(path).size);
  }
  return { fixture, path, ends };
}

describe.each([
  ["plain", {}],
  ["encrypted", ENCRYPTED],
])("the active block, %s,", (_, options) => {
  it("loses only its last frame wherever that is torn, and keeps the bytes aside", async () => {
    const { fixture, path, ends } = await frames(3, options);
    const whole = readFileSync(path);
    for (const kept of [1, 9, 10, 11, 60, ends[3] - ends[2] - 1]) {
      fixture.events.length = 0;
      const stream = await reopenUnclean(fixture, () => writeFileSync(path, whole.subarray(0, ends[2] + kept)));
      expect(fixture.events).toMatchObject([{ type: "trimmed", file: path, bytes: kept }]);
      expect(readFileSync(fixture.events[0].keptIn)).toEqual(whole.subarray(ends[2], ends[2] + kept));
      await fill(stream, 1);
      expect(await salvage(stream)).toMatchObject({ read: [1, 2, 3], damage: [] });
      expect((await stream.verify()).ok).toBe(true);
    }
  });

  it("is trimmed of zeros that a crash left, even after a close", async () => {
    const { fixture, path, ends } = await frames(3, options);
    const stream = await fixture.reopen(() => appendFileSync(path, Buffer.alloc(9000)));
    expect(fixture.events).toMatchObject([{ type: "trimmed", bytes: 9000 }]);
    expect([await seqs(stream), statSync(path).size]).toEqual([[1, 2, 3], ends[3]]);
  });

  it("reports a bad frame that a later frame vouches for, whichever byte is hit", async () => {
    const { fixture, path, ends } = await frames(4, options);
    const whole = readFileSync(path);
    for (const at of [0, 4, 7, 8, 10, 11, 50, ends[2] - ends[1] - 1]) {
      const stream = await reopenUnclean(fixture, () => {
        writeFileSync(path, whole);
        flip(path, ends[1] + at);
      });
      expect(await salvage(stream)).toMatchObject({ read: [1, 3, 4], lost: [2] });
    }
    expect(fixture.eventsOf("trimmed")).toEqual([]);
    await fill(fixture.stream, 1);
    expect(covered((await fixture.stream.repair()).lost)).toEqual([2]);
    expect(await seqs(await reopenUnclean(fixture))).toEqual([1, 3, 4, 5]);
  });

  it.each([
    ["has a bad last frame", (path) => flip(path, -1), [3]],
    ["is cut within a frame", (path, ends) => truncateSync(path, ends[1] + 20), [2, 3]],
    ["is cut between frames", (path, ends) => truncateSync(path, ends[2]), [3]],
    ["is emptied", (path) => truncateSync(path, 0), [1, 2, 3]],
    ["is missing", (path) => rmSync(path), [1, 2, 3]],
  ])("that %s is damage if the checkpoint vouches for it, and no sequence is used again", async (_, harm, lost) => {
    const { fixture, path, ends } = await frames(3, options);
    const read = range(1, 4).filter((seq) => !lost.includes(seq));
    await fill(await fixture.reopen(() => harm(path, ends)), 1);
    expect(await salvage(fixture.stream)).toMatchObject({ read, lost });
    expect(await salvage(await reopenUnclean(fixture))).toMatchObject({ read, lost });
    expect(fixture.eventsOf("trimmed")).toEqual([]);
    expect(covered((await fixture.stream.repair()).lost)).toEqual(lost);
    expect(await seqs(await fixture.reopen())).toEqual(read);
  });

  it("survives the loss of either copy of its header", async () => {
    for (const offset of [20, 150]) {
      const { fixture, path } = await frames(3, options);
      const stream = await reopenUnclean(fixture, () => flip(path, offset));
      expect(await seqs(stream)).toEqual([1, 2, 3]);
      expect((await stream.verify()).damage).toMatchObject([{ file: path, healable: true }]);
      expect(await stream.repair()).toEqual({ lost: [] });
      expect((await stream.verify()).ok).toBe(true);
    }
  });

  it("loses only the frames in its first page when that page goes", async () => {
    const { fixture, path, ends } = await frames(40, options);
    const hit = ends.findIndex((end) => end >= 4096);
    const stream = await fixture.reopen(() => zero(path, 0));
    await fill(stream, 1);
    expect(await salvage(stream)).toMatchObject({ read: range(hit + 1, 41), lost: range(1, hit) });
  });
});

describe("recovery", () => {
  it("finds the frames of a plain block with neither header nor checkpoint", async () => {
    const { fixture, path, ends } = await frames(40);
    const hit = ends.findIndex((end) => end >= 4096);
    await fill(await reopenUnclean(fixture, () => zero(path, 0)), 1);
    expect(await salvage(fixture.stream)).toMatchObject({ read: range(hit + 1, 41), lost: range(1, hit) });
  });

  it("trims sound frames behind a torn one when none was synced", async () => {
    const { fixture, path, ends } = await frames(1);
    const stream = await fixture.reopen(undefined, { sync: { intervalMs: 60_000 } });
    await fill(stream, 300, { length: 1000 });
    await reopenUnclean(fixture, () => flip(path, ends[1] + 30));
    expect(await salvage(fixture.stream)).toMatchObject({ read: [1], damage: [] });
    expect(fixture.eventsOf("trimmed")).toHaveLength(1);
  });

  it("does not take a payload that holds a copy of the block for frames", async () => {
    const { fixture, path, ends } = await frames(3);
    await fixture.stream.append("copy", readFileSync(path));
    const stream = await reopenUnclean(fixture, () => flip(path, ends[3]));
    expect(await salvage(stream)).toMatchObject({ read: [1, 2, 3], damage: [] });
  });

  it("takes the next block's word for the length of one not yet sealed", async () => {
    const { fixture, path, ends } = await frames(3);
    const unsealed = readFileSync(path);
    await fixture.stream.seal();
    await fill(fixture.stream, 1);
    const stream = await reopenUnclean(fixture, () => writeFileSync(path, unsealed.subarray(0, ends[2])));
    expect(await salvage(stream)).toMatchObject({ read: [1, 2, 4], lost: [3] });
  });

  it("says so when a bad frame may have held a removal", async () => {
    const { fixture, path, ends } = await frames(5);
    await fixture.stream.delete(2);
    const removalEnd = statSync(path).size;
    await fixture.stream.delete(5);
    await fillFrames(fixture.stream, 1);
    const stream = await reopenUnclean(fixture, () => zero(path, ends[4], removalEnd - ends[4]));
    expect(fixture.eventsOf("damage")).toMatchObject([{ damage: { file: path, healable: false } }]);
    expect((await stream.verify()).damage).toContainEqual(expect.objectContaining({ healable: false }));
  });

  it("goes on saying that a sealed block's removals are lost, until repair", async () => {
    const fixture = await quietStore();
    await fillBlocks(fixture.stream, 1, 10);
    await fixture.stream.delete(3);
    await fillBlocks(fixture.stream, 1, 10);
    const path = fixture.blockPath(2);
    const losses = async () => (await fixture.stream.verify()).damage.filter(({ healable }) => !healable);
    await reopenUnclean(fixture, () => truncateSync(path, statSync(path).size - 230));
    expect(await losses()).toMatchObject([{ file: path }]);
    await fixture.reopen();
    expect(await losses()).toMatchObject([{ file: path }]);
    expect((await fixture.stream.repair()).lost).toHaveLength(1);
    expect(await losses()).toEqual([]);
  });

  it("removes what a merge replaced, and temporary files, without reading them", async () => {
    const fixture = await quietStore();
    await fillBlocks(fixture.stream, 3, 10);
    const second = readFileSync(fixture.blockPath(2));
    await fixture.stream.delete(15);
    await fixture.stream.reclaim();
    const names = fixture.blockFiles();
    expect(names).not.toContain("2.blk");
    const stream = await reopenUnclean(fixture, () => {
      writeFileSync(fixture.blockPath(2), second);
      writeFileSync(`${fixture.blockPath(1)}.tmp`, second);
    });
    expect(await seqs(stream)).toEqual([...range(1, 14), ...range(16, 30)]);
    expect(fixture.blockFiles()).toEqual(names);
  });

  it("comes to the same state from any earlier checkpoint, or none", async () => {
    const fixture = await quietStore({}, { blockSize: 4096, maxMessagesPerSubject: 12 });
    const checkpoints = [undefined];
    for (let round = 1; round <= 8; round++) {
      const { stream } = fixture;
      await fill(stream, 45, { batch: 3 });
      await stream.purge({ subject: `s.${round}`, keep: 2 });
      if (round % 3 === 0) await stream.reclaim();
      if (round === 5) await stream.purge({ beforeSeq: 130 });
      await fixture.reopen(() => checkpoints.push(readFileSync(fixture.streamPath("checkpoint"))));
    }
    const look = async (stream) => [await stream.state(), await texts(stream), await stream.subjects()];
    const [expected, files] = [await look(fixture.stream), filesIn(fixture.streamPath())];
    for (const checkpoint of checkpoints) {
      if (checkpoint) files.set("checkpoint", checkpoint);
      else files.delete("checkpoint");
      expect(await look(await fixture.reopen(() => putBack(fixture, files)))).toEqual(expected);
      expect((await fixture.stream.verify()).ok).toBe(true);
    }
  });

  it("changes nothing in a read-only store, where a torn tail is the end", async () => {
    const { fixture, path, ends } = await frames(3);
    const stream = await reopenUnclean(fixture, () => truncateSync(path, ends[3] - 5), { readOnly: true });
    expect(await seqs(stream)).toEqual([1, 2]);
    expect((await stream.verify()).ok).toBe(true);
    expect([fixture.events, statSync(path).size]).toEqual([[], ends[3] - 5]);
  });
});
