// Tests what an operator and a pool of workers can do with a queue, in each role that writes.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { FileStore, work } from "../../lib/index.js";
import { openShared } from "../shared/support.js";
import { tempFolder } from "../support/folders.js";
import { collect, range, refusal } from "../support/stores.js";

const HOUR = 3_600_000;
const seqsOf = (jobs) => jobs.map(({ seq }) => seq);

async function open(folder, options = {}) {
  const store = await FileStore.open(folder, options);
  onTestFinished(() => store.close());
  return store;
}

/** Runs `work` until the function returned is called. */
function start(consumers, handler, options = {}) {
  const stop = new AbortController();
  const working = work(consumers, handler, { ...options, signal: stop.signal });
  return () => {
    stop.abort();
    return working;
  };
}

describe.each(["lone writer", "holder", "client"])("as a %s", (role) => {
  async function queue(config = {}, streamConfig = { retention: "workqueue" }) {
    const folder = tempFolder();
    const first = role === "client" ? await openShared(folder) : undefined;
    const store = await open(folder, { shared: role !== "lone writer" });
    const stream = await store.stream("Q", streamConfig);
    const add = (subject, options = {}) => stream.append(subject, "", options);
    return { folder, first, store, stream, add, consumer: await stream.consumer("c", { subjects: "a", ...config }) };
  }

  it("lists each state, as a read-only store does, and retries all but a lease", async () => {
    const { folder, store, add, consumer } = await queue({ maxDeliver: 2 });
    for (const options of [{}, { key: "k" }, {}, { delayMs: HOUR }, {}, { delayMs: HOUR }]) await add("a", options);
    await add("other");
    await (await consumer.fetch({ max: 1 }))[0].nak(0);
    const [spent, failed] = await consumer.fetch({ max: 3 });
    await Promise.all([spent.nak({ reason: "gone" }), failed.nak({ delayMs: HOUR, reason: "busy" })]);
    const dueAt = expect.any(Number);
    const jobs = await collect(consumer.unsettled());
    expect(jobs).toStrictEqual([
      { seq: 1, subject: "a", state: "exhausted", deliveryCount: 2, reason: "gone" },
      { seq: 2, subject: "a", key: "k", state: "retrying", deliveryCount: 1, dueAt, reason: "busy" },
      { seq: 3, subject: "a", state: "leased", deliveryCount: 1, dueAt },
      { seq: 4, subject: "a", state: "delayed", deliveryCount: 0, dueAt },
      { seq: 6, subject: "a", state: "delayed", deliveryCount: 0, dueAt },
    ]);
    expect(await collect(consumer.unsettled({ state: "delayed", limit: 1 }))).toEqual([jobs[3]]);

    const reader = await open(folder, { readOnly: true });
    const view = await (await reader.stream("Q")).consumer("c");
    expect(jobs).toMatchObject(await collect(view.unsettled()));
    await refusal(view.retry(1), "READ_ONLY");
    for (const each of [store, reader]) {
      const backlog = { unmatched: 1, consumers: { c: { lag: 5, exhausted: 1, oldestAgeMs: dueAt } } };
      expect((await each.stats()).streams.Q).toMatchObject(backlog);
    }

    const answers = [];
    for (const seq of range(0, 8)) answers.push(await consumer.retry(seq));
    expect(answers).toEqual([false, true, true, false, true, false, true, false, false]);
    expect(await view.state()).toMatchObject({ delayed: 0, exhausted: 0, retrying: 0 });
    const again = (await consumer.fetch()).map(({ seq, deliveryCount }) => `${seq}x${deliveryCount}`);
    expect(again.sort()).toEqual(["1x1", "2x2", "4x1", "5x1", "6x1"]);
  });

  it("lists many pages in order, without what has been deleted", async () => {
    const { stream, consumer } = await queue();
    await stream.appendBatch(
      range(1, 700).map((at) => ({ subject: "a", data: "", delayMs: at % 3 ? undefined : HOUR })),
    );
    await consumer.fetch({ max: 700 });
    await stream.purge({ beforeSeq: 11 });
    expect(seqsOf(await collect(consumer.unsettled()))).toEqual(range(11, 700));
    expect(seqsOf(await collect(consumer.unsettled({ limit: 256 })))).toEqual(range(11, 266));
  });

  it("keeps a retried job behind its key, and a pause and a retry through a restart", async () => {
    const { folder, first, store, stream, add, consumer } = await queue({ ordered: true });
    for (const options of [{}, { delayMs: HOUR }]) await add("a", options);
    const [head] = await consumer.fetch();
    await consumer.retry(2);
    expect(await consumer.fetch()).toEqual([]);
    await stream.consumer("c", { paused: true });
    await head.ack();
    await Promise.all([store.close(), first?.close()]);

    const reopened = await (await open(folder)).stream("Q");
    const paused = await reopened.consumer("c", { ordered: true });
    expect(await paused.fetch()).toEqual([]);
    const waiting = paused.fetch({ waitMs: 10_000 });
    await reopened.consumer("c", { paused: false });
    expect(seqsOf(await waiting)).toEqual([2]);
  });

  it("works off several consumers in order of priority, and wakes for any of them", async () => {
    const { stream, add, consumer: high } = await queue();
    const low = await stream.consumer("low", { subjects: "b" });
    for (const subject of "bbaa") await add(subject);
    const done = [];
    const handler = async ({ seq }) => done.push(seq) === 3 && add("a");
    const stop = start([high, low], handler);
    await vi.waitFor(() => expect(done).toEqual([3, 4, 1, 5, 2]));
    for (const subject of "bab") {
      await sleep(10);
      const { seq } = await add(subject);
      await vi.waitFor(() => expect(done.at(-1)).toBe(seq));
    }
    await stop();
    expect((await stream.state()).messages).toBe(0);
  });

  it("fails a run that times out, even if its handler then returns", async () => {
    const { add, consumer } = await queue({ maxDeliver: 1 });
    await add("a");
    const onError = vi.fn();
    const stop = start([consumer], (_, ...rest) => once(rest[0], "abort"), { timeoutMs: 10, onError });
    await vi.waitFor(() => expect(onError.mock.calls).toMatchObject([[{ name: "TimeoutError" }, { seq: 1 }]]));
    await stop();
    const reason = expect.stringContaining("timed out");
    expect(await collect(consumer.unsettled())).toMatchObject([{ state: "exhausted", reason }]);
  });

  it("lets handlers finish within the grace, and releases the others", async () => {
    const { add, consumer } = await queue({ maxDeliver: 1 });
    for (const _ of range(1, 3)) await add("a");
    const [signals, finish] = [[], new AbortController()];
    const handler = ({ seq }, signal) => {
      signals.push(signal);
      return seq === 1 ? once(finish.signal, "abort") : sleep(HOUR, undefined, { signal });
    };
    const stop = start([consumer], handler, { concurrency: 2, graceMs: 100 });
    await vi.waitFor(() => expect(signals).toHaveLength(2));
    const stopping = stop();
    finish.abort();
    await stopping;
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, true]);
    expect(await consumer.fetch()).toMatchObject([2, 3].map((seq) => ({ seq, deliveryCount: 1 })));
  });

  it("aborts the handler of a job that is deleted or purged, and of none that a limit removes", async () => {
    const { first, stream, add, consumer } = await queue({}, { maxMessages: 4 });
    for (const key of "wxyz") await add("a", { key });
    const [signals, onError] = [[], vi.fn()];
    const handler = (_, signal) => signals.push(signal) && sleep(HOUR, undefined, { signal });
    const stop = start([consumer], handler, { concurrency: 4, onError });
    await vi.waitFor(() => expect(signals).toHaveLength(4));
    const operator = (await first?.stream("Q")) ?? stream;
    await add("other");
    await operator.delete(2);
    await operator.purge({ key: "z" });
    await vi.waitFor(() => expect(signals.map(({ aborted }) => aborted)).toEqual([false, true, false, true]));
    await first?.close();
    await stream.delete(3);
    await vi.waitFor(() => expect(signals[2].reason).toMatchObject({ code: "NOT_FOUND" }));
    await stop();
    expect(onError).not.toHaveBeenCalled();
    expect(await collect(consumer.unsettled())).toEqual([]);
  });

  it("refuses bad arguments", async () => {
    const { consumer } = await queue();
    for (const list of [[], consumer, ["c"], [undefined]])
      await expect(work(list, () => {})).rejects.toThrow(/one or more consumers/);
    await refusal(
      consumer.work(() => {}, { timeoutMs: 0 }),
      "INVALID_ARGUMENT",
    );
    await refusal(consumer.retry("1"), "INVALID_ARGUMENT");
    expect(() => consumer.unsettled({ state: "failed" })).toThrow(/exhausted/);
  });
});
