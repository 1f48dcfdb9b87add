// Checks how fetches and loops wait and end, and when a consumer holds its process open.

import { getEventListeners, once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";
import { collect, range } from "../support/stores.js";
import { code, Rig, runScript, watched } from "./rig.js";

describe("waiting", () => {
  it("touches no disk, and ends at an append", async () => {
    const rig = await Rig.open();
    const next = (await rig.stream.consumer("c")).consume()[Symbol.asyncIterator]().next();
    await rig.pass(1000);
    const { operations } = rig.disk;
    await rig.pass(3_600_000);
    expect([rig.disk.operations, rig.clock.keepsAlive]).toEqual([operations, true]);
    await rig.fill(1);
    expect((await next).value.seq).toBe(1);
    expect(rig.clock.keepsAlive).toBe(false);
  });

  it("ends a fetch at waitMs with nothing", async () => {
    const rig = await Rig.open();
    const waiting = watched((await rig.stream.consumer("c")).fetch({ waitMs: 100 }));
    await rig.pass(99);
    expect(waiting.settled).toBe(false);
    await rig.pass(1);
    expect(await waiting.promise).toEqual([]);
  });

  it("lets other work run while a caller polls", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    setImmediate(() => rig.fill(1));
    let polls = 0;
    while (polls < 10_000 && (await consumer.fetch()).length === 0) polls++;
    expect(polls).toBeLessThan(10_000);
  });

  it("is shared by many loops, which split the messages and leave nothing behind at an abort", async () => {
    const rig = await Rig.open();
    const consumer = await rig.stream.consumer("c");
    const stop = new AbortController();
    const shares = range(1, 20).map(async () => {
      const share: number[] = [];
      for await (const job of consumer.consume({ signal: stop.signal }))
        share.push(await job.ack().then(() => job.seq));
      return share;
    });
    await rig.fill(200);
    await rig.pass(0);
    expect(getEventListeners(stop.signal, "abort")).toHaveLength(1);
    const fetching = watched(consumer.fetch({ waitMs: 1e6, signal: stop.signal }));
    stop.abort(new Error("enough"));
    await expect(fetching.promise).rejects.toThrow("enough");
    const done = await Promise.all(shares);
    expect(done.flat().sort((a, b) => a - b)).toEqual(range(1, 200));
    expect(done.every((share) => share.length > 0)).toBe(true);
    expect([getEventListeners(stop.signal, "abort"), rig.clock.keepsAlive]).toEqual([[], false]);
  });

  it("ends when the iterator is told to return", async () => {
    const rig = await Rig.open();
    const loop = (await rig.stream.consumer("c")).consume()[Symbol.asyncIterator]();
    const next = loop.next();
    await rig.pass(0);
    await loop.return?.();
    expect([(await next).done, rig.clock.keepsAlive]).toEqual([true, false]);
  });

  it("ends quietly when the store closes, after the acks already made", async () => {
    const rig = await Rig.open();
    await rig.fill(2);
    const consumer = await rig.stream.consumer("c");
    const [first, second] = await consumer.fetch();
    const waiting = Promise.all([collect(consumer.consume()), consumer.fetch({ waitMs: 1e6 })]);
    first.ack();
    await rig.store.close();
    expect([await waiting, rig.clock.pendingTimers, rig.disk.openFiles]).toEqual([[[], []], 0, 0]);
    await expect(second.ack()).rejects.toMatchObject(code("CLOSED"));
    await expect(consumer.fetch()).rejects.toMatchObject(code("CLOSED"));
    await rig.restart();
    expect(await (await rig.stream.consumer("c")).fetch()).toMatchObject([{ seq: 2, deliveryCount: 2 }]);
  });

  it("ends in NOT_FOUND when the consumer is deleted", async () => {
    const { stream } = await Rig.open();
    const loop = watched(collect((await stream.consumer("c")).consume()));
    expect([await stream.deleteConsumer("c"), await stream.deleteConsumer("c")]).toEqual([true, false]);
    await expect(loop.promise).rejects.toMatchObject(code("NOT_FOUND"));
  });

  it("does not count a delivery that an abort kept from its worker", async () => {
    const rig = await Rig.open();
    await rig.fill(1);
    const consumer = await rig.stream.consumer("c");
    const stop = new AbortController();
    rig.disk.intercept = ({ call }) => void (call === "sync" && stop.abort());
    expect(await collect(consumer.consume({ signal: stop.signal }))).toEqual([]);
    expect(await consumer.fetch()).toMatchObject([{ seq: 1, deliveryCount: 1 }]);
  });
});

describe("a real process", () => {
  const run = (scene: string) => runScript(new URL("lifetime.mjs", import.meta.url), tempFolder(), scene);

  it.each(["holds a lease", "breaks out of a loop", "ignores an ack that fails"])("exits when it %s", async (scene) => {
    expect(await run(scene).ended).toMatchObject({ status: 0, stdout: "ready\n", stderr: "" });
  });

  it("lives while a loop waits", async () => {
    const { child, ended } = run("waits");
    await Promise.race([once(child.stdout, "data"), ended]);
    expect(await Promise.race([ended, setTimeout(500, "alive")])).toBe("alive");
  });
});
