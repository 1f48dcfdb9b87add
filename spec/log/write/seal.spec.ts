// A seal must need nothing but its plan and the old files, so that it could run on another thread.

import { expect, it, onTestFinished, vi } from "vitest";
import { ActiveBlock } from "../../../lib/log/blocks/active-block.js";
import { SealedBlock } from "../../../lib/log/blocks/sealed-block.js";
import { WritableLog } from "../../../lib/log/writable-log.js";
import { seal } from "../../../lib/log/write/seal.js";
import { planSeal } from "../../../lib/log/write/seal-plan.js";
import { filesHolding, fill, flip, noisy, range, seqs } from "../../support/stores.js";
import { quietStore } from "../support.js";

/** A store whose log closes blocks, and leaves their sealing to the test. */
async function storeWithLog() {
  const fixture = await quietStore();
  await fill(fixture.stream, 2000);
  const rotate = vi.spyOn(WritableLog.prototype, "rotate");
  onTestFinished(() => rotate.mockRestore());
  await fixture.stream.seal();
  const [log] = rotate.mock.contexts;
  const rewrite = vi.spyOn(log, "rewrite").mockResolvedValue(true);
  onTestFinished(() => rewrite.mockRestore());
  const planOf = (group) => planSeal(log.env, log.state.catalog, log.state.controlState, group, {});
  return { ...fixture, log, planOf, rewrite };
}

it("gives the same file from a clone of its plan, and blocks that know only their files", async () => {
  const { stream, log, planOf } = await storeWithLog();
  const { seq } = await stream.append("s.1", noisy(1), { id: "of a removed message" });
  await stream.appendBatch([{ subject: "s.2", data: "kept", key: "k" }], { id: "of a batch" });
  const producer = await stream.producer({ id: "p" });
  await producer.send("s.3", "from a producer");
  await producer.close();
  for (const removed of [7, seq]) await stream.delete(removed);
  await log.rotate();

  const { closed } = log.catalog;
  const { protection, clock, pacer } = log.env;
  expect(closed.map(({ sealed }) => sealed)).toEqual([true, false]);
  expect(planOf([closed[1]])).toMatchObject({
    dead: [seq, seq],
    removals: [7, 7],
    ids: [{ length: 1 }, { length: 1 }],
    records: expect.arrayContaining([expect.objectContaining({ type: "producer" })]),
  });
  expect(planOf(closed).dictionaryBytes).toBeGreaterThan(0);
  for (const group of [[closed[0]], [closed[1]], closed]) {
    const plan = planOf(group);
    const clone = structuredClone(plan);
    expect(clone).toStrictEqual(plan);
    const sources = group.map(
      ({ sealed, header }) => new (sealed ? SealedBlock : ActiveBlock)(log.env, header, clone.setting),
    );
    for (const source of sources) if (!source.sealed) await source.replay({});
    const there = await seal(clone, sources, { protection, clock, pacer });
    await Promise.all(sources.map((source) => source.retire()));
    const here = await seal(plan, group, log.env);
    expect(there.file.equals(here.file)).toBe(true);
    expect(there.copied).toEqual(group.map(({ messages }) => ({ messages, damage: [] })));
  }
});

it("returns the damage that it meets, and leaves the log as it was", async () => {
  const { stream, log, planOf, blockPath, eventsOf } = await storeWithLog();
  for (let frame = 0; frame < 3; frame++) await fill(stream, 1, { length: 1000 });
  await log.rotate();
  flip(blockPath(2), 1800);
  const block = log.catalog.closed[1];
  const { copied } = await seal(planOf([block]), [block], log.env);
  expect(copied).toMatchObject([{ messages: 2, damage: [{ firstSeq: 2002, lastSeq: 2002 }] }]);
  expect([block.messages, block.damage, eventsOf("damage")]).toEqual([3, [], []]);
});

it.each([
  ["is used if nothing has changed", false],
  ["is thrown away if a message is erased first", true],
])("work done ahead for the next block %s", async (_, erases) => {
  const { stream, log, rewrite, dir } = await storeWithLog();
  await stream.update({ compression: "none" });
  for (const data of ["first block", "a secret"]) {
    await stream.appendBatch([data, "kept"].map((each) => ({ subject: "s.1", data: each })));
    await log.rotate();
  }
  const [first, next] = log.catalog.unsealed;
  const read = vi.spyOn(next, "read");
  const rewriteNow = (block) => WritableLog.prototype.rewrite.call(log, [block]);
  await rewriteNow(first);
  await vi.waitFor(() => expect(read).toHaveBeenCalled());
  if (erases) await stream.delete(2003);
  read.mockClear();
  await rewriteNow(next);
  rewrite.mockRestore();

  expect(read).toHaveBeenCalledTimes(erases ? 1 : 0);
  expect(filesHolding(dir, "a secret")).toHaveLength(erases ? 0 : 1);
  expect(await seqs(stream, { from: 2001 })).toEqual(range(2001, 2004).filter((seq) => !erases || seq !== 2003));
});
