// Appends that a client makes together share a call, and must behave as if each had been sent alone.

import { expect, it, onTestFinished, vi } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { collect, range, texts } from "../support/stores.js";
import { openShared, pair, tappedTransport } from "./support.js";

const plain = (stream) => range(1, 600).map((n) => stream.append(`s.${n % 3}`, `${n}`));
const deleting = (stream) =>
  range(1, 600).map((n) => stream.append(`s.${n % 7}`, n % 3 ? `${n}` : null, n % 2 ? undefined : { key: "k" }));

function mixed(stream) {
  const detached = new Uint8Array(8);
  structuredClone(detached, { transfer: [detached.buffer] });
  return [
    stream.append("a", "1", { id: "one" }),
    stream.append("a..b", "a bad subject"),
    stream.append("a", "again", { id: "one" }),
    stream.append("a", "2", { key: "k", headers: { h: "v" } }),
    stream.append("a", "too late", { expectLastSeq: 1 }),
    stream.append("a", detached),
    stream.append("a", null),
    stream.appendBatch([{ subject: "b", data: "3" }]),
    stream.append("a", Buffer.alloc(20_000, "4")),
    stream.append("a", "5", { expectLastSeq: 5 }),
  ];
}

it.each([
  ["plain appends", {}, plain],
  ["appends to a stream that fills", { maxMessages: 300, discard: "new" }, plain],
  ["appends that evict each other", { maxMessages: 7 }, plain],
  ["appends that replace each other", { maxMessagesPerSubject: 2 }, plain],
  ["tombstones among values", { maxMessagesPerSubject: 1 }, deleting],
  ["appends of every kind", {}, mixed],
])("gives %s the outcomes that they have in a store that is not shared", async (_, config, appendAll) => {
  const outcomesIn = async (store) => {
    const stream = await store.stream("S", config);
    const answers = await Promise.all(appendAll(stream).map((append) => append.catch(({ code }) => ({ code }))));
    return { answers, stored: (await collect(stream.read())).map((message) => ({ ...message, timestamp: 0 })) };
  };
  const local = await FileStore.open(tempFolder());
  onTestFinished(() => local.close());
  expect(await outcomesIn((await pair()).client)).toEqual(await outcomesIn(local));
});

it("copies each append at once, and keeps the order of calls across streams", async () => {
  const { client } = await pair();
  const [one, two, data] = [await client.stream("ONE"), await client.stream("TWO"), Buffer.from("0")];
  const calls = range(1, 6).map((n) => (n % 3 ? one : two).append("a", data.fill(`${n}`)));
  await Promise.all([...calls, one.delete(4), one.append("a", data.fill("7"))]);
  expect([await texts(one), await texts(two)]).toEqual([
    ["1", "2", "4", "7"],
    ["3", "6"],
  ]);
});

it("answers a run from its receipt when the first answer was lost", async () => {
  const [folder, transport] = [tempFolder(), tappedTransport()];
  const holder = await openShared(folder);
  const stream = await (await openShared(folder, {}, { transport })).stream("S");
  transport.sockets[0].pause();
  const appends = plain(stream);
  const theirs = await holder.stream("S");
  await vi.waitFor(async () => expect((await theirs.state()).messages).toBe(600), { timeout: 30_000 });
  await holder.close();
  transport.sockets[0].close();
  expect(await Promise.all(appends)).toEqual(range(1, 600).map((seq) => ({ seq, duplicate: false })));
  expect(await texts(stream)).toEqual(range(1, 600).map(String));
});
