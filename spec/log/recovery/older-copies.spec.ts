// Checks what becomes of a block file that is copied back from a backup, after the store has rewritten that block.

import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { IndexWriter } from "../../../lib/block/index/writer.js";
import { FileStore } from "../../../lib/index.js";
import { fill, range, refusal, seqs } from "../../support/stores.js";
import { covered, ENCRYPTED, fillBlocks, PAGE, quietStore, reopenUnclean, salvage, zero } from "../support.js";

const without = (all: number[], ...gone: number[]) => all.filter((seq) => !gone.includes(seq));

describe.each([
  ["plain", {}],
  ["encrypted", ENCRYPTED],
])("an older copy of a block, %s,", (_, options) => {
  async function savedBlocks(blocks: number, count = 10) {
    const fixture = await quietStore(options);
    await fillBlocks(fixture.stream, blocks, count);
    const saved = range(1, blocks).map((number) => readFileSync(fixture.blockPath(number)));
    const copyBack = (...numbers: number[]) =>
      fixture.reopen(() => {
        for (const number of numbers) writeFileSync(fixture.blockPath(number), saved[number - 1]);
      });
    return { fixture, copyBack };
  }

  it.each([false, true])("is sound after a change of codec, whether or not damage was seen (%s)", async (isSeen) => {
    const { fixture, copyBack } = await savedBlocks(1, 1000);
    await fixture.stream.update({ compression: "none" });
    await fixture.stream.recompress();
    await fixture.stream.delete(7);
    await fixture.reopen(() => zero(fixture.blockPath(1), 3 * PAGE, 3 * PAGE));
    if (isSeen) expect((await salvage(fixture.stream)).lost).not.toEqual([]);
    const stream = await copyBack(1);
    expect(await stream.verify()).toEqual({ ok: true, damage: [] });
    expect(await stream.repair()).toEqual({ lost: [] });
    expect((await salvage(stream)).read).toEqual(without(range(1, 1000), 7));
  });

  it("from before the block was full loses only what came later", async () => {
    const fixture = await quietStore(options);
    await fillBlocks(fixture.stream, 1, 10);
    await fill(fixture.stream, 20);
    await fixture.stream.delete(12);
    const saved = readFileSync(fixture.blockPath(2));
    await fixture.stream.delete(3);
    await fillBlocks(fixture.stream, 1, 10);
    const stream = await fixture.reopen(() => writeFileSync(fixture.blockPath(2), saved));
    expect(covered((await stream.repair()).lost)).toEqual(range(31, 40));
    expect(await seqs(await reopenUnclean(fixture))).toEqual(without(range(1, 30), 3, 12));
  });

  it.each([[[1, 2, 3]], [[1]], [[2, 3]]])("gives back its part of a merged block (%j)", async (numbers) => {
    const { fixture, copyBack } = await savedBlocks(3);
    await fixture.stream.reclaim();
    await fixture.reopen(() => rmSync(fixture.blockPath(1)));
    const stream = await copyBack(...numbers);
    await stream.repair();
    expect(await seqs(stream)).toEqual(numbers.flatMap((number) => range(10 * number - 9, 10 * number)));
  });

  it("keeps a message removed whose removal is still on record", async () => {
    const { fixture, copyBack } = await savedBlocks(1);
    await fixture.stream.delete(5, { erase: true });
    const stream = await copyBack(1);
    expect((await salvage(stream)).read).toEqual(without(range(1, 10), 5));
    expect((await stream.verify()).ok).toBe(true);
  });

  it("is neither taken nor given up if nothing tells any more which of its messages were removed", async () => {
    const { fixture, copyBack } = await savedBlocks(2);
    await fixture.stream.delete(15, { erase: true });
    await fillBlocks(fixture.stream, 1, 10);
    await fixture.stream.reclaim();
    await copyBack(1, 2);
    const stream = await fixture.reopen();
    expect((await salvage(stream)).read).toEqual([]);
    expect((await refusal(stream.repair(), "CORRUPT")).message).toContain("removed since");
    await fixture.reopen(() => rmSync(fixture.streamPath("checkpoint")));
    expect((await salvage(fixture.stream)).read).toEqual(range(1, 20));
  });
});

it("a read-only store that has met damage sees its repair", async () => {
  const fixture = await quietStore({}, { compression: "none" });
  await fillBlocks(fixture.stream, 1, 2000);
  const stream = await fixture.reopen(() => zero(fixture.blockPath(1), 20 * PAGE, 3 * PAGE));
  const reader = await FileStore.open(fixture.dir, { readOnly: true, cacheBytes: 0, onEvent: () => {} });
  onTestFinished(() => reader.close());
  const view = await reader.stream("S");
  await refusal(seqs(view), "CORRUPT");
  await stream.repair();
  expect([await seqs(view), await view.state()]).toEqual([await seqs(stream), await stream.state()]);
});

it.each([{ subjects: "a.7" }, { key: "k7" }])(
  "verify finds an index that lacks %j, and repair mends it",
  async (query) => {
    const { stream } = await quietStore();
    await stream.appendBatch(range(1, 50).map((n) => ({ subject: `a.${n}`, key: `k${n}`, data: "x" })));
    const { add } = IndexWriter.prototype;
    // The messages go to the index of subjects first, and then to that of keys.
    let calls = 0;
    const faulty = vi.spyOn(IndexWriter.prototype, "add").mockImplementation(function (
      this: IndexWriter,
      columns,
      positions,
    ) {
      if (calls++ !== Number("key" in query)) return add.call(this, columns, positions);
      const misread = vi.spyOn(columns, "seqAt").mockImplementation((i) => (i === 6 ? 8 : i + 1));
      const terms = add.call(this, columns, positions);
      misread.mockRestore();
      return terms;
    });
    await stream.seal().finally(() => faulty.mockRestore());
    expect((await stream.verify()).damage).toMatchObject([
      { reason: expect.stringContaining("index"), healable: true },
    ]);
    expect(await stream.repair()).toEqual({ lost: [] });
    expect([await seqs(stream, query), (await stream.verify()).ok]).toEqual([[7], true]);
  },
);
