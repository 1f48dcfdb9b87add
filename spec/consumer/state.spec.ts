// Checks what a consumer reports of itself, and `reset`, `lingerMs` and the expiry of messages read ahead.

import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { collect, range } from "../support/stores.js";
import { code, Rig, seqs, watched } from "./rig.js";

const stateOf = async (rig, name = "c") => (await rig.stream.consumer(name)).state();

describe("a consumer's state", () => {
  it("is the same in the writer, beside it and after a crash", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { maxDeliver: 2 });
    const start = rig.clock.now();
    for (const delayMs of [9000, 0, 0, 0, 0, 9000]) {
      await rig.stream.append("a", "", { delayMs });
      await rig.pass(1);
    }
    const [spent, retried] = await consumer.fetch({ max: 3 });
    await Promise.all([spent.nak(), retried.nak(5000)]);
    await (await consumer.fetch({ max: 1 }))[0].nak();
    const counts = { pending: 3, delayed: 2, ackPending: 2, retrying: 1, exhausted: 1, dropped: 0 };
    const expected = { delivered: 4, ackFloor: 0, ...counts, oldestTime: start + 2 };
    expect(await consumer.state()).toEqual(expected);
    const beside = await FileStore.open("/store", { readOnly: true }, { disk: rig.disk, clock: rig.clock });
    const view = await (await beside.stream("S")).consumer("c");
    expect(await view.state()).toEqual(expected);
    expect([view.name, view.config]).toEqual([consumer.name, consumer.config]);
    await rig.crash();
    expect(await stateOf(rig)).toEqual(expected);
    await rig.stream.purge({ beforeSeq: 6 });
    expect(await stateOf(rig)).toEqual({
      ...expected,
      ackFloor: 4,
      pending: 1,
      delayed: 1,
      ackPending: 0,
      retrying: 0,
      exhausted: 0,
      oldestTime: undefined,
    });
  });

  it("comes with its name, and with the config that is in force", async () => {
    const { stream } = await Rig.open();
    const consumer = await stream.consumer("c", { subjects: "a", maxDeliver: 3 });
    await stream.consumer("c", { ackWaitMs: 5, maxDeliver: null });
    expect(consumer.name).toBe("c");
    expect(consumer.config).toStrictEqual({
      subjects: ["a"],
      deliver: "all",
      ack: "explicit",
      ackWaitMs: 5,
      maxAckPending: 1000,
    });
  });
});

describe("dropped", () => {
  it.each([
    [{ maxMessages: 50 }],
    [{ maxBytes: 20_000 }],
    [{ maxMessagesPerSubject: 7 }],
    [{ maxDiskBytes: 200_000, compression: "none" as const }],
    [{ maxAgeMs: 50 }],
  ])("counts exactly what %o took, with nobody pulling and through crashes", async (limit) => {
    const rig = await Rig.open({ ...limit, blockSize: 8192 });
    await rig.stream.consumer("all");
    const some = await rig.stream.consumer("some", { subjects: ["a", "*.x", "b.*"] });
    await rig.fill(3);
    const [acked] = await some.fetch({ max: 2 });
    await acked.ack();
    for (const round of range(1, 8)) {
      await rig.stream.appendBatch(
        range(1, 24).map((n) => ({ subject: ["a", "b.x", "c"][n % 3], data: "x".repeat(1000) })),
      );
      await rig.pass(10);
      if (round % 3 === 0) await rig.crash();
    }
    await rig.stream.reclaim();
    await rig.restart();
    const left = await collect(rig.stream.read());
    expect(left.length).toBeLessThan(170);
    expect(await stateOf(rig, "all")).toMatchObject({ dropped: 195 - left.length, pending: left.length });
    const matches = left.filter(({ subject }) => subject !== "c").length;
    expect(await stateOf(rig, "some")).toMatchObject({ dropped: 130 - matches, pending: matches, ackPending: 0 });
    const beside = await FileStore.open("/store", { readOnly: true }, { disk: rig.disk, clock: rig.clock });
    expect(await (await (await beside.stream("S")).consumer("some")).state()).toEqual(await stateOf(rig, "some"));
  });

  it("counts what expired while the store was down, and starts from 0 in a new or reset consumer", async () => {
    const rig = await Rig.open();
    for (const name of ["c", "d"]) await rig.stream.consumer(name);
    await rig.stream.append("a", "", { ttlMs: 100, delayMs: 50 });
    await (await rig.stream.consumer("c")).fetch();
    rig.clock.jump(100);
    await rig.crash();
    expect([await stateOf(rig), await stateOf(rig, "d")]).toMatchObject(Array(2).fill({ dropped: 1, pending: 0 }));
    await rig.stream.deleteConsumer("d");
    await (await rig.stream.consumer("c")).reset();
    expect([await stateOf(rig), await stateOf(rig, "d")]).toMatchObject(Array(2).fill({ dropped: 0 }));
  });

  it("leaves out what the application removed", async () => {
    const rig = await Rig.open({ compaction: {} });
    await rig.stream.consumer("c");
    await rig.fill(6, ["a", "b"]);
    await rig.stream.delete(2);
    await rig.stream.purge({ beforeSeq: 2 });
    await rig.stream.append("a", "", { rollup: true });
    await rig.stream.compact();
    expect(await stateOf(rig)).toMatchObject({ dropped: 0, pending: 2 });
  });
});

it.each([
  [{}, 100, [1, 3, 5], 3],
  [{ maxAgeMs: 100 }, undefined, [1], 5],
])("a loop gives out nothing that expired after it was read ahead (%o)", async (config, ttlMs, expected, dropped) => {
  const rig = await Rig.open(config);
  const consumer = await rig.stream.consumer("c");
  await rig.stream.appendBatch(
    range(1, 6).map((seq) => ({ subject: "a", data: "", ttlMs: seq % 2 ? undefined : ttlMs })),
  );
  const given = [];
  for await (const job of consumer.consume()) {
    if (job.subject === "end") break;
    given.push(job.seq);
    await job.ack();
    if (job.seq > 1) continue;
    // No timer fires at a jump, so the messages are expired and not yet removed when the loop asks for the next.
    rig.clock.jump(100);
    void rig.clock.nextTurn().then(() => rig.stream.append("end", ""));
  }
  expect(given).toEqual(expected);
  expect(await consumer.state()).toMatchObject({ dropped });
});

describe("reset", () => {
  it("starts again from where it is told, durably, and ignores replies from before", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { maxDeliver: 1 });
    await rig.fill(4);
    const before = await consumer.fetch();
    await Promise.all([before[0].ack(), before[1].nak()]);
    const waiting = consumer.fetch({ waitMs: 1000 });
    await consumer.reset({ from: 2 });
    expect((await waiting).map(({ seq, deliveryCount }) => [seq, deliveryCount])).toEqual(
      [2, 3, 4].map((seq) => [seq, 1]),
    );
    await Promise.all([before[2].ack(), before[3].term()]);
    expect(await consumer.state()).toMatchObject({ ackPending: 3, exhausted: 0 });
    await consumer.reset();
    await rig.crash();
    expect(seqs(await (await rig.stream.consumer("c", { deliver: "all" })).fetch())).toEqual([1, 2, 3, 4]);
  });

  it("releases what an interest stream kept for it, and does not let a second dead letter pass for a duplicate", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { deadLetter: "DEAD" });
    await rig.fill(2);
    for (const _ of range(1, 2)) {
      await (await consumer.fetch({ max: 1 }))[0].term();
      await consumer.reset();
    }
    expect(await (await rig.store.stream("DEAD")).state()).toMatchObject({ messages: 2 });
    await rig.stream.update({ retention: "interest" });
    await consumer.reset("last");
    expect(await rig.live()).toEqual([2]);
  });

  it("brings back a workqueue's exhausted jobs, and refuses to skip any", async () => {
    const rig = await Rig.open({ retention: "workqueue" });
    const consumer = await rig.stream.consumer("c", { maxDeliver: 1 });
    await rig.fill(1);
    await (await consumer.fetch())[0].nak();
    await expect(consumer.reset("new")).rejects.toMatchObject(code("INVALID_ARGUMENT", "workqueue"));
    await expect(consumer.reset("first")).rejects.toMatchObject(code("INVALID_ARGUMENT", "start of reset"));
    await consumer.reset();
    expect(seqs(await consumer.fetch())).toEqual([1]);
    await rig.stream.deleteConsumer("c");
    await expect(consumer.reset()).rejects.toMatchObject(code("NOT_FOUND"));
  });
});

describe("a fetch with lingerMs", () => {
  it("waits for a full batch or for its time, and starts the leases only then", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c", { ackWaitMs: 50 });
    expect(await consumer.fetch({ lingerMs: 100 })).toEqual([]);
    await rig.fill(1);
    const partial = watched(consumer.fetch({ max: 3, lingerMs: 100 }));
    await rig.fill(1);
    await rig.pass(99);
    expect(partial.settled).toBe(false);
    await rig.pass(1);
    expect(await partial.promise).toMatchObject([1, 2].map((seq) => ({ seq, deliveryCount: 1 })));
    const full = consumer.fetch({ max: 2, waitMs: 10, lingerMs: 100 });
    await rig.fill(1);
    await rig.fill(1);
    expect(seqs(await full)).toEqual([3, 4]);
  });

  it("gives back what it had gathered when it is aborted", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    await rig.fill(1);
    const stop = new AbortController();
    const fetching = consumer.fetch({ lingerMs: 100, signal: stop.signal });
    await rig.fill(1);
    stop.abort(new Error("enough"));
    await expect(fetching).rejects.toThrow("enough");
    expect(await consumer.fetch()).toMatchObject([1, 2].map((seq) => ({ seq, deliveryCount: 1 })));
  });
});
