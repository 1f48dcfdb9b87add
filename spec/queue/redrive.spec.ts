// Checks that `redrive` moves each dead letter back exactly once.

import { describe, expect, it } from "vitest";
import { code, Rig, seqs } from "../consumer/rig.js";
import { simulatedOpeners } from "../shared/simulated.js";
import { collect, range } from "../support/stores.js";

async function failed(count, options = {}, seed = 1) {
  const rig = await Rig.open({ retention: "workqueue" }, options, seed);
  const consumer = await rig.stream.consumer("c", { deadLetter: "DEAD" });
  const jobs = range(1, count).map((n) => ({
    subject: n % 2 ? "odd" : "even",
    data: `${n}`,
    id: `${n}`,
    key: "k",
    headers: { N: `${n}` },
  }));
  await rig.stream.appendBatch(jobs);
  for (const job of await consumer.fetch()) await job.term();
  return { rig, consumer, dead: await rig.store.stream("DEAD") };
}
const payloads = async (stream) => (await collect(stream.read())).map((message) => message.json());

it("moves the matches as they were, and can move them again when they fail again", async () => {
  const { rig, consumer, dead } = await failed(7);
  await dead.append("odd", "0");
  expect(await dead.redrive({ subjects: "odd", from: 2, limit: 2 })).toBe(2);
  const [first] = await consumer.fetch({ max: 1 });
  expect([first.subject, first.key, first.headers, first.deliveryCount]).toEqual(["odd", "k", { N: "3" }, 1]);
  await first.term();
  expect(await Promise.all([dead.redrive({ to: 2 }), dead.redrive()])).toEqual([2, 4]);
  expect(await payloads(rig.stream)).toEqual([5, 1, 2, 4, 6, 7, 3]);
  expect(await payloads(dead)).toEqual([0]);
});

it("keeps the dead letters that their stream refuses, or that have no stream to go to", async () => {
  const { rig, dead } = await failed(4);
  await rig.stream.update({ maxMessages: 2, discard: "new" });
  await expect(dead.redrive()).rejects.toMatchObject(code("STREAM_FULL"));
  await expect(dead.redrive({ limit: -1 })).rejects.toMatchObject(code("INVALID_ARGUMENT", "limit"));
  await expect(dead.redrive({ subjects: undefined })).rejects.toMatchObject(code("INVALID_ARGUMENT", "subjects"));
  expect(await payloads(rig.stream)).toEqual([1, 2]);
  await rig.store.deleteStream("S");
  await expect(dead.redrive()).rejects.toMatchObject(code("NOT_FOUND", '"S"'));
  expect(seqs(await collect(dead.read()))).toEqual([3, 4]);
});

describe("with several consumers", () => {
  async function givenUp(config = {}, mailConfig = {}, seed = 1) {
    const rig = await Rig.open(config, {}, seed);
    const ledger = await rig.stream.consumer("ledger");
    const mail = await rig.stream.consumer("mail", { deadLetter: "DEAD", ...mailConfig });
    await rig.fill(1);
    await (await ledger.fetch())[0].ack();
    const [first] = await mail.fetch();
    await first.term();
    return { rig, ledger, mail, first, dead: await rig.store.stream("DEAD") };
  }

  it("gives a stored original to its consumer alone, as often as it fails, and through restarts", async () => {
    const { rig } = await givenUp();
    for (const restarts of [false, true, false, true]) {
      expect(await (await rig.store.stream("DEAD")).redrive()).toBe(1);
      if (restarts) await rig.crash();
      expect(await (await rig.stream.consumer("ledger")).fetch()).toEqual([]);
      const again = await (await rig.stream.consumer("mail")).fetch();
      expect(again).toMatchObject([{ seq: 1, deliveryCount: 1 }]);
      await again[0].term();
    }
    expect([await rig.live(), await payloads(await rig.store.stream("DEAD"))]).toEqual([[1], [1]]);
  });

  it("appends an original that has gone, and the others pass it over", async () => {
    const { rig, ledger, mail, dead } = await givenUp({ retention: "interest" });
    expect(await dead.redrive()).toBe(1);
    expect(await ledger.fetch()).toEqual([]);
    const [again] = await mail.fetch();
    expect(again).toMatchObject({ seq: 2, headers: { "Dead-Letter-For": "S/mail" } });
    const other = await rig.store.stream("T");
    await other.append("a", again.data, { headers: again.headers });
    expect(await (await other.consumer("any")).fetch()).toHaveLength(1);
    await again.ack();
    expect(await ledger.state()).toMatchObject({ pending: 0, ackPending: 0 });
    expect(await rig.live()).toEqual([]);
  });

  it("waits for the key's turn, and is deaf to the delivery that gave it up", async () => {
    const { rig, mail, first, dead } = await givenUp({}, { ordered: true });
    await rig.fill(2);
    const [second] = await mail.fetch();
    await dead.redrive();
    await first.term();
    expect(await mail.fetch()).toEqual([]);
    await second.ack();
    expect(seqs(await mail.fetch())).toEqual([1]);
    await first.nak(0);
    expect(await mail.fetch()).toEqual([]);
  });

  it("does not take a new stream's message for the original", async () => {
    const { rig, dead } = await givenUp();
    await rig.store.deleteStream("S");
    const stream = await rig.store.stream("S");
    await stream.append("a", "2");
    await expect(dead.redrive()).rejects.toMatchObject(code("NOT_FOUND", '"mail"'));
    await stream.consumer("mail");
    await dead.redrive();
    expect(await payloads(stream)).toEqual([2, 1]);
  });

  it("does not bring back a value that compaction has replaced", async () => {
    const rig = await Rig.open({ compaction: {} });
    await rig.stream.append("a", "1", { key: "k" });
    await (await (await rig.stream.consumer("c", { deadLetter: "DEAD" })).fetch())[0].term();
    await rig.stream.append("a", "2", { key: "k" });
    await rig.stream.compact();
    const dead = await rig.store.stream("DEAD");
    expect([await dead.redrive(), await payloads(rig.stream), await payloads(dead)]).toEqual([0, [2], [1]]);
  });

  it("loses nothing to a power cut at any step", async () => {
    for (let step = 0, finished = false; !finished; step++) {
      const { rig, dead } = await givenUp({}, {}, step);
      finished = await Promise.race([dead.redrive().then(() => true), rig.disk.haltAfter(step).then(() => false)]);
      await rig.crash();
      await (await rig.store.stream("DEAD")).redrive();
      const again = await (await rig.stream.consumer("mail")).fetch();
      expect([seqs(again), await rig.live()], `step ${step}`).toEqual([[1], [1]]);
    }
  });

  it.each([0, 1])("works from opener %i of a shared store", async (at) => {
    const { store } = (await simulatedOpeners(2)).processes[at];
    const stream = await store.stream("S");
    await stream.append("a", "1");
    const mail = await stream.consumer("mail", { deadLetter: "DEAD" });
    await (await mail.fetch())[0].term();
    expect(await (await store.stream("DEAD")).redrive()).toBe(1);
    expect([seqs(await mail.fetch()), await payloads(stream)]).toEqual([[1], [1]]);
  });
});

it.each(["always", { intervalMs: 100 }] as const)(
  "moves each once through a power cut at any step, however late it is run again (sync: %o)",
  async (sync) => {
    for (let step = 0, finished = false; !finished; step++) {
      const { rig, dead } = await failed(3, { sync }, step);
      finished = await Promise.race([dead.redrive().then(() => true), rig.disk.haltAfter(step).then(() => false)]);
      rig.clock.jump(30 * 86_400_000);
      await rig.crash();
      const reopened = await rig.store.stream("DEAD");
      await reopened.redrive();
      expect([await payloads(rig.stream), await payloads(reopened)], `step ${step}`).toEqual([[1, 2, 3], []]);
    }
  },
);
