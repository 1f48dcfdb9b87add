// Whether a call costs in proportion to its answer: a read-only call, `state` and `subjects`. Each is measured at the
// size asked for and at a tenth of it.

import { randomBytes } from "node:crypto";
import type { Stream } from "../../../lib/index.js";
import { check } from "../checks.js";
import { median, millisecondsOf } from "../measure.js";
import { inChild } from "../programs.js";
import { mapBy, named, type Run, type Suite, type Trial, withTenth } from "../run.js";
import { fillWith, withStream } from "../stores/ours.js";

const CALLS = 41;
/** Ten times the size may cost this much more, and still count as flat. */
const FLAT = { atMost: 2 };

/** The median time of a call, in microseconds. Each comes after a change, which is not timed. */
async function microsecondsAfter(change: () => Promise<unknown>, call: () => Promise<unknown>): Promise<number> {
  const times: number[] = [];
  while (times.length < CALLS) {
    await change();
    times.push(1000 * (await millisecondsOf(call)));
  }
  return median(times);
}

/** Runs the trial at both sizes, prints its table, and sets each of its figures the target of being flat. */
async function compareSizes(
  run: Run,
  sizes: Record<string, Trial>,
  title: string,
  method: string,
  columns: Record<string, string>,
): Promise<void> {
  const results = await run.interleave(sizes);
  run.report.table(title, method, results, columns);
  const [small, large] = Object.keys(sizes);
  for (const [figure, name] of Object.entries(columns))
    run.report.ratio(`${title}, ${large}: ${name}`, results[large]?.[figure], small, results[small]?.[figure], FLAT);
}

export const readOnly: Suite = {
  names: ["read-only"],
  run(run) {
    const batch = Array.from({ length: 25 }, () => ({ subject: "a", data: Buffer.alloc(100, "x") }));
    const setup = { store: { sync: { intervalMs: 1000 } }, stream: { blockSize: 4096 } };
    const trialOf =
      (blocks: number): Trial =>
      (folder) =>
        withStream(folder, setup, async (writer) => {
          let lastSeq = 0;
          const addBlocks = async (count: number): Promise<void> => {
            for (let left = count; left > 0; left--) ({ lastSeq } = await writer.appendBatch(batch));
            await writer.seal();
          };
          const addMessage = async (): Promise<void> => {
            lastSeq = (await writer.append("a", "x")).seq;
            await writer.flush();
          };
          await addBlocks(blocks);
          return withStream(folder, { store: { readOnly: true } }, async (reader) => {
            const get = async (): Promise<void> => check((await reader.get(lastSeq))?.seq === lastSeq, "a stale read");
            return {
              one: await microsecondsAfter(() => addBlocks(1), get),
              three: await microsecondsAfter(() => addBlocks(3), get),
              append: await microsecondsAfter(addMessage, get),
            };
          });
        });
    const sizes = withTenth(Math.max(100, Math.ceil(run.settings.count / 250)));
    return compareSizes(
      run,
      mapBy(sizes, (blocks) => [`${named(blocks)} blocks`, trialOf(blocks)]),
      "A read-only `get`",
      `The newest message, read by a read-only store beside the writer. The median of ${CALLS} calls.`,
      { append: "After an append, µs", one: "After a seal, µs", three: "After three seals, µs" },
    );
  },
};

function stateOfMany(count: number): Trial {
  return async (folder) => {
    const data = Buffer.alloc(100, "x");
    const wanted = Math.ceil(count / 100);
    await withStream(folder, {}, async (stream) => {
      // The consumer's subject has as many messages at either size.
      await fillWith(stream, count, (at) => ({ subject: at % wanted === 1 ? "wanted" : `other.${at % 10_000}`, data }));
      await stream.seal();
    });
    return withStream(folder, {}, async (stream) => {
      const consumer = await stream.consumer("C", { subjects: ["wanted"] });
      let [pending, removed] = [(await stream.subjects("wanted")).get("wanted") ?? 0, 0];
      const addOne = (): Promise<unknown> => stream.append("wanted", data).then(() => pending++);
      const ofConsumer = async (): Promise<void> => check((await consumer.state()).pending === pending, "a bad count");
      const ofStream = async (): Promise<void> => check((await stream.state()).firstSeq > removed, "a bad firstSeq");
      return {
        consumer: await microsecondsAfter(addOne, ofConsumer),
        stream: await microsecondsAfter(() => stream.delete(++removed), ofStream),
      };
    });
  };
}

function stateOfLarge(payloadBytes: number): Trial {
  return async (folder) => {
    const setup = { stream: { maxMessageSize: payloadBytes } };
    const firstState = async (stream: Stream): Promise<number> =>
      millisecondsOf(async () => check((await stream.state()).firstTime !== undefined, "firstTime is missing"));
    const afterOpening = async (): Promise<number> => {
      const times: number[] = [];
      while (times.length < 9) times.push(await withStream(folder, {}, firstState));
      return 1000 * median(times);
    };
    const batch = [randomBytes(payloadBytes), "x"].map((data) => ({ subject: "a", data }));
    await withStream(folder, setup, (stream) => stream.appendBatch(batch));
    const active = await afterOpening();
    await withStream(folder, {}, (stream) => stream.seal());
    return { active, sealed: await afterOpening() };
  };
}

export const state: Suite = {
  names: ["state"],
  async run(run) {
    const { count } = run.settings;
    await compareSizes(
      run,
      mapBy(withTenth(count), (messages) => [`${named(messages)} messages`, stateOfMany(messages)]),
      "`state`",
      "The stream is asked after its first message is deleted, and a consumer of one subject after an append to that " +
        `subject. The median of ${CALLS} calls.`,
      { stream: "Of the stream, µs", consumer: "Of a filtered consumer, µs" },
    );
    await compareSizes(
      run,
      mapBy(withTenth(Math.min(64 * count, 2 ** 26)), (bytes) => [`${named(bytes)} bytes`, stateOfLarge(bytes)]),
      "`state` with a large first message",
      "The first call after an opening. The message is the first of a batch of two.",
      { active: "In the active block, µs", sealed: "In a sealed block, µs" },
    );
  },
};

export const listSubjects: Suite = {
  names: ["list-subjects"],
  async run(run) {
    const trialOf =
      (count: number): Trial =>
      async (folder) => {
        await withStream(folder, {}, (stream) =>
          fillWith(stream, count, (at) => ({ subject: `devices.d${at}.state`, data: "on" })),
        );
        const job = { folder, count };
        return { ...(await inChild("listSubjects", job)), ...(await inChild("growMap", job)) };
      };
    const sizes = withTenth(run.settings.count);
    const results = await run.interleave(mapBy(sizes, (count) => [`${named(count)} subjects`, trialOf(count)]));
    const method =
      "In a new process. A hold is the time between the ticks of a 1 ms timer. The engine copies a `Map` in one step " +
      "each time that it doubles, so the last column is the least that the longest hold can be.";
    run.report.table("`subjects()`", method, results, {
      list: "The call, ms",
      p99: "Hold, p99 ms",
      max: "Longest hold, ms",
      longest: "Longest `set` of a bare `Map`, ms",
    });
    for (const [name, figures] of Object.entries(results))
      run.report.limit(`Longest hold while listing ${name}, ms`, figures?.max, { atMost: 20 });
  },
};
