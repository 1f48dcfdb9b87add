import { describe, expect, it } from "vitest";
import { fill, range, refusal } from "../support/stores.js";
import { crashAtEveryStep, KiB, put, RESTARTS, Rig, SYNC_MODES } from "./rig.js";

// A message from `put` on a one-letter subject.
const SIZE = 32;

describe.each(SYNC_MODES)("limits, with sync %s", (_, sync) => {
  it("keeps exactly maxMessages across blocks", async () => {
    const rig = await Rig.open({ maxMessages: 77, blockSize: 4 * KiB }, { sync });
    for (let last = 50; last <= 400; last += 50) {
      await fill(rig.stream, 50, { batch: 7 });
      expect(await rig.live()).toEqual(range(Math.max(1, last - 76), last));
    }
  });

  it("keeps an exact fit of maxBytes, and evicts as many as a large message needs", async () => {
    const rig = await Rig.open({ maxBytes: 4 * SIZE }, { sync });
    await put(rig.stream, "a a a a");
    expect(await rig.live()).toEqual([1, 2, 3, 4]);
    await rig.stream.append("a", "xx");
    expect(await rig.live()).toEqual([3, 4, 5]);
  });

  it.each(["old", "new"])(
    "refuses a message larger than maxBytes, and keeps the rest (discard: %s)",
    async (discard) => {
      const rig = await Rig.open({ maxBytes: 100, discard }, { sync });
      await put(rig.stream, "a");
      const large = { subject: "a", data: "x".repeat(70) };
      const producer = await rig.stream.producer();
      for (const call of [
        () => rig.stream.append(large.subject, large.data),
        () => rig.stream.appendBatch([{ subject: "a", data: "" }, large]),
        () => rig.stream.restore([{ ...large, seq: 5, timestamp: 1 }]),
        () => producer.send(large.subject, large.data),
      ])
        await expect(call()).rejects.toMatchObject({ code: "MESSAGE_TOO_LARGE", message: /maxBytes of 100/ });
      expect(await rig.live()).toEqual([1]);
      await rig.stream.delete(1);
      await rig.stream.append("a", "x".repeat(69));
      expect(await rig.live()).toEqual([2]);
    },
  );

  it("limits each subject, whatever the keys, before it limits the stream", async () => {
    const rig = await Rig.open({ maxMessagesPerSubject: 2, maxMessages: 3 }, { sync });
    await put(rig.stream, "a");
    for (const key of ["k1", "k2", "k3"]) await rig.stream.append("b", "x", { key });
    expect(await rig.live()).toEqual([1, 3, 4]);
    await rig.stream.appendBatch(range(5, 8).map(() => ({ subject: "b", data: "x" })));
    expect(await rig.live()).toEqual([1, 7, 8]);
  });

  it("admits exactly as many concurrent appends as fit, and spends no sequence on the rest", async () => {
    const rig = await Rig.open({ maxMessages: 5, discard: "new" }, { sync });
    const results = await Promise.allSettled(range(1, 8).map(() => rig.stream.append("a", "x")));
    const outcomes = results.map(({ value, reason }) => value?.seq ?? reason.code);
    expect(outcomes).toEqual([1, 2, 3, 4, 5, "STREAM_FULL", "STREAM_FULL", "STREAM_FULL"]);
    await rig.stream.delete(3);
    await refusal(rig.stream.appendBatch(["a", "b"].map((subject) => ({ subject, data: "x" }))), "STREAM_FULL");
    expect(await put(rig.stream, "a")).toMatchObject([{ seq: 6 }]);
  });

  it("lets a replacement into a full stream, unless it is larger than what it replaces", async () => {
    const config = { maxMessages: 2, maxBytes: 2 * SIZE, maxMessagesPerSubject: 1, discard: "new" };
    const rig = await Rig.open(config, { sync });
    await put(rig.stream, "a b a");
    await refusal(rig.stream.append("c", "x"), "STREAM_FULL");
    await refusal(rig.stream.append("b", "xx"), "STREAM_FULL");
    expect(await rig.live()).toEqual([2, 3]);
  });

  it("replaces a subject's history with a rollup, and leaves what follows it in its batch", async () => {
    const rig = await Rig.open({}, { sync });
    await put(rig.stream, "a b a");
    await rig.stream.seal();
    await rig.stream.appendBatch([false, true, false].map((rollup) => ({ subject: "a", data: "x", rollup })));
    expect(await rig.live()).toEqual([2, 5, 6]);
  });

  it("rolls nothing up for a duplicate", async () => {
    const rig = await Rig.open({}, { sync });
    await put(rig.stream, "a", { id: "one", rollup: true });
    await put(rig.stream, "a");
    await put(rig.stream, "a", { id: "one", rollup: true });
    expect(await rig.live()).toEqual([1, 2]);
  });

  it.each(RESTARTS)("brings nothing back when limits are lifted, after %s", async (_, restart) => {
    const rig = await Rig.open({ maxMessages: 25, maxMessagesPerSubject: 2, blockSize: 4 * KiB }, { sync });
    await put(rig.stream, "cold");
    await fill(rig.stream, 200);
    await rig.stream.update({ maxMessages: null, maxMessagesPerSubject: null });
    await restart(rig);
    expect(await rig.live()).toEqual([1, ...range(182, 201)]);
  });

  it("applies an update in its turn among appends", async () => {
    const rig = await Rig.open({}, { sync });
    const { stream } = rig;
    await Promise.all([put(stream, "a a b"), stream.update({ maxMessagesPerSubject: 1 }), put(stream, "b c c")]);
    expect(await rig.live()).toEqual([2, 4, 6]);
  });
});

describe("update", () => {
  it.each([
    [{ maxMessages: 3 }, range(98, 100)],
    [{ maxBytes: 3 * 133 }, range(98, 100)],
    [{ maxMessagesPerSubject: 1 }, range(91, 100)],
    [{ maxMessages: 3, discard: "new" }, range(1, 100)],
  ])("trims to %j at once", async (config, left) => {
    const rig = await Rig.open({ blockSize: 4 * KiB });
    await fill(rig.stream, 100);
    await rig.stream.update(config);
    expect(await rig.live()).toEqual(left);
  });

  it.each([{ maxMessagesPerSubject: 1 }, { maxMessages: 2 }])("is all or nothing through a crash: %j", (config) =>
    crashAtEveryStep(
      "kill",
      async (seed) => {
        const rig = await Rig.open({}, { seed });
        await put(rig.stream, "a b a b");
        await rig.reopen();
        return rig;
      },
      (rig) => rig.stream.update(config),
      async (rig, finished, when) => {
        const updated = finished || Object.keys(rig.stream.config).length > 0;
        expect(await rig.live(), when).toEqual(updated ? [3, 4] : [1, 2, 3, 4]);
      },
    ),
  );

  it("finishes its removals when it is made again after a failure", async () => {
    const rig = await Rig.open({});
    await put(rig.stream, "a b a b");
    rig.disk.intercept = ({ call, path }) => (call === "write" && path.endsWith(".blk") ? "EIO" : undefined);
    await refusal(rig.stream.update({ maxMessagesPerSubject: 1 }), "IO");
    rig.disk.intercept = undefined;
    await rig.stream.update({ maxMessagesPerSubject: 1 });
    expect(await rig.live()).toEqual([3, 4]);
  });
});

describe("appending at a full limit", () => {
  it("reads each evicted chunk a bounded number of times, not once a message", async () => {
    const rig = await Rig.open({ maxMessages: 4000, blockSize: 128 * KiB });
    await fill(rig.stream, 4000, { batch: 100 });
    await rig.reopen();
    const reads = await rig.callsDuring("read", async () => {
      for (let count = 0; count < 500; count++) await put(rig.stream, "a");
    });
    expect(reads.length).toBeLessThan(20);
  });
});
