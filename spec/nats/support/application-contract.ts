// What queues, reads and buckets do on every `MessageStore`. `recent` is false for a server without batches or schedules.

import { setTimeout as sleep } from "node:timers/promises";
import { expect, it, onTestFinished } from "vitest";
import type { Consumer, MessageStore, WorkHandler } from "../../../lib/index.js";
import { NatsStream } from "../../../lib/nats/cluster/stream.js";
import { collect, range, seqs, texts } from "../../support/stores.js";
import { eventually } from "./servers.js";
import { failure, fill, readAll } from "./stores.js";
import { fieldOrRefusal } from "./twins.js";

const HOUR = 3_600_000;
const take = async (consumer: Consumer) => (await consumer.fetch({ max: 1, waitMs: 20_000 }))[0];
const fetched = async (consumer: Consumer, waitMs = 20_000) => (await consumer.fetch({ waitMs })).map(({ seq }) => seq);

/** Works until the test ends. */
function startWork(consumer: Consumer, handler: WorkHandler, concurrency = 1) {
  const stop = new AbortController();
  const working = consumer.work(handler, { concurrency, signal: stop.signal });
  onTestFinished(() => {
    stop.abort();
    return working;
  });
}

export function applicationContract(open: () => Promise<MessageStore>, { recent }: { recent: boolean }) {
  it("retries jobs with backoff, makes dead letters of them, and redrives those", async () => {
    const store = await open();
    const jobs = await store.stream("JOBS", { retention: "workqueue" });
    const config = { ackWaitMs: 20_000, backoffMs: [50, 300], maxDeliver: 3, deadLetter: "DEAD" };
    await jobs.consumer("c", config);
    const consumer = await jobs.consumer("c");
    expect(consumer.config).toMatchObject(config);
    for (const text of ["good", "bad", "worse"])
      await jobs.append("a", text, { key: "k", id: text, headers: { A: "1" } });
    const [tries, done] = [[] as number[], [] as string[]];
    let isMended = false;
    startWork(
      consumer,
      async (job) => {
        if (isMended || job.text() === "good") return done.push(job.text());
        if (job.text() === "worse") return job.term("hopeless");
        tries.push(Date.now());
        throw new Error("no route");
      },
      2,
    );
    await consumer.drained();
    expect(tries).toHaveLength(3);
    expect(tries[1] - tries[0]).toBeGreaterThanOrEqual(49);
    expect(tries[2] - tries[1]).toBeGreaterThanOrEqual(299);
    const dead = await store.stream("DEAD");
    const from = { A: "1", "Dead-Letter-Stream": "JOBS", "Dead-Letter-Consumer": "c" };
    expect((await readAll(dead)).sort((a, b) => a.text().localeCompare(b.text()))).toMatchObject([
      {
        key: "k",
        headers: { ...from, "Dead-Letter-Seq": "2", "Dead-Letter-Deliveries": "3", "Dead-Letter-Reason": "no route" },
      },
      {
        key: "k",
        headers: { ...from, "Dead-Letter-Seq": "3", "Dead-Letter-Deliveries": "1", "Dead-Letter-Reason": "hopeless" },
      },
    ]);
    isMended = true;
    expect([await dead.redrive(), await dead.redrive()]).toEqual([2, 0]);
    await eventually(() => expect(done.sort()).toEqual(["bad", "good", "worse"]));
  });

  it("follows a lease that ran out with the backoff, and the last one with a dead letter", async () => {
    const store = await open();
    const stream = await store.stream("S");
    await fill(stream, 1);
    const consumer = await stream.consumer("c", {
      ackWaitMs: 100,
      backoffMs: [300],
      maxDeliver: 2,
      deadLetter: "DEAD",
    });
    const start = Date.now();
    await take(consumer);
    expect((await take(consumer)).deliveryCount).toBe(2);
    expect(Date.now() - start).toBeGreaterThanOrEqual(399);
    const letter = await eventually(async () => {
      expect(await fetched(consumer, 100)).toEqual([]);
      return (await (await store.stream("DEAD")).last()) ?? false;
    });
    expect(letter).toMatchObject({
      headers: { "Dead-Letter-Reason": "maxDeliver reached: delivery 2 was not acked within ackWaitMs" },
    });
  });

  it("takes a nak's own delay in place of the backoff, and reports what is retrying", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 1);
    const consumer = await stream.consumer("c", { backoffMs: [0, HOUR] });
    await (await take(consumer)).nak();
    await (await take(consumer)).nak({ delayMs: 20 });
    const third = await take(consumer);
    await third.nak();
    const state = await consumer.state();
    expect(state).toMatchObject({ ackPending: 1, oldestTime: third.timestamp });
    expect(fieldOrRefusal(state, "retrying")).toBe(stream instanceof NatsStream ? "UNSUPPORTED" : 1);
    expect(await fetched(consumer, 200)).toEqual([]);
  });

  it("keeps a message whose dead letter is refused, and makes none after an ack", async () => {
    const store = await open();
    await store.stream("DEAD", { subjects: ["other"] });
    const stream = await store.stream("S", { retention: "workqueue" });
    await fill(stream, 2, ["a", "other"]);
    const consumer = await stream.consumer("c", { maxDeliver: 1, deadLetter: "DEAD" });
    await expect((await take(consumer)).term()).rejects.toMatchObject(failure("INVALID_SUBJECT"));
    const second = await take(consumer);
    await second.ack();
    await second.nak();
    await eventually(async () => expect(await seqs(stream)).toEqual([1]));
    expect(await seqs(await store.stream("DEAD"))).toEqual([]);
  });

  it.each([1, 2])("counts a job that had its %i deliveries as exhausted, and is then drained", async (maxDeliver) => {
    const stream = await (await open()).stream("S", { retention: "workqueue" });
    await fill(stream, 1);
    const consumer = await stream.consumer("c", { maxDeliver });
    startWork(consumer, () => Promise.reject(new Error("no")));
    await consumer.drained();
    const state = await consumer.state();
    const isReplicated = stream instanceof NatsStream && stream.remote.config.num_replicas > 1;
    expect(state).toMatchObject({ pending: 0, ackPending: 0 });
    expect(fieldOrRefusal(state, "exhausted")).toBe(isReplicated ? "UNSUPPORTED" : 1);
  });

  it("resets a consumer under a waiting fetch, and keeps its config", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 6, ["a", "b"]);
    const consumer = await stream.consumer("c", { maxDeliver: 4, deadLetter: "DEAD" });
    await Promise.all((await consumer.fetch({ waitMs: 5000 })).map((each) => each.ack()));
    const waiting = take(await stream.consumer("c"));
    await sleep(50);
    await consumer.reset({ from: 6 });
    expect(await waiting).toMatchObject({ seq: 6, deliveryCount: 1 });
    for (const [start, expected] of [
      ["lastPerSubject", [5, 6]],
      ["last", [6]],
      [undefined, range(1, 6)],
    ] as const) {
      await consumer.reset(start);
      expect(await fetched(consumer)).toEqual(expected);
    }
    await consumer.reset("new");
    expect(await consumer.state()).toMatchObject({ pending: 0, ackPending: 0 });
    expect((await stream.consumer("c", { deliver: "all" })).config).toMatchObject({
      maxDeliver: 4,
      deadLetter: "DEAD",
    });
  });

  it("deletes from a full bucket, and keeps its limit, its other keys and the order of writes", async () => {
    const store = await open();
    const bucket = await store.bucket("B", { maxBytes: 1000, history: 5 });
    let count = 0;
    const put = () => bucket.put(`k${count}`, "x");
    while (await put().catch((error) => expect(error).toMatchObject(failure("STREAM_FULL")) && false)) count++;
    if (!recent) return expect(bucket.delete("k1")).rejects.toMatchObject(failure("UNSUPPORTED", /Raise maxBytes/));
    await Promise.all([bucket.delete("k1"), bucket.batch(["k2", "k3"].map((key) => ({ key, value: null })))]);
    expect((await bucket.history("k1")).map(({ deleted }) => deleted)).toEqual([false, true]);
    expect(await collect(bucket.keys())).toHaveLength(count - 3);
    await expect(bucket.delete("absent")).rejects.toMatchObject(failure("STREAM_FULL"));
    await expect(put()).rejects.toMatchObject(failure("STREAM_FULL"));
    expect((await store.stream("KV_B")).config.maxBytes).toBe(1000);
  });

  it("lingers for a fuller batch", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 1);
    const consumer = await stream.consumer("c");
    const batch = consumer.fetch({ max: 3, waitMs: 5000, lingerMs: 60_000 });
    await sleep(100);
    await fill(stream, 3);
    expect((await batch).map(({ seq }) => seq)).toEqual([1, 2, 3]);
    expect(await consumer.fetch({ max: 3, waitMs: 5000, lingerMs: 50 })).toHaveLength(1);
  });

  it("reads until a time, and ends a follower then", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 2);
    const until = (await stream.get(2))?.timestamp;
    await sleep(5);
    await fill(stream, 2);
    expect([await seqs(stream, { until }), await seqs(stream, { until, reverse: true })]).toEqual([
      [1, 2],
      [2, 1],
    ]);
    expect(await seqs(stream, { until, follow: true })).toEqual([1, 2]);
    expect(await seqs(stream, { until: Date.now() + 200, follow: true })).toEqual([1, 2, 3, 4]);
  });

  it.each([4, 40])("reads each subject's newest of %i messages", async (count) => {
    const stream = await (await open()).stream("S");
    await stream.append("once", "", { key: "k" });
    await fill(stream, count, ["a", "b"]);
    const last = { lastPerSubject: true };
    expect(await seqs(stream, last)).toEqual([1, count, count + 1]);
    expect(await seqs(stream, { ...last, subjects: ["a", "once"], from: 2 })).toEqual([count]);
    expect(await seqs(stream, { ...last, to: 4 })).toEqual([1, 3, 4]);
    expect(await seqs(stream, { ...last, key: "k" })).toEqual([1]);
    const given: number[] = [];
    for await (const { seq } of stream.read({ ...last, follow: true, limit: 4 })) {
      if (given.push(seq) === 1) await stream.append("once", "");
    }
    expect(given).toEqual([1, count, count + 1, count + 2]);
  });

  it("gives each key of a bucket once, though keys are overwritten meanwhile", async () => {
    const bucket = await (await open()).bucket("B");
    const keys = range(1, 100).map((n) => `key ${n}`);
    await Promise.all(keys.map((key) => bucket.put(key, "old")));
    await bucket.delete("key 50");
    const given: string[] = [];
    for await (const key of bucket.keys())
      if (given.push(key) === 1) await Promise.all(["key 1", "key 99"].map((each) => bucket.put(each, "new")));
    expect(given.sort()).toEqual(keys.filter((key) => key !== "key 50").sort());
    await bucket.put("key 50", "again", { ifRevision: 0 });
    await expect(bucket.put("key 50", "", { ifRevision: 0 })).rejects.toMatchObject(failure("WRONG_LAST_SEQ"));
    expect(await collect(bucket.entries())).toHaveLength(100);
  });

  it.runIf(recent).each([
    ["limits", {}],
    ["limits", { ack: "all" }],
    ["workqueue", {}],
    ["workqueue", { subjects: "job.*" }],
  ] as const)("delays messages under %s with %j, and holds nothing else back", async (retention, config) => {
    const stream = await (await open()).stream("S", { retention });
    const consumer = await stream.consumer("c", { ...config, maxAckPending: 1, maxDeliver: 1 });
    for (const _ of range(1, 3)) await stream.append("job.a", "never", { delayMs: HOUR });
    const deliverAt = Date.now() + 600;
    await stream.appendBatch([
      { subject: "job.b", data: "soon", deliverAt, key: "k", id: "i", headers: { A: "1" } },
      { subject: "job.c", data: "now" },
    ]);
    const given: unknown[] = [];
    for (const _ of range(1, 2)) {
      const job = await take(consumer);
      expect(Date.now()).toBeGreaterThanOrEqual(job.deliverAt ?? 0);
      given.push([job.text(), job.subject, job.deliverAt, job.key, job.id, job.headers, job.deliveryCount]);
      await job.ack();
    }
    expect(given.sort()).toEqual([
      ["now", "job.c", undefined, undefined, undefined, undefined, 1],
      ["soon", "job.b", deliverAt, "k", "i", { A: "1" }, 1],
    ]);
    await consumer.drained();
    expect(await consumer.state()).toMatchObject({ pending: 3, delayed: 3, ackPending: 0 });
    expect(await texts(stream, { subjects: "job.a" })).toEqual(["never", "never", "never"]);
    expect(consumer.config.maxAckPending).toBe(1);
  });

  it.runIf(recent)("shows a delayed message to reads at once, and cancels it when it is removed", async () => {
    const stream = await (await open()).stream("S", { subjects: ["job.*"] });
    const consumer = await stream.consumer("c");
    for (const subject of ["job.a", "job.b", "job.c"]) await stream.append(subject, "", { delayMs: HOUR });
    expect(await consumer.state()).toMatchObject({ pending: 3, delayed: 3, ackPending: 0 });
    expect(await stream.last("job.b")).toMatchObject({ seq: 2, subject: "job.b" });
    expect([...(await stream.subjects("job.*")).keys()].sort()).toEqual(["job.a", "job.b", "job.c"]);
    expect([await stream.last("*.*.*.job.a"), await stream.purge({ subject: "*.*.*.job.a" })]).toEqual([undefined, 0]);
    expect([await stream.delete(1), await stream.purge({ subject: "job.b" })]).toEqual([true, 1]);
    await eventually(async () => expect(await consumer.state()).toMatchObject({ pending: 1, delayed: 1 }));
  });
}
