// Checks when workqueue and interest streams remove the messages that their consumers ack.

import { describe, expect, it } from "vitest";
import { type Consumer, FileStore } from "../../lib/index.js";
import { range } from "../support/stores.js";
import { code, Rig, seqs } from "./rig.js";

const JOURNAL = "/store/streams/S/consumers/c";

const ackAll = async (consumer: Consumer, max = 1000) =>
  Promise.all((await consumer.fetch({ max })).map((message) => message.ack()));

async function damageJournal(rig: Rig) {
  const file = await rig.disk.open(JOURNAL, "write");
  await file.write(Buffer.from("rot"), 150);
  await file.sync();
  await file.close();
}

describe("a workqueue", () => {
  it("removes a job at its ack or term, and keeps one that ran out of deliveries", async () => {
    const rig = await Rig.open({ retention: "workqueue" });
    await rig.fill(4);
    const [first, second, third] = await (await rig.stream.consumer("c", { maxDeliver: 1 })).fetch({ max: 3 });
    await Promise.all([first.ack(), second.term(), third.nak()]);
    await rig.crash();
    expect(await rig.live()).toEqual([3, 4]);
    expect(seqs(await (await rig.stream.consumer("c")).fetch())).toEqual([4]);
    await rig.stream.deleteConsumer("c");
    expect(seqs(await (await rig.stream.consumer("c")).fetch())).toEqual([3, 4]);
  });

  it("gives each job one consumer, which acks it", async () => {
    const { stream } = await Rig.open({ retention: "workqueue" });
    await stream.consumer("mail", { subjects: "jobs.mail.*" });
    await stream.consumer("sms", { subjects: "jobs.sms.*" });
    for (const [name, config, reason] of [
      ["other", { subjects: "jobs.*.urgent" }, 'of the consumer "mail"'],
      ["other", {}, "overlap"],
      ["sms", { subjects: "jobs.>" }, "overlap"],
      ["other", { subjects: "x", ack: "all" }, "explicit"],
      ["other", { subjects: "x", deliver: "new" }, 'deliver "all"'],
    ] as const) {
      await expect(stream.consumer(name, config)).rejects.toMatchObject(code("INVALID_CONFIG", reason));
    }
  });

  it("goes back for the jobs that a wider filter brings", async () => {
    const rig = await Rig.open({ retention: "workqueue" });
    await rig.fill(4, ["a", "b"]);
    await (await rig.stream.consumer("c", { subjects: "b" })).fetch();
    const consumer = await rig.stream.consumer("c", { subjects: ["a", "b"] });
    expect(await consumer.state()).toMatchObject({ ackPending: 2, pending: 2 });
    expect(seqs(await consumer.fetch())).toEqual([1, 3]);
  });

  it("can be drained on a full disk", async () => {
    const rig = await Rig.open({ retention: "workqueue", blockSize: 4096 });
    await rig.fill(900);
    const consumer = await rig.stream.consumer("c");
    await rig.pass(0);
    rig.disk.capacity = rig.disk.usedBytes;
    for (const _ of range(1, 9)) await ackAll(consumer, 100);
    expect(await rig.live()).toEqual([]);
  });
});

describe("an interest stream", () => {
  it("keeps a message until every matching consumer has acked it", async () => {
    const rig = await Rig.open({ retention: "interest" });
    const wide = await rig.stream.consumer("wide", { subjects: ["a", "b"], ack: "none" });
    await rig.stream.consumer("c", { subjects: "a", ack: "all" });
    await rig.fill(6, ["a", "b", "nobody"]);
    expect(await rig.live()).toEqual([1, 2, 4, 5]);
    await wide.fetch();
    expect(await rig.live()).toEqual([1, 4]);
    await (await rig.stream.consumer("c")).fetch();
    await rig.crash();
    await (await (await rig.stream.consumer("c")).fetch())[1].ack();
    expect(await rig.stream.state()).toMatchObject({ messages: 0, lastSeq: 6 });
  });

  it("keeps a message that ran out of deliveries", async () => {
    const rig = await Rig.open({ retention: "interest" });
    const consumer = await rig.stream.consumer("c", { maxDeliver: 1 });
    await rig.fill(2);
    const [first, second] = await consumer.fetch();
    await Promise.all([first.nak(), second.ack()]);
    await rig.crash();
    expect([await rig.live(), await (await rig.stream.consumer("c")).fetch()]).toEqual([[1], []]);
  });

  it("releases what a deleted consumer or a narrower filter held, appends in flight included", async () => {
    const rig = await Rig.open({ retention: "interest" });
    await rig.stream.consumer("c");
    await rig.fill(4, ["a", "b"]);
    await rig.stream.consumer("c", { subjects: "a" });
    expect(await rig.live()).toEqual([1, 3]);
    await Promise.all([rig.fill(3), rig.stream.deleteConsumer("c"), rig.fill(3)]);
    expect(await rig.live()).toEqual([]);
  });

  it("drops what is already acked when a stream becomes one", async () => {
    const rig = await Rig.open();
    await rig.fill(3);
    await ackAll(await rig.stream.consumer("c"), 2);
    await rig.stream.update({ retention: "interest" });
    expect(await rig.live()).toEqual([3]);
  });

  it.each(["ack", "delete"])("finishes the removals of %s wherever the power fails", async (action) => {
    for (let steps = 0, finished = false; !finished; steps++) {
      const rig = await Rig.open({ retention: "interest" }, {}, steps);
      const consumer = await rig.stream.consumer("c");
      await rig.fill(2);
      const [first] = await consumer.fetch();
      const halted = rig.disk.haltAfter(steps).then(() => false);
      const acting = action === "ack" ? first.ack() : rig.stream.deleteConsumer("c");
      finished = await Promise.race([halted, acting.then(() => true)]);
      await rig.crash();
      const exists = (await rig.stream.consumerNames()).length > 0;
      const needed = exists ? seqs(await (await rig.stream.consumer("c")).fetch()) : [];
      expect(await rig.live(), `after ${steps} steps`).toEqual(needed);
      const after = action === "ack" ? [2] : [];
      expect(finished ? [after] : [[1, 2], after]).toContainEqual(needed);
    }
  });
});

describe("a damaged journal", () => {
  it("fails its consumer alone, and holds back removal until the consumer is made anew", async () => {
    const rig = await Rig.open({ retention: "interest" });
    await rig.stream.consumer("c");
    await rig.stream.consumer("other");
    await rig.fill(2);
    await damageJournal(rig);
    await rig.crash();
    await expect(rig.stream.consumer("c")).rejects.toMatchObject(code("CORRUPT", "repair"));
    await ackAll(await rig.stream.consumer("other"));
    const damage = [{ file: JOURNAL, healable: false }];
    expect(await rig.stream.verify()).toMatchObject({ ok: false, damage });
    expect(await rig.stream.repair()).toMatchObject({ lost: damage });
    await rig.restart();
    expect([(await rig.stream.verify()).ok, await rig.live()]).toEqual([true, [1, 2]]);
    expect(await ackAll(await rig.stream.consumer("c"))).toHaveLength(2);
    expect(await rig.live()).toEqual([]);
  });

  it("is healed from memory while the stream is open", async () => {
    const rig = await Rig.open();
    await rig.fill(2);
    await ackAll(await rig.stream.consumer("c"), 1);
    await damageJournal(rig);
    expect((await rig.stream.verify()).damage).toMatchObject([{ file: JOURNAL, healable: true }]);
    expect(await rig.stream.repair()).toEqual({ lost: [] });
    await rig.crash();
    expect(seqs(await (await rig.stream.consumer("c")).fetch())).toEqual([2]);
  });
});

describe("a consumer's state", () => {
  it("is encrypted with the store, and is in its backups", async () => {
    const rig = await Rig.open();
    await rig.fill(2, ["confidential"]);
    await ackAll(await rig.stream.consumer("c", { subjects: "confidential" }), 1);
    const encryption = { key: Buffer.alloc(32, 7) };
    expect(rig.disk.snapshot().get(JOURNAL)?.includes("confidential")).toBe(true);
    await rig.store.encrypt(encryption);
    expect(rig.disk.snapshot().get(JOURNAL)?.includes("confidential")).toBe(false);
    await rig.store.backup("/copy");
    const copy = await FileStore.open("/copy", { encryption }, rig);
    expect(seqs(await (await (await copy.stream("S")).consumer("c")).fetch())).toEqual([2]);
  });

  it("can be watched, but not changed, from a read-only store", async () => {
    const rig = await Rig.open();
    await rig.fill(3);
    const writer = await rig.stream.consumer("c");
    const stream = await (await FileStore.open("/store", { readOnly: true }, rig)).stream("S");
    const consumer = await stream.consumer("c");
    await ackAll(writer, 2);
    expect(await consumer.state()).toMatchObject({ delivered: 2, ackFloor: 2, ackPending: 0, pending: 1 });
    await expect(consumer.fetch()).rejects.toMatchObject(code("READ_ONLY"));
    await expect(stream.deleteConsumer("c")).rejects.toMatchObject(code("READ_ONLY"));
    await expect(stream.consumer("c", { maxDeliver: 1 })).rejects.toMatchObject(code("READ_ONLY"));
    await expect(stream.consumer("other")).rejects.toMatchObject(code("NOT_FOUND"));
  });
});
