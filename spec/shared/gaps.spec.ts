// Reads with `onGap: "throw"` that go on with another cursor, and must find the gaps that one cursor would have found.

import { describe, expect, it } from "vitest";
import { collect, range, refusal } from "../support/stores.js";
import { simulatedOpeners } from "./simulated.js";

const appendAll = (stream, subjects) => stream.appendBatch(subjects.map((subject) => ({ subject, data: "" })));
const start = (stream, options) => stream.read({ onGap: "throw", ...options })[Symbol.asyncIterator]();
const seqsOf = (messages) => messages.map(({ seq }) => seq);

describe.each(["is killed", "closes"])("when the holder %s", (how) => {
  async function setUp(config = {}) {
    const { processes, inTime } = await simulatedOpeners(2);
    const [holder, client] = processes;
    const stream = await client.store.stream("S", config);
    const takeOver = async () => {
      await stream.state();
      if (how === "closes") await inTime(holder.store.close());
      holder.kill();
      await inTime(stream.state());
    };
    return { stream, takeOver };
  }

  it.each([
    ["has had a message", { from: 1 }, ["a"]],
    ["has had none", { from: 1 }, []],
    ["began with the newest messages", { lastPerSubject: true }, ["a"]],
    ["goes by key", { from: 1, subjects: undefined, key: "k" }, []],
  ])("a follower that %s is not told of other messages that a limit took behind it", async (_, options, earlier) => {
    const { stream, takeOver } = await setUp({ maxMessages: 8 });
    await appendAll(stream, [...earlier, "b"]);
    const read = start(stream, { subjects: "a", follow: true, ...options });
    for (const _ of earlier) await read.next();
    const next = read.next();
    for (const _ of range(1, 50)) await stream.append("b", "");
    await takeOver();
    const { seq } = await stream.append("a", "", { key: "k" });
    expect((await next).value.seq).toBe(seq);
  });

  it("a follower is not told of a purge behind it", async () => {
    const { stream, takeOver } = await setUp();
    const next = start(stream, { subjects: "a", from: 1, follow: true }).next();
    await appendAll(stream, Array(10).fill("b"));
    await appendAll(stream, ["b"]);
    await stream.purge({ subject: "b" });
    await takeOver();
    await stream.append("a", "");
    expect((await next).value.seq).toBe(12);
  });

  it("a read with no start is not told of what had gone before it began", async () => {
    const { stream, takeOver } = await setUp();
    // These fill several pages, so that the read is not over before the takeover.
    for (const _ of range(1, 30)) await stream.append("a", Buffer.alloc(200_000));
    await appendAll(stream, ["b", "a"]);
    await stream.purge({ subject: "b" });
    const read = start(stream, {});
    await read.next();
    await takeOver();
    expect(seqsOf(await collect(read))).toEqual([...range(2, 30), 32]);
  });

  it("a follower is still told of a message that it missed", async () => {
    const { stream, takeOver } = await setUp({ maxMessages: 2 });
    const next = refusal(start(stream, { subjects: "a", follow: true }).next(), "GAP");
    await appendAll(stream, ["b"]);
    await Promise.all([takeOver(), stream.state().then(() => appendAll(stream, ["a", "b", "b"]))]);
    await next;
  });
});

it("does not take an opener's own deletion for a gap, in a read with no start", async () => {
  const { processes } = await simulatedOpeners(2);
  const stream = await processes[1].store.stream("S");
  await appendAll(stream, ["a", "a", "b", "a"]);
  await stream.purge({ subject: "b" });
  const read = start(stream, {});
  await read.next();
  await stream.delete(2);
  expect(seqsOf(await collect(read))).toEqual([4]);
});
