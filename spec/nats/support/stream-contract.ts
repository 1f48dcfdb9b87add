import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "vitest";
import type { MessageStore, StreamConfig } from "../../../lib/index.js";
import { range, seqs as seqsOf, texts as textsOf } from "../../support/stores.js";
import { eventually } from "./servers.js";
import { failure, fill, readAll } from "./stores.js";

/** What every `MessageStore` does. `recent`: it has what JetStream gained after 2.10. */
export function streamContract(open: () => Promise<MessageStore>, { recent }: { recent: boolean }) {
  const openStream = async (config?: StreamConfig) => (await open()).stream("S", config);

  it("creates, lists and deletes streams, which may share subjects", async () => {
    const store = await open();
    const [b, a] = [await store.stream("B"), await store.stream("A")];
    await Promise.all([a.append("x.y", "a"), b.append("x.y", "b")]);
    expect([await textsOf(a), await textsOf(b)]).toEqual([["a"], ["b"]]);
    expect(await store.streamNames()).toEqual(["A", "B"]);
    expect([await store.deleteStream("A"), await store.deleteStream("A")]).toEqual([true, false]);
    expect(await (await store.stream("A")).state()).toEqual({ messages: 0, bytes: 0, firstSeq: 0, lastSeq: 0 });
    await expect(store.stream("../x")).rejects.toMatchObject(failure("INVALID_NAME"));
  });

  it("keeps the config fields given, and resets one with null", async () => {
    const store = await open();
    const stream = await store.stream("S", { subjects: ["a.*"], maxMessages: 5, discard: "old" });
    await store.stream("S", { maxAgeMs: 60_000 });
    expect(stream.config).toEqual({ subjects: ["a.*"], maxMessages: 5, discard: "old", maxAgeMs: 60_000 });
    await expect(stream.append("b.c", "")).rejects.toMatchObject(failure("INVALID_SUBJECT"));
    await stream.update({ subjects: null, maxMessages: null });
    expect(stream.config).toEqual({ discard: "old", maxAgeMs: 60_000 });
    expect(await stream.append("b.c", "")).toEqual({ seq: 1, duplicate: false });
    await expect(stream.update({ maxMessages: -1 })).rejects.toMatchObject(failure("INVALID_CONFIG"));
    await expect(stream.update({ max_msgs: 1 } as never)).rejects.toMatchObject(failure("INVALID_CONFIG"));
  });

  it("gives back subjects, keys, ids, headers and tombstones as they were given", async () => {
    const stream = await openStream();
    const headers = { Tag: ["a", "ü"], Padded: " x ", "Nats-Rollup": "all", "Blkstore-Key": "no", ["__proto__"]: "p" };
    const [key, id] = [" 50% ü\r\nNats-Rollup: all", "%blkstore: id\n"];
    await stream.append("$JS.API.STREAM.DELETE.S", "only a subject");
    await stream.append("a.ü", Uint8Array.of(0, 255), { key, id, headers });
    await stream.append("a.b", null, { key: "" });
    await stream.append("a.b", "");
    const read = await readAll(stream);
    expect(read.map((message) => ({ ...message, data: [...message.data].slice(0, 2), timestamp: 0 }))).toEqual([
      { seq: 1, subject: "$JS.API.STREAM.DELETE.S", data: [111, 110], tombstone: false, batchLastSeq: 1, timestamp: 0 },
      { seq: 2, subject: "a.ü", data: [0, 255], tombstone: false, batchLastSeq: 2, timestamp: 0, key, id, headers },
      { seq: 3, subject: "a.b", data: [], tombstone: true, batchLastSeq: 3, timestamp: 0, key: "" },
      { seq: 4, subject: "a.b", data: [], tombstone: false, batchLastSeq: 4, timestamp: 0 },
    ]);
    expect(Math.abs(read[0].timestamp - Date.now())).toBeLessThan(60_000);
    const [delivery] = await (await stream.consumer("c", { deliver: { from: 2 } })).fetch({ max: 1, waitMs: 5000 });
    expect(delivery).toMatchObject({ key, id, headers, timestamp: read[1].timestamp });
    expect(await stream.last("a.*", { key })).toMatchObject({ seq: 2 });
  });

  it("numbers appends in call order, and copies their data at once", async () => {
    const stream = await openStream();
    const data = Buffer.alloc(2);
    const appends = range(1, 3000).map((n) => stream.append("a", data.subarray(0, data.writeUInt16LE(n))));
    await stream.flush();
    expect((await Promise.all(appends)).map(({ seq }) => seq)).toEqual(range(1, 3000));
    expect((await readAll(stream)).map((message) => Buffer.from(message.data).readUInt16LE())).toEqual(range(1, 3000));
    expect(await stream.state()).toMatchObject({ messages: 3000, bytes: 3000 * 33, firstSeq: 1, lastSeq: 3000 });
    expect(await stream.consumerNames()).toEqual([]);
  });

  it("refuses bad messages and stores nothing", async () => {
    const stream = await openStream({ maxMessageSize: 100 });
    await expect(stream.append("a.*", "")).rejects.toMatchObject(failure("INVALID_SUBJECT"));
    await expect(stream.append("a", 7 as never)).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    await expect(stream.append("a", "", { headers: { A: "\n" } })).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    await expect(stream.append("a", "", { ttl: 1 } as never)).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    await expect(stream.append("a", "x".repeat(101))).rejects.toMatchObject(failure("MESSAGE_TOO_LARGE"));
    await expect(stream.appendBatch([])).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    expect(await stream.append("a", "x".repeat(100))).toEqual({ seq: 1, duplicate: false });
  });

  it("checks duplicates before expectations, which count appends in flight", async () => {
    const stream = await openStream(recent ? {} : { subjects: ["a", "b", "c"] });
    const first = () => stream.append("a", "1", { id: "one", expectLastSeq: 0 });
    expect(await Promise.all([first(), first()])).toEqual([false, true].map((duplicate) => ({ seq: 1, duplicate })));
    const flying = [stream.append("b", "2"), stream.append("b", "3", { expectLastSubjectSeq: 2, expectLastSeq: 2 })];
    expect((await Promise.all(flying)).map(({ seq }) => seq)).toEqual([2, 3]);
    const stale = (actualSeq: number) => ({ code: "WRONG_LAST_SEQ", actualSeq });
    await expect(stream.append("a", "", { id: "new", expectLastSeq: 1 })).rejects.toMatchObject(stale(3));
    await expect(stream.append("a", "", { expectLastSubjectSeq: 0 })).rejects.toMatchObject(stale(1));
    const reusing = stream.append("c", "", { id: "new", expectLastSubjectSeq: 0 });
    // Replicas of 2.10 remember the id of a message that they refused. That must not pass for a duplicate.
    if (recent) expect(await reusing).toEqual({ seq: 4, duplicate: false });
    else await expect(reusing).rejects.toMatchObject(failure("IO", /use a new id/));
  });

  it.runIf(recent)("stores a batch whole or not at all", async () => {
    const stream = await openStream();
    await stream.append("a", "0");
    const batch = [
      { subject: "a", data: "1" },
      { subject: "a", data: "2", expectLastSubjectSeq: 1 },
      { subject: "b", data: null, expectLastSeq: 1 },
    ];
    expect(await stream.appendBatch(batch, { id: "x" })).toMatchObject({ firstSeq: 2, lastSeq: 4, duplicate: false });
    expect(await stream.appendBatch(batch, { id: "x" })).toMatchObject({ firstSeq: 2, lastSeq: 4, duplicate: true });
    await expect(stream.appendBatch(batch)).rejects.toMatchObject(failure("WRONG_LAST_SEQ"));
    const stored = await readAll(stream);
    expect(stored.map(({ batchLastSeq, headers }) => [batchLastSeq, headers])).toEqual(
      [1, 4, 4, 4].map((n) => [n, undefined]),
    );
  });

  it.runIf(recent)("expires a message by its own time to live", async () => {
    const stream = await openStream();
    await Promise.all([stream.append("a", "", { ttlMs: 1000 }), stream.append("a", "")]);
    await eventually(async () => (await stream.get(1)) === undefined);
    expect(await seqsOf(stream)).toEqual([2]);
  });

  it("reads by sequence, time, subject and key, in both directions and across gaps", async () => {
    const stream = await openStream();
    await fill(stream, 300, ["a.x", "b.x", "b.y"]);
    await sleep(5);
    const { seq } = await stream.append("c", "", { key: "k" });
    await stream.purge({ subject: "b.*", beforeSeq: 298 });
    const live = range(1, 301).filter((n) => n % 3 === 1 || n >= 298);
    expect(await seqsOf(stream)).toEqual(live);
    expect(await seqsOf(stream, { reverse: true })).toEqual(live.toReversed());
    expect(await seqsOf(stream, { from: 2, to: 10 })).toEqual([4, 7, 10]);
    expect(await seqsOf(stream, { from: 9, to: 2, reverse: true })).toEqual([7, 4]);
    expect(await seqsOf(stream, { from: 5, limit: 2 })).toEqual([7, 10]);
    expect(await seqsOf(stream, { subjects: "b.*", reverse: true })).toEqual([300, 299]);
    expect(await seqsOf(stream, { subjects: ["*.y", "c"] })).toEqual([300, 301]);
    expect(await seqsOf(stream, { key: "k" })).toEqual([301]);
    expect(await seqsOf(stream, { since: (await stream.get(seq))?.timestamp })).toEqual([301]);
    expect(await seqsOf(stream, { from: 302 })).toEqual([]);
    expect([await stream.get(2), await stream.get(302), await stream.last("d")]).toEqual([
      undefined,
      undefined,
      undefined,
    ]);
    expect([(await stream.last())?.seq, (await stream.last("*.x"))?.seq]).toEqual([301, 299]);
    expect(Object.fromEntries(await stream.subjects("*.x"))).toEqual({ "a.x": 100, "b.x": 1 });
  });

  it.each(["limits", "workqueue"] as const)("follows the tail of a %s stream until aborted", async (retention) => {
    const stream = await openStream({ retention });
    const stop = new AbortController();
    const seen: number[] = [];
    const following = (async () => {
      for await (const { seq } of stream.read({ follow: true, subjects: "a", signal: stop.signal })) seen.push(seq);
    })();
    for (const round of [1, 2]) {
      await fill(stream, 2, ["a", "b"]);
      await eventually(() => seen.length === round);
    }
    stop.abort(new Error("enough"));
    await expect(following).rejects.toThrow("enough");
    expect(seen).toEqual([1, 3]);
    expect((await stream.state()).messages).toBe(4);
  });

  it("deletes and purges by every condition", async () => {
    const stream = await openStream();
    for (const n of range(1, 12)) await stream.append(n % 2 ? "odd" : "even", "", { key: `k${n % 3}` });
    expect([await stream.delete(5), await stream.delete(5), await stream.delete(99)]).toEqual([true, false, false]);
    expect([await stream.purge({ beforeSeq: 1 }), await stream.purge({ olderThan: new Date(0) })]).toEqual([0, 0]);
    expect(await stream.purge({ key: "k0", subject: "even" })).toBe(2);
    expect(await stream.purge({ subject: "odd", keep: 3 })).toBe(2);
    expect(await stream.purge({ beforeSeq: 9, keep: 4 })).toBe(3);
    expect(await seqsOf(stream)).toEqual([8, 9, 10, 11]);
    await expect(stream.purge({})).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    await expect(stream.purge({ beforeSeq: 14 })).rejects.toMatchObject(failure("INVALID_ARGUMENT"));
    expect(await stream.purge({ olderThan: new Date(Date.now() + 1000) })).toBe(4);
    expect(await stream.state()).toMatchObject({ messages: 0, bytes: 0, firstSeq: 13, lastSeq: 12 });
    await fill(stream, 1);
    expect(await stream.state()).toMatchObject({ messages: 1, firstSeq: 13, lastSeq: 13 });
    expect(await stream.purge({ all: true })).toBe(1);
  });

  it("applies limits and rollups", async () => {
    const stream = await openStream({ maxMessages: 4, maxMessagesPerSubject: 3 });
    await fill(stream, 8, ["a", "b"]);
    expect(await seqsOf(stream)).toEqual([5, 6, 7, 8]);
    await stream.delete(5);
    await stream.append("b", "", { rollup: true });
    expect(await seqsOf(stream)).toEqual([7, 9]);
    await stream.update({ maxMessages: 2, discard: "new" });
    await expect(stream.append("c", "")).rejects.toMatchObject(failure("STREAM_FULL"));
  });

  it("stores what a producer sends once and in order, though answers are lost", async () => {
    const stream = await openStream();
    let calls = 0;
    const producer = await stream.producer({
      batchSize: 400,
      retryBackoffMs: 1,
      link: (direct) => ({
        async appendBatch(messages, options) {
          const result = await direct.appendBatch(messages, options);
          if (++calls % 3 === 0) throw new Error("The answer was lost");
          return result;
        },
      }),
    });
    const sends = range(1, 100).map((n) => producer.send("a", String(n), n > 50 ? { id: `id${n}` } : {}));
    await producer.flush();
    expect((await Promise.all(sends)).map(({ seq }) => seq)).toEqual(range(1, 100));
    const again = await Promise.all([producer.send("a", "again", { id: "id60" }), producer.send("a", "101")]);
    expect(again.map(({ seq }) => seq)).toEqual([60, 101]);
    await producer.close();
    expect(await textsOf(stream)).toEqual(range(1, 101).map(String));
  });

  it("finishes pending appends when it closes, then refuses calls", async () => {
    const store = await open();
    const stream = await store.stream("S");
    const pending = range(1, 2000).map(() => stream.append("a", ""));
    await store.close();
    expect((await Promise.all(pending)).at(-1)?.seq).toBe(2000);
    await expect(stream.append("a", "")).rejects.toMatchObject(failure("CLOSED"));
    await expect(store.streamNames()).rejects.toMatchObject(failure("CLOSED"));
  });
}
