// Measures what waiting followers and consumers add to the cost of an append.

import { FileStore, type Stream } from "../../../lib/index.js";
import { check } from "../checks.js";
import { type Figures, rateWithin } from "../measure.js";
import type { Suite, Trial } from "../run.js";

const SUBJECT = "room.main";
const DATA = Buffer.alloc(200, "message");
const NONE = "Nobody waiting";

/** Starts readers that count what they are given, and returns their loops, which end when the store closes. */
type StartReaders = (stream: Stream, count: () => void) => Promise<Promise<void>[]>;

async function drain(messages: AsyncIterable<unknown>, count: () => void): Promise<void> {
  for await (const _ of messages) count();
}

const following =
  (readers: number, filterOf: (id: number) => string): StartReaders =>
  async (stream, count) =>
    Array.from({ length: readers }, (_, id) => drain(stream.read({ follow: true, subjects: filterOf(id) }), count));

const consuming =
  (readers: number): StartReaders =>
  async (stream, count) => {
    const loops: Promise<void>[] = [];
    for (let id = 0; id < readers; id++)
      loops.push(drain((await stream.consumer(`c${id}`, { subjects: [`room.${id}`] })).consume(), count));
    return loops;
  };

/** `matching` readers are given each message, and the next append waits until all of them have it. */
function trial(durationMs: number, start: StartReaders, matching = 0): Trial {
  return async (folder): Promise<Figures> => {
    const store = await FileStore.open(folder);
    const stream = await store.stream("ROOMS");
    let [given, appended, allHaveIt] = [0, 0, (): void => {}];
    const loops = await start(stream, () => {
      if (++given === appended * matching) allHaveIt();
    });
    const step = async (): Promise<void> => {
      const delivered = matching > 0 && new Promise<void>((resolve) => (allHaveIt = resolve));
      appended++;
      await stream.append(SUBJECT, DATA);
      await delivered;
    };
    await rateWithin(durationMs / 2, step);
    globalThis.gc?.();
    const [cpuBefore, { cache: before }] = [process.cpuUsage(), await store.stats()];
    const { rate, steps } = await rateWithin(durationMs, step);
    const [{ user, system }, { cache: after }] = [process.cpuUsage(cpuBefore), await store.stats()];
    check(given === appended * matching, "the readers were not given exactly their matches");
    await store.close();
    await Promise.all(loops);
    return { time: 1e6 / rate, cpu: (user + system) / steps, misses: (after.misses - before.misses) / steps };
  };
}

export const followers: Suite = {
  names: ["followers"],
  async run(run) {
    const { durationMs, report } = run;
    const many = Math.ceil(run.settings.count / 100);
    const [some, few] = [Math.ceil(many / 10), Math.ceil(many / 100)];
    const named = (readers: number, what: string): string => `${readers.toLocaleString("en-US")} ${what}`;
    const elsewhere = (id: number): string => (id % 2 ? `room.${id}` : `*.${id}.>`);
    const others: Record<string, Trial> = {};
    for (const readers of [some, many])
      others[named(readers, "followers of other subjects")] = trial(durationMs, following(readers, elsewhere));
    for (const readers of [few, some])
      others[named(readers, "consumers of other subjects")] = trial(durationMs, consuming(readers));
    const same: Record<string, Trial> = {};
    for (const readers of [few, some])
      same[named(readers, "followers of its subject")] = trial(
        durationMs,
        following(readers, () => SUBJECT),
        readers,
      );

    const results = await run.interleave({ [NONE]: trial(durationMs, async () => []), ...others, ...same });
    const method =
      "One durable append of 200 bytes at a time, until every follower that it matches has the message. A cache miss " +
      "is one read and one decode.";
    const columns = { time: "µs an append", cpu: "µs of CPU", misses: "Cache misses an append" };
    report.table("An append beside waiting readers", method, results, columns);
    for (const name of Object.keys(others))
      report.ratio(`An append beside ${name}, µs`, results[name]?.time, "nobody", results[NONE]?.time, { atMost: 2 });
    for (const name of Object.keys(same))
      report.limit(`Reads and decodes of an append for ${name}`, results[name]?.misses, { atMost: 1 });
  },
};
