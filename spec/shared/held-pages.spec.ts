// A client's read holds many messages at a time, and must not hand over one that has gone since it was fetched.

import { describe, expect, it } from "vitest";
import { collect, fill, range } from "../support/stores.js";
import { pair } from "./support.js";

const CHANGES = [
  ["deleted", ({ theirs }) => theirs.delete(3), [2, 4, 5]],
  ["erased", ({ theirs }) => theirs.delete(3, { erase: true }), [2, 4, 5]],
  ["deleted by the reader", ({ mine }) => mine.delete(3), [2, 4, 5]],
  ["purged", ({ theirs }) => theirs.purge({ beforeSeq: 4 }), [4, 5]],
  ["evicted", ({ theirs }) => Promise.all(range(1, 3).map(() => theirs.append("b", ""))), [4, 5]],
  ["expired", ({ time }) => (time.ms += 60_000), []],
  ["deleted under the next holder", ({ holder, mine }) => holder.close().then(() => mine.delete(3)), [2, 4, 5]],
];

describe.each(["client", "holder"])("a read in the %s", (role) => {
  it.each(role === "client" ? CHANGES : CHANGES.slice(0, -1))("leaves out a message %s", async (_, change, rest) => {
    const time = { ms: Date.now() };
    const openers = await pair({ now: () => time.ms });
    const mine = await openers[role].stream("S", { maxMessages: 5, maxAgeMs: 60_000 });
    const theirs = await openers[role === "client" ? "holder" : "client"].stream("S");
    await fill(mine, 5);
    const read = mine.read()[Symbol.asyncIterator]();
    expect((await read.next()).value.seq).toBe(1);
    await change({ ...openers, time, mine, theirs });
    // Whatever tells one process of another's change takes at least a trip like this.
    await mine.flush();
    expect((await collect(read)).map(({ seq }) => seq)).toEqual(rest);
  });
});

it("leaves out a message that compaction has removed", async () => {
  const { holder, client } = await pair();
  const stream = await client.stream("S", { compaction: {} });
  for (const key of ["a", "b", "b"]) await stream.append("s", "", { key });
  await stream.seal();
  const read = stream.read()[Symbol.asyncIterator]();
  await read.next();
  await (await holder.stream("S")).compact();
  await stream.flush();
  expect(await collect(read)).toMatchObject([{ seq: 3 }]);
});

describe("a client's long read, which the holder reads ahead of", () => {
  const COUNT = 8000;

  /** The read has had a few pages, and the holder has had time to read the next. */
  async function underWay(options) {
    const { holder, client } = await pair();
    const [mine, theirs] = [await client.stream("S"), await holder.stream("S")];
    await theirs.appendBatch(range(1, COUNT).map((n) => ({ subject: `s.${n % 7}`, data: String(n).padEnd(200) })));
    await theirs.seal();
    const read = mine.read(options).batches()[Symbol.asyncIterator]();
    const seqs = [];
    for (let pages = 0; pages < 4; pages++) seqs.push(...(await read.next()).value.map(({ seq }) => seq));
    await mine.flush();
    const rest = async () => (await collect(read)).flat().map(({ seq }) => seq);
    return { holder, theirs, seqs, rest };
  }

  it.each([1, -1])("leaves out what is erased from the next page, in steps of %i", async (step) => {
    const { theirs, seqs, rest } = await underWay({ reverse: step < 0 });
    const erased = [seqs.at(-1) + step, seqs.at(-1) + 5 * step];
    for (const seq of erased) await theirs.delete(seq, { erase: true });
    const expected = range(1, COUNT).filter((seq) => !erased.includes(seq));
    expect([...seqs, ...(await rest())]).toEqual(step > 0 ? expected : expected.reverse());
  });

  it("gives as many messages as its limit, though one that was read ahead is deleted", async () => {
    const { theirs, seqs, rest } = await underWay({ limit: 7000 });
    await theirs.delete(seqs.length + 2);
    expect([...seqs, ...(await rest())]).toEqual(range(1, 7001).filter((seq) => seq !== seqs.length + 2));
  });

  it("reports a gap in the next page", async () => {
    const { theirs, seqs, rest } = await underWay({ onGap: "throw" });
    await theirs.purge({ beforeSeq: seqs.length + 3 });
    await expect(rest()).rejects.toMatchObject({ code: "GAP" });
  });

  it("goes on under the next holder", async () => {
    const { holder, seqs, rest } = await underWay();
    await holder.close();
    expect([...seqs, ...(await rest())]).toEqual(range(1, COUNT));
  });
});
