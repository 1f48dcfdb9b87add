// Checks that a job spends a delivery only by failing: `release`, aborts and closes, in every role that can work.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { simulatedOpeners } from "../shared/simulated.js";
import { openShared } from "../shared/support.js";
import { tempFolder } from "../support/folders.js";
import { code, Rig } from "./rig.js";

const LAST_CHANCE = { maxDeliver: 1, backoffMs: [3_600_000], deadLetter: "DEAD" };
const FIRST = [{ seq: 1, deliveryCount: 1 }];

describe.each(["lone writer", "holder", "client"])("in a %s", (role) => {
  /** Returns the way to open a queue that holds one job. */
  async function queue() {
    const folder = tempFolder();
    if (role === "client") await openShared(folder);
    return async () => {
      const store = await FileStore.open(folder, { shared: role !== "lone writer" });
      onTestFinished(() => store.close());
      const stream = await store.stream("S", { retention: "workqueue" });
      if ((await stream.state()).lastSeq === 0) await stream.append("a", "");
      return { store, consumer: await stream.consumer("c", LAST_CHANCE) };
    };
  }

  it("a released delivery does not count, and its later replies leave the next delivery alone", async () => {
    const { consumer } = await (await queue())();
    const [first] = await consumer.fetch();
    await expect(first.release({ delayMs: -1 })).rejects.toMatchObject(code("INVALID_ARGUMENT", "delayMs"));
    await first.release();
    const again = await consumer.fetch();
    expect(again).toMatchObject(FIRST);
    await Promise.all([first.release(), first.nak()]);
    expect(await consumer.fetch()).toEqual([]);
    await again[0].release({ delayMs: 20 });
    expect(await consumer.fetch({ waitMs: 5000 })).toMatchObject(FIRST);
  });

  it.each(["an abort", "a close"])("a handler that is stopped by %s has not failed", async (how) => {
    const open = await queue();
    const { store, consumer } = await open();
    const [stop, errors] = [new AbortController(), []];
    const handler = (_, signal) => {
      setImmediate(() => (how === "a close" ? store.close() : stop.abort()));
      return sleep(60_000, undefined, { signal });
    };
    await consumer.work(handler, { signal: stop.signal, onError: (error) => errors.push(error) });
    await store.close();
    expect(errors).toEqual([]);
    expect(await (await open()).consumer.fetch()).toMatchObject(FIRST);
  });
});

it("a release and its delay survive a power cut", async () => {
  const rig = await Rig.open();
  await rig.fill(1);
  await (await (await rig.stream.consumer("c", LAST_CHANCE)).fetch())[0].release({ delayMs: 500 });
  await rig.crash();
  const consumer = await rig.stream.consumer("c");
  await rig.pass(499);
  expect(await consumer.fetch()).toEqual([]);
  await rig.pass(1);
  expect(await consumer.fetch()).toMatchObject(FIRST);
});

it("a release that is repeated to the next holder leaves the message with its new worker", async () => {
  const { processes, inTime } = await simulatedOpeners(3);
  await (await processes[0].store.stream("S", {})).append("a", "");
  const consumers = [];
  for (const { store } of processes) consumers.push(await (await store.stream("S")).consumer("c"));
  const [first] = await consumers[1].fetch();
  await first.release();
  expect(await consumers[2].fetch()).toMatchObject(FIRST);
  processes[0].kill();
  await inTime(first.release());
  expect(await inTime(consumers[1].fetch())).toEqual([]);
});
