// Checks that consumers are given delayed messages on time and never early, whatever happens meanwhile.

import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { collect, range } from "../support/stores.js";
import { code, Rig, seqs, watched } from "./rig.js";

const ackAll = (deliveries) => Promise.all(deliveries.map((delivery) => delivery.ack()));

describe("a delayed message", () => {
  it("is read at once, and wakes a waiting fetch in the millisecond that it falls due", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    const deliverAt = rig.clock.now() + 1000;
    const fetching = watched(consumer.fetch({ waitMs: 60_000 }));
    await rig.stream.append("a", "late", { delayMs: 5000 });
    await rig.stream.append("a", "soon", { deliverAt: new Date(deliverAt) });
    expect(await rig.stream.get(2)).toMatchObject({ deliverAt });
    expect(await consumer.state()).toMatchObject({ pending: 2, delayed: 2, ackFloor: 0 });
    await rig.pass(0);
    await rig.pass(999);
    expect(fetching.settled).toBe(false);
    await rig.pass(1);
    expect(await fetching.promise).toMatchObject([{ seq: 2, deliverAt, deliveryCount: 1 }]);
  });

  it("uses up neither maxAckPending nor maxDeliver, and holds back no loop", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { maxAckPending: 2, maxDeliver: 2 });
    await rig.stream.appendBatch(
      range(1, 9).map((n) => ({ subject: "a", data: "", delayMs: n % 3 ? 100 : undefined })),
    );
    const given = [];
    for await (const job of consumer.consume()) {
      await job.ack();
      if (given.push(`${job.seq}x${job.deliveryCount}`) === 3) await rig.pass(100);
      if (given.length === 9) break;
    }
    expect(given).toEqual([3, 6, 9, 1, 2, 4, 5, 7, 8].map((seq) => `${seq}x1`));
  });

  it.each([
    ["limits", "all"],
    ["limits", "none"],
    ["interest", "all"],
    ["interest", "none"],
    ["workqueue", "explicit"],
  ] as const)("outlasts later acks and a power cut, under %s with ack %s", async (retention, ack) => {
    const rig = await Rig.open({ retention });
    await rig.stream.consumer("c", { ack });
    const fetch = async () => (await rig.stream.consumer("c")).fetch();
    await rig.stream.append("a", "", { delayMs: 1000 });
    await rig.fill(2);
    await ackAll(await fetch());
    await rig.crash();
    expect(await fetch()).toEqual([]);
    expect(await (await rig.stream.consumer("c")).state()).toMatchObject({ pending: 1, delayed: 1, ackFloor: 0 });
    await rig.pass(1000);
    const due = await fetch();
    expect(seqs(due)).toEqual([1]);
    await ackAll(due);
    await rig.crash();
    await rig.pass(60_000);
    expect(await fetch()).toEqual([]);
    expect(await rig.live()).toEqual(retention === "limits" ? [1, 2, 3] : []);
  });

  it("is not settled by the cumulative ack of a message that was delivered before it", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { ack: "all" });
    await rig.stream.append("a", "", { delayMs: 10 });
    await rig.fill(2);
    const [, third] = await consumer.fetch();
    await rig.pass(10);
    await consumer.fetch();
    await third.ack();
    expect(await consumer.state()).toMatchObject({ ackPending: 1, ackFloor: 0 });
  });

  it("is cancelled by its deletion, or by a filter that no longer matches it", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    for (const subject of ["a", "a", "b"]) await rig.stream.append(subject, "", { delayMs: 100 });
    await consumer.fetch();
    await rig.stream.delete(1);
    await rig.stream.consumer("c", { subjects: "a" });
    expect(await consumer.state()).toMatchObject({ pending: 1, delayed: 1, dropped: 0 });
    await rig.crash();
    await rig.pass(100);
    expect(seqs(await (await rig.stream.consumer("c")).fetch())).toEqual([2]);
  });

  it("waits again if the clock is set back after it has fallen due", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    await rig.stream.append("a", "", { delayMs: 100 });
    await consumer.fetch();
    await rig.pass(100);
    expect(await consumer.state()).toMatchObject({ delayed: 0 });
    rig.clock.jump(-50);
    expect(await consumer.fetch()).toEqual([]);
    await rig.pass(50);
    expect(await consumer.fetch()).toMatchObject([{ seq: 1, deliveryCount: 1 }]);
  });

  it("keeps its time through a producer, a seal, a restore and a backup", async () => {
    const rig = await Rig.open();
    const now = rig.clock.now();
    const producer = await rig.stream.producer();
    const date = new Date(now + 7);
    const sent = [producer.send("a", "", { delayMs: 5 }), producer.send("a", "", { deliverAt: date })];
    date.setTime(0);
    await Promise.all(sent);
    await rig.stream.restore([{ seq: 9, subject: "a", timestamp: now, data: "", deliverAt: 0 }]);
    await rig.stream.seal();
    await rig.store.backup("/copy");
    const copy = await FileStore.open("/copy", {}, { disk: rig.disk, clock: rig.clock });
    const messages = await collect((await copy.stream("S")).read());
    expect(messages.map(({ deliverAt }) => deliverAt)).toEqual([now + 5, now + 7, 0]);
  });

  it.each([
    [{ delayMs: 1, deliverAt: 1 }],
    [{ delayMs: -1 }],
    [{ deliverAt: new Date(Number.NaN) }],
    [{ deliverAt: -1 }],
  ])("is refused with %o", async (options) => {
    const { stream } = await Rig.open();
    await expect(stream.append("a", "", options)).rejects.toMatchObject(
      code("INVALID_ARGUMENT", Object.keys(options)[0]),
    );
  });
});

it("thousands of delayed messages leave the journal small, and come in the order of their times", async () => {
  const rig = await Rig.open();
  const delayOf = (seq) => 1000 * (1 + (seq % 3));
  await rig.stream.appendBatch(range(1, 6000).map((seq) => ({ subject: "a", data: "", delayMs: delayOf(seq) })));
  await (await rig.stream.consumer("c")).fetch();
  await rig.stream.consumer("c", { maxAckPending: 10_000 });
  await rig.restart();
  expect(rig.disk.snapshot().get("/store/streams/S/consumers/c").length).toBeLessThan(500);
  const consumer = await rig.stream.consumer("c");
  for (const delayMs of [1000, 2000, 3000]) {
    await rig.pass(1000);
    expect(await consumer.state()).toMatchObject({ delayed: 6000 - 2 * delayMs });
    expect(seqs(await consumer.fetch({ max: 6000 }))).toEqual(range(1, 6000).filter((seq) => delayOf(seq) === delayMs));
  }
});

describe("a long run of delayed messages", () => {
  const COUNT = 40_000;
  const DUE = [700, 17_000, 17_001, COUNT];
  const subjectOf = (seq) => (seq % 10 === 5 ? "other" : "job");

  async function filled() {
    const rig = await Rig.open();
    for (let first = 1; first <= COUNT; first += 10_000) {
      const message = (seq) => ({ subject: subjectOf(seq), data: "", delayMs: DUE.includes(seq) ? 0 : 1000 + seq });
      await rig.stream.appendBatch(range(first, first + 9999).map(message));
    }
    return rig;
  }

  async function fetchAll(consumer) {
    const given = [];
    for (let jobs = await consumer.fetch(); jobs.length > 0; jobs = await consumer.fetch()) {
      given.push(...seqs(jobs));
      await ackAll(jobs);
    }
    return given;
  }

  it("hides no message that is due, and survives a power cut", async () => {
    const rig = await filled();
    expect(await fetchAll(await rig.stream.consumer("c", { subjects: "job" }))).toEqual(DUE);
    await rig.crash();
    const consumer = await rig.stream.consumer("c");
    const delayed = 0.9 * COUNT - DUE.length;
    expect(await consumer.state()).toMatchObject({ pending: delayed, delayed, ackPending: 0 });
    await rig.pass(3000);
    const due = range(1, 2000).filter((seq) => subjectOf(seq) === "job" && !DUE.includes(seq));
    expect(await fetchAll(consumer)).toEqual(due);
  });

  it("is passed once by fetches that run together, while some of it is purged", async () => {
    const rig = await filled();
    const consumer = await rig.stream.consumer("c");
    const [one, other] = await Promise.all([
      fetchAll(consumer),
      fetchAll(consumer),
      rig.stream.purge({ subject: "other" }),
    ]);
    expect([...one, ...other].sort((a, b) => a - b)).toEqual(DUE);
    const delayed = 0.9 * COUNT - DUE.length;
    expect(await consumer.state()).toMatchObject({ pending: delayed, delayed, ackPending: 0 });
  });
});
