// Reads with `lastPerSubject` that have to go on with another holder, while the stream changes under them.

import { expect, it } from "vitest";
import { collect, range } from "../support/stores.js";
import { pair } from "./support.js";

const seqsOf = (messages) => messages.map(({ seq }) => seq);
const appendAll = (stream, subjects) => stream.appendBatch(subjects.map((subject) => ({ subject, data: "" })));

it("gives a follower every message that came after its start, though the stream ended with another subject", async () => {
  const { holder, client } = await pair();
  const stream = await client.stream("S");
  await appendAll(stream, ["a", "a", "b"]);
  const read = stream.read({ subjects: "a", lastPerSubject: true, follow: true, to: 6 })[Symbol.asyncIterator]();
  expect((await read.next()).value.seq).toBe(2);
  await holder.close();
  await appendAll(stream, ["a", "a", "a"]);
  expect(seqsOf(await collect(read))).toEqual([4, 5, 6]);
});

it("gives a follower every message that came after its start, though it had had none", async () => {
  const { holder, client } = await pair();
  const stream = await client.stream("S");
  const followed = collect(stream.read({ lastPerSubject: true, follow: true, to: 3 }));
  await stream.state();
  await Promise.all([holder.close(), appendAll(stream, ["a", "a", "a"])]);
  expect(seqsOf(await followed)).toEqual([1, 2, 3]);
});

it.each([
  [{}, 1200],
  [{ limit: 1200 }, 1200],
  [{ limit: 700 }, 700],
])("gives each subject once, though all have been written again, with %j", async (options, count) => {
  const { holder, client } = await pair();
  const stream = await client.stream("S", { maxMessagesPerSubject: 1 });
  const subjects = range(1, 1200).map((n) => `s.${n}`);
  await appendAll(stream, subjects);
  const read = stream.read({ lastPerSubject: true, ...options })[Symbol.asyncIterator]();
  const first = (await read.next()).value;
  await holder.close();
  await appendAll(stream, subjects);
  expect([first, ...(await collect(read))].map(({ subject }) => subject)).toEqual(subjects.slice(0, count));
});
