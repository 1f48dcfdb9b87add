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
