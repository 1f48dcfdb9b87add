import { describe, expect, it } from "vitest";
import { sample } from "../support/scale.js";
import { fill, range, refusal } from "../support/stores.js";
import { crashAtEveryStep, DAY, KiB, put, RESTARTS, Rig, SYNC_MODES } from "./rig.js";

const messages = (count) => range(1, count).map(() => ({ subject: "a", data: "x" }));
const withIds = (...ids) => ids.map((id) => ({ subject: "a", data: "x", id }));
const stored = (firstSeq, lastSeq) => ({ firstSeq, lastSeq, duplicate: false });
const repeated = (firstSeq, lastSeq) => ({ firstSeq, lastSeq, duplicate: true });

/** Ways for messages on the subject "a" to go, and their blocks with them. */
const REMOVALS = [
  ["nothing", () => {}],
  ["a purge", (stream) => stream.purge({ all: true })],
  ["an erase", (stream) => stream.purge({ subject: "a", erase: true })],
  ["retention", (stream) => stream.update({ maxMessages: 5 }).then(() => fill(stream, 100))],
  ["compaction", (stream) => stream.update({ compaction: {} }).then(() => stream.compact())],
];

describe.each(sample(SYNC_MODES))("ids, with sync %s", (_, sync) => {
  it("store one of many concurrent appends", async () => {
    const rig = await Rig.open({ blockSize: 4 * KiB }, { sync });
    const results = await Promise.all(range(0, 599).map((at) => rig.stream.append("a", "x", { id: `m${at % 200}` })));
    expect(results).toEqual(range(0, 599).map((at) => ({ seq: 1 + (at % 200), duplicate: at >= 200 })));
    const batches = await Promise.all([2, 3].map((count) => rig.stream.appendBatch(messages(count), { id: "m1" })));
    expect(batches).toEqual([stored(201, 202), repeated(201, 202)]);
  });

  it("last for exactly the window, which a repeat does not extend", async () => {
    const rig = await Rig.open({}, { sync });
    const both = async () => [
      (await rig.stream.append("a", "x", { id: "m" })).duplicate,
      (await rig.stream.appendBatch(messages(1), { id: "b" })).duplicate,
    ];
    for (const [ms, duplicate] of [
      [0, false],
      [119_999, true],
      [1, false],
      [119_999, true],
    ]) {
      rig.clock.jump(ms);
      expect(await both()).toEqual([duplicate, duplicate]);
      await rig.reopen();
    }
  });

  it("are checked before expectations and limits, and are not spent by a refusal", async () => {
    const rig = await Rig.open({ maxMessages: 1, discard: "new" }, { sync });
    await refusal(put(rig.stream, "a", { id: "m", expectLastSeq: 9 }), "WRONG_LAST_SEQ");
    expect(await put(rig.stream, "a a", { id: "m", expectLastSeq: 0 })).toEqual([
      { seq: 1, duplicate: false },
      { seq: 1, duplicate: true },
    ]);
  });

  it("refuse a batch that is partly a repeat, unless told to skip", async () => {
    const { stream } = await Rig.open({}, { sync });
    await stream.appendBatch(withIds("1", "2"));
    expect(await stream.appendBatch(withIds("1", "2"))).toEqual(repeated(1, 2));
    await refusal(stream.appendBatch(withIds("2", "3")), "INVALID_ARGUMENT");
    const { results } = await stream.appendBatch(withIds("2", "3", "3", "4"), { skipDuplicates: true });
    expect(results.map(({ seq, duplicate }) => (duplicate ? -seq : seq))).toEqual([-2, 3, -3, 4]);
  });

  describe.each(RESTARTS)("through %s", (_, restart) => {
    it.each(REMOVALS)("outlive %s", async (_, remove) => {
      const rig = await Rig.open({ blockSize: 4 * KiB }, { sync });
      await put(rig.stream, "a", { id: "m" });
      await rig.stream.appendBatch(messages(3), { id: "b" });
      await remove(rig.stream);
      await rig.stream.reclaim();
      await rig.stream.flush();
      await restart(rig);
      expect(await put(rig.stream, "a", { id: "m" })).toEqual([{ seq: 1, duplicate: true }]);
      expect(await rig.stream.appendBatch(messages(3), { id: "b" })).toEqual(repeated(2, 4));
    });
  });

  it("make retries safe after a power cut at any step", () => {
    const send = ({ stream }) =>
      Promise.all([
        ...range(1, 3).map((seq) => stream.append("a", "x".repeat(1500), { id: `m${seq}`, expectLastSeq: seq - 1 })),
        stream.appendBatch(messages(2), { id: "b" }),
        stream.appendBatch(messages(2), { producer: { id: "p", epoch: 0, sequence: 0 } }),
        stream.flush(),
      ]);
    return crashAtEveryStep(
      "powerCut",
      (seed) => Rig.open({ blockSize: 4 * KiB }, { sync, seed }),
      send,
      async (rig, finished, when) => {
        const results = (await send(rig)).slice(0, -1);
        expect(
          results.map(({ seq, lastSeq }) => seq ?? lastSeq),
          when,
        ).toEqual([1, 2, 3, 5, 7]);
        if (finished) expect(results.filter(({ duplicate }) => !duplicate)).toEqual([]);
        expect(await rig.live(), when).toEqual(range(1, 7));
      },
    );
  });
});

it("forgets the id of an append that could not be written", async () => {
  const rig = await Rig.open({});
  rig.disk.intercept = ({ call }) => (call === "write" ? "ENOSPC" : undefined);
  await Promise.all([1, 2].map(() => refusal(put(rig.stream, "a", { id: "m" }), "DISK_FULL")));
  rig.disk.intercept = undefined;
  expect(await put(rig.stream, "a", { id: "m" })).toEqual([{ seq: 1, duplicate: false }]);
});

describe.each(SYNC_MODES)("expectations, with sync %s", (_, sync) => {
  const outcomes = async (appends) =>
    (await Promise.allSettled(appends)).map(({ value, reason }) => value?.seq ?? `${reason.code} ${reason.actualSeq}`);

  it("count appends that are still in flight", async () => {
    const { stream } = await Rig.open({}, { sync });
    const appends = [
      ["a", { expectLastSeq: 0 }],
      ["a", { expectLastSeq: 0 }],
      ["b", {}],
      ["a", { expectLastSubjectSeq: 1 }],
      ["a", { expectLastSubjectSeq: 1 }],
      ["b", { expectLastSubjectSeq: 0 }],
      ["c", { expectLastSubjectSeq: 0, expectLastSeq: 3 }],
    ].map(([subject, options]) => stream.append(subject, "x", options));
    expect(await outcomes(appends)).toEqual([1, "WRONG_LAST_SEQ 1", 2, 3, "WRONG_LAST_SEQ 3", "WRONG_LAST_SEQ 2", 4]);
  });

  it("let racing writers each add to a counter exactly once", async () => {
    const { stream } = await Rig.open({ maxMessagesPerSubject: 1 }, { sync });
    const increment = async () => {
      const last = await stream.last("n");
      const append = stream.append("n", `${(last?.json() ?? 0) + 1}`, { expectLastSubjectSeq: last?.seq ?? 0 });
      await append.catch((error) => (error.code === "WRONG_LAST_SEQ" ? increment() : Promise.reject(error)));
    };
    await Promise.all(range(1, 20).map(increment));
    expect((await stream.last("n")).json()).toBe(20);
  });

  it("see the state before their batch, and refuse all of it", async () => {
    const rig = await Rig.open({}, { sync });
    const batch = (...expected) => expected.map((seq) => ({ subject: "a", data: "x", expectLastSubjectSeq: seq }));
    await refusal(rig.stream.appendBatch(batch(0, 1)), "WRONG_LAST_SEQ");
    expect(await rig.stream.appendBatch(batch(0, 0))).toEqual(stored(1, 2));
  });

  it.each(RESTARTS)(
    "mean the last sequence given out, or a subject's newest live one, after %s",
    async (_, restart) => {
      const rig = await Rig.open({ maxMessages: 3 }, { sync });
      await put(rig.stream, "b a c a");
      await rig.stream.subjects();
      await rig.stream.delete(4);
      await restart(rig);
      const appends = [
        rig.stream.append("a", "x", { expectLastSubjectSeq: 4 }),
        rig.stream.append("b", "x", { expectLastSubjectSeq: 0, expectLastSeq: 4 }),
        rig.stream.append("d", "x"),
        rig.stream.append("a", "x", { expectLastSubjectSeq: 2 }),
      ];
      expect(await outcomes(appends)).toEqual(["WRONG_LAST_SEQ 2", 5, 6, "WRONG_LAST_SEQ 0"]);
    },
  );
});

describe.each(sample(SYNC_MODES, [1]))("producer stamps, with sync %s", (_, sync) => {
  const send = (rig, epoch, sequence, count = 2, id = "p") =>
    rig.stream.appendBatch(messages(count), { producer: { id, epoch, sequence } }).catch(({ code }) => code);

  /** Seven batches of two at epoch 1, over several blocks: sequences 0 to 13, stored as 1 to 14. */
  async function seven() {
    const rig = await Rig.open({ blockSize: 4 * KiB }, { sync });
    for (const batch of range(0, 6)) {
      await send(rig, 1, 2 * batch);
      if (batch % 2) await rig.stream.seal();
    }
    return rig;
  }

  it.each([
    ["a remembered batch", [1, 4], repeated(5, 6)],
    ["the next batch", [1, 14], stored(15, 16)],
    ["a gap", [1, 15], "OUT_OF_ORDER_SEQUENCE"],
    ["a partial overlap", [1, 13], "OUT_OF_ORDER_SEQUENCE"],
    ["the same start with another length", [1, 12, 3], "OUT_OF_ORDER_SEQUENCE"],
    ["the sixth batch back", [1, 2], "OUT_OF_ORDER_SEQUENCE"],
    ["a higher epoch at 0", [2, 0], stored(15, 16)],
    ["a higher epoch elsewhere", [2, 14], "OUT_OF_ORDER_SEQUENCE"],
    ["a lower epoch", [0, 14], "PRODUCER_FENCED"],
    ["an unknown producer at any sequence", [0, 99, 2, "other"], stored(15, 16)],
  ])("answer %s", async (_, stamp, answer) => {
    const rig = await seven();
    expect(await send(rig, ...stamp)).toEqual(answer);
    expect(await rig.live()).toHaveLength(answer.duplicate === false ? 16 : 14);
  });

  it("meet batches that are still in flight", async () => {
    const rig = await Rig.open({}, { sync });
    expect(await Promise.all([0, 4, 2, 0, 4].map((sequence) => send(rig, 0, sequence)))).toEqual([
      stored(1, 2),
      "OUT_OF_ORDER_SEQUENCE",
      stored(3, 4),
      repeated(1, 2),
      stored(5, 6),
    ]);
  });

  describe.each(RESTARTS)("through %s", (_, restart) => {
    it.each(REMOVALS)("are remembered five deep after %s", async (_, remove) => {
      const rig = await seven();
      await remove(rig.stream);
      await rig.stream.reclaim();
      await rig.wait();
      await restart(rig);
      for (const sequence of [4, 6, 8, 10, 12])
        expect(await send(rig, 1, sequence)).toEqual(repeated(sequence + 1, sequence + 2));
      expect([await send(rig, 1, 2), await send(rig, 0, 14)]).toEqual(["OUT_OF_ORDER_SEQUENCE", "PRODUCER_FENCED"]);
      expect(await send(rig, 1, 14)).toMatchObject({ duplicate: false });
    });

    it("forget the batches of an earlier epoch", async () => {
      const rig = await seven();
      await send(rig, 2, 0, 12);
      await rig.stream.flush();
      await restart(rig);
      expect([await send(rig, 1, 12), await send(rig, 2, 12)]).toEqual(["PRODUCER_FENCED", stored(27, 28)]);
    });

    it("forget all of a producer that has been silent for a day", async () => {
      const rig = await seven();
      rig.clock.jump(DAY - 1);
      expect(await send(rig, 1, 12)).toEqual(repeated(13, 14));
      rig.clock.jump(1);
      expect(await send(rig, 1, 10)).toEqual(stored(15, 16));
      await rig.stream.flush();
      await restart(rig);
      expect([await send(rig, 1, 10), await send(rig, 1, 12)]).toEqual([repeated(15, 16), stored(17, 18)]);
    });
  });
});
