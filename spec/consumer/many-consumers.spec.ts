// A message must cost only the consumers that it concerns. These tests count how often any consumer is looked at.

import { afterEach, expect, it, vi } from "vitest";
import { Unsettled } from "../../lib/consumer/delivery/unsettled.js";
import { AckState } from "../../lib/consumer/state/ack-state.js";
import { Journals } from "../../lib/consumer/state/journal.js";
import { range } from "../support/stores.js";
import { Rig, seqs } from "./rig.js";

afterEach(() => vi.restoreAllMocks());

async function looksDuring(work) {
  const spies = [
    vi.spyOn(AckState.prototype, "needs"),
    vi.spyOn(AckState.prototype, "matches"),
    vi.spyOn(AckState.prototype, "firstUnsettled", "get"),
    vi.spyOn(Unsettled.prototype, "forgetRemoved"),
    vi.spyOn(Journals.prototype, "names"),
  ];
  await work();
  const looks = spies.reduce((sum, spy) => sum + spy.mock.calls.length, 0);
  vi.restoreAllMocks();
  return looks;
}

const BYSTANDERS = {
  "of other subjects": (stream, n) => stream.consumer(`c${n}`, { subjects: `b.${n}` }),
  "that have caught up": async (stream, n) => {
    const consumer = await stream.consumer(`c${n}`);
    await Promise.all((await consumer.fetch()).map((message) => message.ack()));
  },
  "that hold a later message": async (stream, n) => {
    const consumer = await stream.consumer(`c${n}`, { deliver: "last" });
    expect(seqs(await consumer.fetch())).toEqual([30]);
  },
};

it.each(Object.keys(BYSTANDERS))("an append that evicts does no work for consumers %s", async (kind) => {
  const looksBeside = async (bystanders) => {
    const rig = await Rig.open({ maxMessages: 30 });
    await rig.fill(30);
    const behind = await rig.stream.consumer("behind");
    await behind.fetch({ max: 5 });
    for (const n of range(1, bystanders)) await BYSTANDERS[kind](rig.stream, n);
    // The first eviction learns how far each consumer has come.
    await rig.fill(1);
    const looks = await looksDuring(async () => {
      for (const _ of range(1, 20)) await rig.fill(1);
    });
    expect(await behind.state()).toMatchObject({ dropped: 21, ackPending: 0 });
    expect(await (await rig.stream.consumer("c1")).state()).toMatchObject({ dropped: 0 });
    return looks;
  };
  const looks = await looksBeside(1);
  expect(looks).toBeGreaterThan(0);
  expect(await looksBeside(100)).toBe(looks);
});

it("an interest stream's appends, acks and new consumers do no work for consumers of other subjects", async () => {
  const looksBeside = async (bystanders) => {
    const rig = await Rig.open({ retention: "interest" });
    for (const n of range(1, bystanders)) await BYSTANDERS["of other subjects"](rig.stream, n);
    const work = async (name) => {
      const consumer = await rig.stream.consumer(name, { subjects: name });
      await rig.fill(10, [name]);
      for (const message of await consumer.fetch()) await message.ack();
      expect(await rig.live()).toEqual([]);
    };
    await work("x");
    return looksDuring(() => work("y"));
  };
  expect(await looksBeside(100)).toBe(await looksBeside(1));
});

it("a consumer that evictions had ceased to concern counts them again after a reset or a new filter", async () => {
  const rig = await Rig.open({ maxMessages: 10 });
  await rig.fill(10);
  const [reset, refiltered] = [await rig.stream.consumer("r"), await rig.stream.consumer("f", { subjects: "b" })];
  await Promise.all((await reset.fetch()).map((message) => message.ack()));
  await rig.fill(2);
  await reset.reset();
  await rig.stream.consumer("f", { subjects: ["a", "*"] });
  expect(seqs(await reset.fetch({ max: 2 }))).toEqual([3, 4]);
  await rig.fill(3);
  expect(await reset.state()).toMatchObject({ dropped: 3, ackPending: 0 });
  expect(await refiltered.state()).toMatchObject({ dropped: 3 });
});
