// Checks the worker pool and `drained`, on the simulated disk and clock.

import { describe, expect, it } from "vitest";
import { code, Rig, watched } from "../consumer/rig.js";
import { collect, range } from "../support/stores.js";

async function started(count, config = {}) {
  const rig = await Rig.open({ retention: "workqueue" });
  const consumer = await rig.stream.consumer("c", config);
  await rig.fill(count);
  /** Lets time pass in small steps until the condition holds. */
  const until = async (holds) => {
    for (let step = 0; !(await holds()); step++) {
      expect(step).toBeLessThan(500);
      await rig.pass(2);
      await rig.clock.nextTurn();
    }
  };
  const sleep = (ms) => new Promise((resolve) => rig.clock.after(ms, resolve));
  return { rig, consumer, until, sleep, stop: new AbortController() };
}

describe("work", () => {
  it("holds only what its handlers can take, renews their leases, and lets them end after an abort", async () => {
    const { rig, consumer, until, sleep, stop } = await started(10, { ackWaitMs: 30 });
    const [runs, aborted] = [[], []];
    const handler = async (job, signal) => {
      runs.push(job.seq);
      await sleep(200);
      aborted.push(signal.aborted);
    };
    const working = watched(consumer.work(handler, { concurrency: 3, signal: stop.signal }));
    await until(() => runs.length === 3);
    await rig.pass(100);
    expect(await consumer.fetch({ max: 1 })).toMatchObject([{ seq: 4 }]);
    stop.abort();
    await rig.pass(50);
    expect(working.settled).toBe(false);
    await until(() => working.settled);
    await working.promise;
    await rig.crash();
    expect({ runs, aborted, left: await rig.live() }).toEqual({
      runs: [1, 2, 3],
      aborted: [true, true, true],
      left: range(4, 10),
    });
  });

  it("naks at a throw, with the error's text for the dead letter, and respects a handler's own reply", async () => {
    const { rig, consumer, until, stop } = await started(4, { maxDeliver: 2, backoffMs: [0], deadLetter: "DEAD" });
    const errors = [];
    const handler = (job) => {
      if (job.seq === 1) throw new Error(`failure ${job.deliveryCount}`);
      if (job.seq === 2) return void job.nak({ reason: job.deliveryCount === 1 ? "not now" : undefined });
      if (job.seq === 3) void job.term("hopeless");
      else void job.ack();
      throw null;
    };
    const working = consumer.work(handler, { signal: stop.signal, onError: (_, job) => errors.push(job.seq) });
    const drained = watched(consumer.drained());
    await until(() => drained.settled);
    stop.abort();
    await working;
    const letters = await collect((await rig.store.stream("DEAD")).read());
    expect(letters.map(({ headers }) => headers["Dead-Letter-Reason"]).sort()).toEqual([
      "failure 2",
      "hopeless",
      "not now",
    ]);
    expect(errors.sort()).toEqual([1, 1, 3, 4]);
  });

  it("does not run a job twice at once even if its lease is lost", async () => {
    const { rig, consumer, until, sleep, stop } = await started(1);
    let runs = 0;
    const working = consumer.work(() => ++runs && sleep(100), { concurrency: 2, signal: stop.signal });
    await until(() => runs === 1);
    rig.clock.jump(60_000);
    await consumer.state();
    await until(async () => (await rig.live()).length === 0);
    stop.abort();
    await working;
    expect(runs).toBe(1);
  });

  it("ends quietly when the store closes, and rejects when its consumer is deleted or onError throws", async () => {
    const { rig, consumer } = await started(1);
    const fail = () => {
      throw new Error("stop");
    };
    await expect(consumer.work(fail, { onError: fail })).rejects.toThrow("stop");
    const orphaned = watched(consumer.work(() => {}));
    await rig.stream.deleteConsumer("c");
    await expect(orphaned.promise).rejects.toMatchObject(code("NOT_FOUND"));
    const other = await rig.stream.consumer("d");
    const working = other.work(() => {});
    await rig.store.close();
    await working;
    await expect(other.work(() => {})).rejects.toMatchObject(code("CLOSED"));
    expect(rig.clock.pendingTimers).toBe(0);
  });

  it("refuses bad input", async () => {
    const { stream } = await Rig.open();
    const consumer = await stream.consumer("c", { ack: "all" });
    await expect(consumer.work(undefined)).rejects.toMatchObject(code("INVALID_ARGUMENT", "handler"));
    await expect(consumer.work(() => {}, { concurrency: 0 })).rejects.toMatchObject(
      code("INVALID_ARGUMENT", "concurrency"),
    );
    await expect(consumer.work(() => {})).rejects.toMatchObject(code("INVALID_ARGUMENT", "explicit acks"));
  });
});

it("drained waits for retries, but neither for exhausted jobs nor for those that are not due", async () => {
  const { rig, consumer, until, stop } = await started(1, { maxDeliver: 2 });
  await rig.stream.append("a", "", { delayMs: 60_000 });
  const [drained, aborted] = [watched(consumer.drained()), watched(consumer.drained({ signal: stop.signal }))];
  await (await consumer.fetch())[0].nak({ delayMs: 500 });
  await rig.pass(500);
  stop.abort(new Error("enough"));
  await expect(aborted.promise).rejects.toThrow("enough");
  expect(drained.settled).toBe(false);
  await (await consumer.fetch())[0].nak();
  await until(() => drained.settled);
  await drained.promise;
});
