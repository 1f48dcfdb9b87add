// Checks which messages a consumer delivers, and how replies, deadlines and restarts change that.

import { describe, expect, it } from "vitest";
import type { Consumer, ConsumerConfig, Delivery } from "../../lib/index.js";
import { IS_LONG } from "../support/scale.js";
import { collect, range } from "../support/stores.js";
import { code, Rig, seqs, watched } from "./rig.js";

const counted = (deliveries: Delivery[]) => deliveries.map(({ seq, deliveryCount }) => `${seq}x${deliveryCount}`);
const fetched = async (consumer: Consumer) => counted(await consumer.fetch());

async function started(messages: number, config?: ConsumerConfig, subjects?: string[]) {
  const rig = await Rig.open();
  await rig.fill(messages, subjects);
  return { rig, consumer: await rig.stream.consumer("c", config) };
}

describe("where a consumer starts", () => {
  it.each<[ConsumerConfig, number[]]>([
    [{}, range(1, 7)],
    [{ deliver: "new" }, [7]],
    [{ deliver: "last" }, [6, 7]],
    [{ deliver: "last", subjects: "x.*" }, [5, 7]],
    [{ deliver: "lastPerSubject" }, [4, 5, 6, 7]],
    [{ deliver: "lastPerSubject", subjects: ["x.a", "y"] }, [4, 6, 7]],
    [{ deliver: { from: 5 } }, [5, 6, 7]],
    [{ deliver: { from: 8 } }, []],
    [{ deliver: { since: new Date(Date.UTC(2030, 0, 1) + 1) }, subjects: "x.>" }, [4, 5, 7]],
  ])("is kept through a crash for %j", async (config, wanted) => {
    const rig = await Rig.open();
    await rig.fill(3, ["x.a", "x.b", "y"]);
    await rig.pass(10);
    await rig.fill(3, ["x.a", "x.b", "y"]);
    await rig.stream.consumer("c", config);
    await rig.stream.append("x.a", "");
    const found: number[] = [];
    for (let left = wanted.length; left >= 0; left--) {
      await rig.crash();
      const consumer = await rig.stream.consumer("c", config);
      expect((await consumer.state()).pending).toBe(left);
      for (const message of await consumer.fetch({ max: 1 })) found.push(await message.ack().then(() => message.seq));
    }
    expect(found).toEqual(wanted);
  });
});

describe("settings", () => {
  it.each<[unknown, string, string]>([
    [{ subjects: "a.>.b" }, "INVALID_SUBJECT", "last token"],
    [{ subjects: [] }, "INVALID_CONFIG", "subjects"],
    [{ deliver: { from: 1, since: 2 } }, "INVALID_CONFIG", "deliver"],
    [{ ack_wait: 5 }, "INVALID_CONFIG", "Did you mean ackWaitMs"],
    [{ maxDeliver: 0 }, "INVALID_CONFIG", "maxDeliver"],
    [{ maxDeliver: 1, backoffMs: [1, 2] }, "INVALID_CONFIG", "more waits"],
    [{ deadLetter: "S" }, "INVALID_CONFIG", "own stream"],
    [{ deadLetter: "s" }, "INVALID_NAME", "only by case"],
    [{ deadLetter: "../x" }, "INVALID_NAME", "stream name"],
    [{ deadLetter: "D", ack: "none" }, "INVALID_CONFIG", "no delivery can fail"],
  ])("refuse %j", async (config, errorCode, reason) => {
    const { stream } = await Rig.open();
    await expect(stream.consumer("c", config as never)).rejects.toMatchObject(code(errorCode, reason));
    expect(await stream.consumerNames()).toEqual([]);
  });

  it("change durably, except those fixed at creation", async () => {
    const { rig } = await started(6, { subjects: "a", maxAckPending: 1 }, ["a", "b"]);
    await expect(rig.stream.consumer("c", { ack: "all" })).rejects.toMatchObject(code("INVALID_CONFIG", "fixed"));
    await expect(rig.stream.consumer("c", { deliver: "new" })).rejects.toMatchObject(code("INVALID_CONFIG", "fixed"));
    await expect(rig.stream.consumer("C")).rejects.toMatchObject(code("INVALID_NAME", "only by case"));
    await rig.stream.consumer("c", { subjects: "b", maxAckPending: null });
    await rig.crash();
    expect(seqs(await (await rig.stream.consumer("c")).fetch())).toEqual([2, 4, 6]);
  });
});

describe("replies", () => {
  it("move the floor only across settled messages", async () => {
    const { consumer } = await started(5);
    expect(await consumer.state()).toMatchObject({ delivered: 0, ackFloor: 0, ackPending: 0, pending: 5 });
    const [first, second, third] = await consumer.fetch({ max: 3 });
    expect([first.text(), second.json()]).toEqual(["1", 2]);
    await Promise.all([first.ack(), third.ack(), third.ack(), third.nak()]);
    expect(await consumer.state()).toMatchObject({ delivered: 3, ackFloor: 1, ackPending: 1, pending: 2 });
    await second.term();
    expect(await consumer.state()).toMatchObject({ delivered: 3, ackFloor: 3, ackPending: 0, pending: 2 });
  });

  it.each<[ConsumerConfig["ack"], string[]]>([
    ["explicit", ["1x2", "2x2", "4x2", "5x1"]],
    ["all", ["4x2", "5x1"]],
    ["none", ["5x1"]],
  ])("of the kind %s survive a power cut, in interval mode too", async (ack, after) => {
    const rig = await Rig.open({}, { sync: { intervalMs: 60_000 } });
    await rig.fill(5);
    await rig.stream.flush();
    await (await (await rig.stream.consumer("c", { ack })).fetch({ max: 4 }))[2].ack();
    await rig.crash();
    expect(await fetched(await rig.stream.consumer("c"))).toEqual(after);
  });

  it("share one sync", async () => {
    const { rig, consumer } = await started(500);
    const deliveries = await consumer.fetch({ max: 500 });
    let syncs = 0;
    rig.disk.intercept = ({ call }) => void (call === "sync" && syncs++);
    await Promise.all(deliveries.map((delivery) => delivery.ack()));
    expect(syncs).toBe(1);
  });

  it("fail on a bad disk without an unhandled rejection, and can be made again", async () => {
    const { rig, consumer } = await started(3);
    const [first, second] = await consumer.fetch({ max: 2 });
    rig.disk.intercept = ({ call }) => (call === "write" ? "EIO" : undefined);
    first.ack();
    second.nak(-1);
    await expect(second.ack()).rejects.toMatchObject(code("IO"));
    await expect(consumer.fetch()).rejects.toMatchObject(code("IO"));
    expect(rig.events).toContainEqual(expect.objectContaining({ type: "error", stream: "S" }));
    rig.disk.intercept = undefined;
    await second.ack();
    await rig.crash();
    expect(await fetched(await rig.stream.consumer("c"))).toEqual(["3x1"]);
  });

  it.runIf(IS_LONG)("keep the journal small", async () => {
    const rig = await Rig.open({ blockSize: 4096 });
    await rig.fill(6000);
    for await (const message of (await rig.stream.consumer("c")).consume()) {
      if (message.seq > 1) await message.ack();
      if (message.seq === 6000) break;
    }
    expect(rig.disk.snapshot().get("/store/streams/S/consumers/c")?.length).toBeLessThan(70_000);
    await rig.crash();
    expect(await fetched(await rig.stream.consumer("c"))).toEqual(["1x2"]);
  });
});

describe("leases", () => {
  it("run out, unless the worker says it is working", async () => {
    const { rig, consumer } = await started(2, { ackWaitMs: 1000 });
    const [, second] = await consumer.fetch();
    const waiting = watched(consumer.fetch({ waitMs: 5000 }));
    await rig.pass(999);
    second.working();
    expect(waiting.settled).toBe(false);
    await rig.pass(1);
    expect(counted(await waiting.promise)).toEqual(["1x2"]);
    await rig.pass(999);
    expect(await fetched(consumer)).toEqual(["2x2"]);
  });

  it("take a late ack, but no late nak", async () => {
    const { rig, consumer } = await started(1, { ackWaitMs: 1000 });
    const [slow] = await consumer.fetch();
    await rig.pass(1000);
    expect(await fetched(consumer)).toEqual(["1x2"]);
    await slow.nak();
    expect(await fetched(consumer)).toEqual([]);
    await slow.ack();
    await rig.pass(1000);
    expect(await fetched(consumer)).toEqual([]);
  });

  it("are followed by the backoff, whose last wait repeats and outlives a crash", async () => {
    const { rig } = await started(1, { ackWaitMs: 50, backoffMs: [100, 300] });
    const take = async () => (await rig.stream.consumer("c")).fetch();
    const takeAfter = async (ms: number) => {
      await rig.pass(ms - 1);
      expect(await take()).toEqual([]);
      await rig.pass(1);
      return (await take())[0];
    };
    await take();
    await (await takeAfter(150)).nak();
    await (await takeAfter(300)).nak();
    await rig.crash();
    await (await takeAfter(300)).nak(7);
    expect((await takeAfter(7)).deliveryCount).toBe(5);
  });

  it("are not stretched by a clock that is set back", async () => {
    const { rig, consumer } = await started(1, { ackWaitMs: 1000 });
    await consumer.fetch();
    rig.clock.jump(-86_400_000);
    await rig.pass(2000);
    expect(await fetched(consumer)).toEqual(["1x2"]);
  });

  it("leave no wait longer than it was given when the clock is set back between runs", async () => {
    const { rig, consumer } = await started(2);
    const [first, second] = await consumer.fetch();
    await Promise.all([first.nak(), second.nak(500)]);
    rig.clock.jump(-365 * 86_400_000);
    await rig.restart();
    const reopened = await rig.stream.consumer("c");
    expect(await fetched(reopened)).toEqual(["1x2"]);
    await rig.pass(500);
    expect(await fetched(reopened)).toEqual(["2x2"]);
  });

  it("hold back new messages at maxAckPending, but not redeliveries", async () => {
    const { consumer } = await started(4, { maxAckPending: 2 });
    const [first, second] = await consumer.fetch();
    await second.nak();
    expect(await fetched(consumer)).toEqual(["2x2"]);
    const waiting = consumer.fetch({ waitMs: 1000 });
    await first.ack();
    expect(counted(await waiting)).toEqual(["3x1"]);
  });

  it("start when a loop is handed the message, not when it was read ahead", async () => {
    const { rig, consumer } = await started(20, { ackWaitMs: 1000 });
    const seen: Delivery[] = [];
    for await (const message of consumer.consume()) {
      await rig.pass(900);
      await message.ack();
      if (seen.push(message) === 10) break;
    }
    await rig.crash();
    seen.push(...(await (await rig.stream.consumer("c")).fetch()));
    expect(counted(seen)).toEqual(range(1, 20).map((seq) => `${seq}x1`));
  });
});

describe("messages that the stream removes", () => {
  it("are settled if pending, and skipped if read ahead", async () => {
    const { rig, consumer } = await started(200, { maxAckPending: 3 });
    const loop = consumer.consume()[Symbol.asyncIterator]();
    for (const _ of range(1, 3)) await loop.next();
    const fourth = loop.next();
    await rig.stream.purge({ beforeSeq: 100 });
    expect((await fourth).value.seq).toBe(100);
    await rig.stream.delete(101);
    expect((await loop.next()).value.seq).toBe(102);
    await rig.stream.delete(100);
    await rig.pass(30_000);
    expect(counted([(await loop.next()).value, (await loop.next()).value])).toEqual(["102x2", "103x1"]);
    expect(await consumer.state()).toMatchObject({ delivered: 103, ackFloor: 101, ackPending: 2, pending: 97 });
  });

  it("leave gaps after compaction that a consumer steps over", async () => {
    const rig = await Rig.open({ compaction: {} });
    await rig.fill(9, ["a", "b", "c"]);
    await (await rig.stream.consumer("c")).fetch({ max: 2 });
    await rig.stream.compact();
    await rig.restart();
    expect(await fetched(await rig.stream.consumer("c"))).toEqual(["7x1", "8x1", "9x1"]);
  });
});

describe("dead letters", () => {
  it("are copies that say where they came from and why", async () => {
    const rig = await Rig.open({ retention: "workqueue" });
    await rig.stream.append("a", "bad", { key: "k", headers: { Trace: "t" } });
    await rig.fill(2);
    const consumer = await rig.stream.consumer("c", { maxDeliver: 1, ackWaitMs: 10, deadLetter: "DEAD" });
    const [first, second] = await consumer.fetch();
    await first.term("no such\r\nuser \ud800");
    await second.nak();
    await rig.pass(10);
    await rig.crash();
    const dead = await collect((await rig.store.stream("DEAD")).read());
    expect([dead[0].subject, dead[0].key, dead[0].text()]).toEqual(["a", "k", "bad"]);
    expect(dead[0].headers).toEqual({
      Trace: "t",
      "Dead-Letter-Stream": "S",
      "Dead-Letter-Seq": "1",
      "Dead-Letter-Consumer": "c",
      "Dead-Letter-Deliveries": "1",
      "Dead-Letter-Reason": "no such\\u000d\\u000auser \ufffd",
    });
    expect(dead.slice(1).map(({ headers }) => headers?.["Dead-Letter-Reason"])).toEqual([
      "maxDeliver reached: delivery 1 was refused with nak",
      "maxDeliver reached: delivery 1 was not acked within ackWaitMs",
    ]);
    expect(await rig.live()).toEqual([]);
  });

  it("keep the original until their stream takes them", async () => {
    const rig = await Rig.open({ retention: "workqueue" });
    const dead = await rig.store.stream("DEAD", { subjects: ["other"] });
    await rig.fill(1);
    const consumer = await rig.stream.consumer("c", { maxDeliver: 1, deadLetter: "DEAD" });
    await expect((await consumer.fetch())[0].nak()).rejects.toMatchObject(code("INVALID_SUBJECT"));
    await rig.pass(5000);
    expect([await fetched(consumer), await rig.live()]).toEqual([[], [1]]);
    await dead.update({ subjects: null });
    await rig.pass(5000);
    expect([seqs(await collect(dead.read())), await rig.live()]).toEqual([[1], []]);
  });

  it.each([true, false])("are finished by a close, between streams that name each other (%s)", async (isOpen) => {
    const rig = await Rig.open({ retention: "workqueue" });
    await rig.fill(1);
    if (isOpen) {
      const other = await rig.store.stream("DEAD");
      await other.append("a", "theirs");
      (await (await other.consumer("c", { deadLetter: "S" })).fetch())[0].term();
    }
    (await (await rig.stream.consumer("c", { deadLetter: "DEAD" })).fetch({ max: 1 }))[0].term();
    await rig.restart();
    expect(await rig.live()).toEqual(isOpen ? [2] : []);
    expect((await (await rig.store.stream("DEAD")).last())?.text()).toBe("1");
  });

  const workers: Record<string, (consumer: Consumer, handle: (job: Delivery) => Promise<void>) => Promise<unknown>> = {
    "a loop that awaits its acks": async (consumer, handle) => {
      for await (const job of consumer.consume()) await handle(job).then(() => job.ack());
    },
    "a loop that does not": async (consumer, handle) => {
      for await (const job of consumer.consume()) await handle(job).then(() => void job.ack());
    },
    "four loops": (consumer, handle) =>
      Promise.all(range(1, 4).map(() => workers["a loop that awaits its acks"](consumer, handle))),
    "batches acked at their end": async (consumer, handle) => {
      for (;;) {
        const jobs = await consumer.fetch({ max: 10, waitMs: 1000 });
        for (const job of jobs) await handle(job);
        await Promise.all(jobs.map((job) => job.ack()));
      }
    },
  };
  const cases = Object.keys(workers).flatMap((worker) =>
    (["limits", "workqueue"] as const).flatMap((retention) => [2, 3].map((max) => [worker, retention, max] as const)),
  );

  it.each(cases)("get only the job that kills %s (%s, maxDeliver %i)", async (worker, retention, maxDeliver) => {
    const rig = await Rig.open({ retention });
    await rig.fill(40);
    const done = new Set<number>();
    let crashes = 0;
    for (let crashed = true; crashed; ) {
      crashed = false;
      const consumer = await rig.stream.consumer("c", { maxDeliver, deadLetter: "DEAD" });
      const { disk } = rig;
      void workers[worker](consumer, async (job) => {
        if (job.seq === 17) {
          crashed = true;
          void disk.haltAfter(0);
        }
        if (disk !== rig.disk || crashed) await new Promise(() => {});
        done.add(job.seq);
      });
      await disk.idle();
      if (crashed) crashes++;
      await rig.crash();
    }
    const dead = await collect((await rig.store.stream("DEAD")).read());
    expect(dead.map((message) => message.json())).toEqual([17]);
    expect(dead[0].headers?.["Dead-Letter-Reason"]).toContain("ended in a crash");
    expect(done.size).toBe(39);
    // The first crash goes uncounted if the journal does not show the job, since a guess could blame another.
    expect(worker.includes("awaits") ? [maxDeliver + 1] : [maxDeliver, maxDeliver + 1]).toContain(crashes);
  });
});
