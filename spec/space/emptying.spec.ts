// What makes room needs no room: a store that has filled its disk or its budget can be worked off and deleted from.

import { randomBytes } from "node:crypto";
import { constants } from "node:os";
import { describe, expect, it } from "vitest";
import { asStoreError, codeOf } from "../../lib/message/errors.js";
import { sized } from "../support/scale.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { range, refusal } from "../support/stores.js";

const SIZE = sized(512, 1024) * 1024;
const KINDS = {
  disk: { code: "DISK_FULL", capacity: SIZE, options: {} },
  budget: { code: "STREAM_FULL", options: { maxDiskBytes: SIZE } },
};

/** Writes ever smaller batches until one of a single item is refused, and returns the number of items stored. */
async function fillUp(code, write) {
  let count = 0;
  for (const step of [50, 1]) {
    try {
      for (; ; count += step) await write(range(count, count + step - 1));
    } catch (error) {
      expect(error.code).toBe(code);
    }
  }
  return count;
}

const jobs = (stream, bytes) => (numbers) =>
  stream.appendBatch(numbers.map(() => ({ subject: "job", data: randomBytes(bytes) })));

describe.each(Object.entries(KINDS))("with a full %s,", (_, { code, capacity, options }) => {
  async function open(config) {
    const disk = new SimulatedDisk({ capacity });
    const peak = disk.watchPeak("/store");
    return { disk, peak, ...(await openOn(disk, options, config)) };
  }

  it("a workqueue is worked off one ack at a time", async () => {
    const { stream, peak } = await open({ retention: "workqueue" });
    const consumer = await stream.consumer("worker");
    const count = await fillUp(code, jobs(stream, 60));
    let done = 0;
    for (let batch = await consumer.fetch(); batch.length > 0; batch = await consumer.fetch()) {
      for (const job of batch) await job.ack();
      done += batch.length;
    }
    expect([done, (await stream.state()).messages]).toEqual([count, 0]);
    await jobs(stream, 60)([1]);
    expect(peak()).toBeLessThanOrEqual(SIZE);
  });

  it.each([1, 7])("a workqueue is worked off when one job in %i becomes a dead letter", async (every) => {
    const { store, stream, peak } = await open({ retention: "workqueue", blockSize: 32 * 1024 });
    const consumer = await stream.consumer("worker", { deadLetter: "FAILED" });
    const count = await fillUp(code, jobs(stream, 500));
    for (let batch = await consumer.fetch(); batch.length > 0; batch = await consumer.fetch())
      for (const job of batch) await (job.seq % every === 0 ? job.term("the service is down") : job.ack());
    expect((await stream.state()).messages).toBe(0);
    expect((await (await store.stream("FAILED")).state()).messages).toBe(Math.floor(count / every));
    expect(peak()).toBeLessThanOrEqual(SIZE);
  });

  it("every job can wait for a retry, with the journal inside the limit", async () => {
    const { stream, clock, peak } = await open({ retention: "workqueue" });
    const consumer = await stream.consumer("worker", { maxAckPending: 1_000_000 });
    const count = await fillUp(code, jobs(stream, 20));
    const each = async (reply) => {
      for (let seen = 0; ; ) {
        const batch = await consumer.fetch({ max: 500 });
        if (batch.length === 0) return seen;
        await Promise.all(batch.map(reply));
        seen += batch.length;
      }
    };
    expect(await each((job) => job.nak(60_000 + job.seq))).toBe(count);
    await clock.advance(600_000);
    expect(await each((job) => job.ack())).toBe(count);
    expect(peak()).toBeLessThanOrEqual(SIZE);
  });

  it.each([1, 200])("every key of a bucket can be deleted, with values of %i bytes", async (bytes) => {
    const { store, peak } = await open();
    const bucket = await store.bucket("sessions");
    const keyOf = (number) => `${number}-${"0123456789abcdef".repeat(4)}`;
    const count = await fillUp(code, (numbers) =>
      bucket.batch(numbers.map((number) => ({ key: keyOf(number), value: randomBytes(bytes) }))),
    );
    await refusal(bucket.delete(keyOf(1), { ifRevision: 1 }), "WRONG_LAST_SEQ");
    await bucket.delete(keyOf(0));
    expect(await bucket.get(keyOf(0))).toBeUndefined();
    for (let from = 1; from < count; from += 100)
      await bucket.batch(range(from, Math.min(count - 1, from + 99)).map((at) => ({ key: keyOf(at), value: null })));
    for await (const key of bucket.keys()) expect.unreachable(key);
    expect(peak()).toBeLessThanOrEqual(SIZE);
  });
});

it("a watcher is told of a deletion that a full disk has no marker for", async () => {
  const { store } = await openOn(new SimulatedDisk({ capacity: 512 * 1024 }));
  const bucket = await store.bucket("sessions");
  const count = await fillUp("DISK_FULL", (numbers) =>
    bucket.batch(numbers.map((number) => ({ key: `k${number}`, value: randomBytes(1000) }))),
  );
  for (let number = 0; number < 100; number++) await bucket.delete(`k${number}`);
  const watching = async () => {
    for await (const { revision } of bucket.watch({ from: count + 1 })) expect(revision).toBeGreaterThan(count);
  };
  await refusal(watching(), "GAP");
  await store.close();
});

describe("the store's budget", () => {
  const budget = { maxDiskBytes: 1024 * 1024 };
  const fifty = () => range(1, 50).map((n) => ({ subject: "s", key: `k${n}`, data: randomBytes(1000) }));
  const messagesIn = async (store, name) => (await (await store.stream(name)).state()).messages;

  it("evicts no dead letter, even once its consumer is gone, and no compacted value", async () => {
    const disk = new SimulatedDisk();
    const first = await openOn(disk, {}, { retention: "workqueue" });
    await (await first.store.stream("PRICES", { compaction: {} })).appendBatch(fifty());
    const consumer = await first.stream.consumer("worker", { deadLetter: "FAILED" });
    await first.stream.appendBatch(fifty());
    for (const job of await consumer.fetch()) await job.term("failed");
    await first.stream.deleteConsumer("worker");
    await first.store.close();
    const { store, stream } = await openOn(disk, budget);
    await fillUp("STREAM_FULL", jobs(stream, 5000));
    expect([await messagesIn(store, "FAILED"), await messagesIn(store, "PRICES")]).toEqual([50, 50]);
  });

  it("has a compacted stream compacted before it refuses an overwrite", async () => {
    const { stream } = await openOn(new SimulatedDisk(), budget, { compaction: {} });
    for (let n = 0; n < 2000; n++) await stream.append("s", randomBytes(1000), { key: `k${n % 550}` });
    await stream.compact();
    expect((await stream.state()).messages).toBe(550);
  });
});

it("a job of the greatest size fits its dead-letter stream", async () => {
  const { store, stream } = await openOn(new SimulatedDisk(), {}, { retention: "workqueue", maxMessageSize: 1000 });
  const failed = await store.stream("FAILED", { maxMessageSize: 1000 });
  const consumer = await stream.consumer("worker", { deadLetter: "FAILED" });
  await stream.append("job", randomBytes(1000));
  await (await consumer.fetch())[0].term("failed");
  expect((await failed.get(1)).data.length).toBe(1000);
});

it.skipIf(process.platform === "win32")("an error that libuv has no name for is known by its number", () => {
  const unnamed = (name, code) => Object.assign(new Error(code), { code, errno: -constants.errno[name] });
  expect(asStoreError(unnamed("EDQUOT", "Unknown system error -122"), "writing").code).toBe("DISK_FULL");
  expect(["ENOLCK", "ESTALE"].map((name) => codeOf(unnamed(name, "UNKNOWN")))).toEqual(["ENOLCK", "ESTALE"]);
});
