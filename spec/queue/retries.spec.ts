// Checks how failed jobs wait and come back, and who hears of them.

import { expect, it, onTestFinished, vi } from "vitest";
import { describeFailure } from "../../lib/queue/reason.js";
import { defaultBackoff } from "../../lib/queue/rules.js";
import { Rig, seqs, watched } from "../consumer/rig.js";
import { range } from "../support/stores.js";

async function started(count, config = {}, retention = "workqueue") {
  const rig = await Rig.open({ retention });
  const consumer = await rig.stream.consumer("c", config);
  await rig.fill(count);
  const until = async (holds, stepMs = 20) => {
    for (let step = 0; !(await holds()); step++) {
      expect(step).toBeLessThan(2000);
      await rig.pass(stepMs);
      await rig.clock.nextTurn();
    }
  };
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return { rig, consumer, until, signal: stop.signal };
}

const fail = () => {
  throw new Error("down");
};

it.each([fail, (job) => job.nak()])("work backs off by default, and other jobs go on (%#)", async (failing) => {
  const { rig, consumer, until, signal } = await started(3);
  const tries = [];
  void consumer.work((job) => job.seq === 1 && tries.push(rig.clock.now()) && failing(job), { signal, onError() {} });
  await until(() => tries.length === 4);
  expect(await rig.live()).toEqual([1]);
  for (const [at, least] of [1000, 2000, 4000].entries()) {
    expect(tries[at + 1] - tries[at]).toBeGreaterThanOrEqual(least);
    expect(tries[at + 1] - tries[at]).toBeLessThan(1.25 * least + 400);
  }
});

it("the default backoff keeps its jitter at ten minutes", () => {
  const waits = range(1, 200).map((n) => defaultBackoff(10 * n));
  expect(Math.min(...waits)).toBeGreaterThanOrEqual(480_000);
  expect(Math.max(...waits)).toBeLessThanOrEqual(600_000);
  expect(new Set(waits).size).toBeGreaterThan(100);
});

it("a job that keeps coming back takes turns with new ones", async () => {
  const { consumer } = await started(3);
  const order = [];
  while (order.length < 8) {
    const [job] = await consumer.fetch({ max: 1 });
    order.push(job.seq);
    await (job.seq === 1 ? job.nak(0) : job.ack());
  }
  expect(order).toEqual([1, 1, 2, 1, 3, 1, 1, 1]);
});

it("jobs in backoff take no place under maxAckPending until they are delivered, after a restart too", async () => {
  const { rig, consumer } = await started(7, { maxAckPending: 2, backoffMs: [5000] });
  for (const _ of [1, 2]) await Promise.all((await consumer.fetch()).map((job) => job.nak()));
  await rig.crash();
  const again = await rig.stream.consumer("c");
  const held = await again.fetch();
  expect(seqs(held)).toEqual([5, 6]);
  await rig.pass(5000);
  expect(await again.fetch()).toEqual([]);
  await Promise.all(held.map((job) => job.ack()));
  expect(seqs(await again.fetch())).toEqual([1, 2]);
});

it("a job in backoff holds back its own key and no other", async () => {
  const { rig, consumer } = await started(0, { maxAckPending: 1, ordered: true });
  for (const key of ["x", "x", "y"]) await rig.stream.append("a", "", { key });
  await (await consumer.fetch())[0].nak(5000);
  expect(seqs(await consumer.fetch())).toEqual([3]);
});

it("without onError, work warns once for each kind of failure", async () => {
  const emitWarning = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => emitWarning.mockRestore());
  const { consumer, until, signal } = await started(4);
  void consumer.work((job) => (job.seq % 2 ? fail() : JSON.parse("{")), { signal });
  await until(async () => (await consumer.state()).retrying === 4, 1);
  expect(emitWarning.mock.calls).toEqual([
    [expect.stringMatching(/^Job 1 on a failed: down.*onError/), "BlkstoreWarning"],
    [expect.stringMatching(/^Job 2 .*JSON/), "BlkstoreWarning"],
  ]);
});

it("a reason has the code, the cause and the inner errors, and shows a thrown object", () => {
  const refused = Object.assign(new Error("no answer"), { code: "ECONNREFUSED" });
  const circle = new Error("again");
  circle.cause = circle;
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const thrown = [
    new Error("fetch failed", { cause: new AggregateError([refused, "b"]) }),
    { status: 503 },
    circle,
    proxy,
  ];
  expect(thrown.map((each) => describeFailure(each).reason)).toEqual([
    "fetch failed, caused by: AggregateError [no answer (ECONNREFUSED); b]",
    "The handler threw { status: 503 }",
    `again${", caused by: again".repeat(4)}`,
    expect.stringContaining("cannot be read"),
  ]);
});

const workers = {
  work: (consumer, handle, signal) => consumer.work(handle, { signal, onError() {} }),
  async consume(consumer, handle, signal) {
    for await (const job of consumer.consume({ signal })) {
      handle(job);
      await job.ack();
    }
  },
};

it.each(
  ["work", "consume"].flatMap((how) =>
    ["limits", "workqueue"].flatMap((retention) => [0, 1].map((at) => [how, retention, at])),
  ),
)(
  "%s on a %s stream sits out a disk that fills after %i jobs, and runs each job once",
  async (how, retention, fillsAt) => {
    const { rig, consumer, until, signal } = await started(3, {}, retention);
    const runs = [];
    const fill = () => {
      rig.disk.intercept = ({ call }) => (call === "write" ? "ENOSPC" : undefined);
    };
    const handle = (job) => {
      if (runs.push(job.seq) === fillsAt) fill();
    };
    if (fillsAt === 0) fill();
    const working = watched(workers[how](consumer, handle, signal));
    await until(() => rig.events.filter(({ error }) => error?.code === "DISK_FULL").length > 5, 200);
    rig.disk.intercept = undefined;
    const drained = watched(consumer.drained());
    await until(() => drained.settled);
    expect([working.settled, runs]).toEqual([false, [1, 2, 3]]);
  },
);
