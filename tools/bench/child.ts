// Tasks that need a process of their own: node child.js TASK JOB. Prints the figures as JSON.

import { writeSync } from "node:fs";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { FileStore, type Stream, type StreamConfig } from "../../lib/index.js";
import { check } from "./checks.js";
import { type Figures, liveBytes, lookupRate, millisecondsOf, peakMegabytes, rateOf, scanRate } from "./measure.js";
import { STREAM, scanMessages, withStream } from "./stores/ours.js";
import { GENERATED, type Sample } from "./workloads.js";

export interface Job {
  folder: string;
  count: number;
  config?: StreamConfig;
}

/** Messages come round again after this many, so that the benchmark's own memory stays small. */
const POOL_SIZE = 40_000;
const BATCH_SIZE = 1000;

class Pool {
  private readonly samples = GENERATED.orders(POOL_SIZE);

  at(index: number): Sample {
    return this.samples[index % POOL_SIZE];
  }

  async appendTo(stream: Stream, count: number): Promise<void> {
    for (let done = 0; done < count; done += BATCH_SIZE) {
      const from = done % POOL_SIZE;
      await stream.appendBatch(this.samples.slice(from, from + Math.min(BATCH_SIZE, count - done)));
    }
  }

  /** What `appendTo` appended, to so many streams in turn. */
  *replay(count: number, streams = 1): Generator<Sample> {
    for (let index = 0; index < count * streams; index++) yield this.at(index % count);
  }
}

async function delayDuring(work: () => Promise<unknown>): Promise<{ p99: number; max: number }> {
  const histogram = monitorEventLoopDelay({ resolution: 1 });
  const tick = (): Promise<void> => new Promise((resolve) => setTimeout(resolve, 3));
  histogram.enable();
  // A delay is recorded only between two ticks, so work that never yields needs one on each side.
  await tick();
  await work();
  await tick();
  histogram.disable();
  return { p99: histogram.percentile(99) / 1e6, max: histogram.max / 1e6 };
}

const TASKS = {
  async write({ folder, count }: Job): Promise<Figures> {
    const pool = new Pool();
    const append = await withStream(folder, {}, (stream) =>
      rateOf(count, () => pool.appendTo(stream, count).then(() => stream.seal())),
    );
    return { append, writePeak: peakMegabytes() };
  },

  /** Dies as the last append resolves, with whatever sealing is under way. */
  writeAndDie({ folder, count }: Job): Promise<Figures> {
    return withStream(folder, {}, async (stream) => {
      await new Pool().appendTo(stream, count);
      writeSync(1, "{}");
      process.kill(process.pid, "SIGKILL");
      return {};
    });
  },

  open({ folder, count }: Job): Promise<Figures> {
    const start = performance.now();
    return withStream(folder, {}, async (stream) => {
      check((await stream.state()).messages === count, "the store opened with messages missing");
      return { open: performance.now() - start };
    });
  },

  read({ folder, count }: Job): Promise<Figures> {
    const pool = new Pool();
    return withStream(folder, {}, async (stream) => {
      const scan = await scanRate(pool.replay(count), (tally) => scanMessages(stream, tally));
      const readPeak = peakMegabytes();
      const get = await lookupRate(
        1000,
        count,
        (index) => stream.get(index + 1),
        (index) => pool.at(index),
      );
      return { scan, readPeak, get, getPeak: peakMegabytes() };
    });
  },

  delay({ folder, count }: Job): Promise<Figures> {
    const pool = new Pool();
    return withStream(folder, {}, async (stream) => {
      const writing = await delayDuring(() => pool.appendTo(stream, count).then(() => stream.seal()));
      const compacting = await delayDuring(async () => {
        await stream.update({ compaction: {} });
        await Promise.all([stream.compact(), pool.appendTo(stream, count >> 2)]);
      });
      check((await stream.state()).messages <= 10_000 + count / 4, "compaction left superseded messages");
      return { writeP99: writing.p99, writeMax: writing.max, compactP99: compacting.p99, compactMax: compacting.max };
    });
  },

  subjects({ folder, count, config }: Job): Promise<Figures> {
    const data = Buffer.from("on");
    const subjectOf = (index: number): string => `devices.d${index}.state`;
    return withStream(folder, { store: { cacheBytes: 2 ** 20 }, stream: config }, async (stream) => {
      const before = await liveBytes();
      for (let done = 0; done < count; done += BATCH_SIZE) {
        const length = Math.min(BATCH_SIZE, count - done);
        await stream.appendBatch(Array.from({ length }, (_, index) => ({ subject: subjectOf(done + index), data })));
      }
      await stream.seal();
      check((await stream.last(subjectOf(0)))?.seq === 1, "the first subject was not found");
      return { bytes: ((await liveBytes()) - before) / count };
    });
  },

  /** The store holds `count` messages, each on a subject of its own. */
  listSubjects({ folder, count }: Job): Promise<Figures> {
    return withStream(folder, {}, async (stream) => {
      let list = 0;
      const { max, p99 } = await delayDuring(async () => {
        list = await millisecondsOf(async () =>
          check((await stream.subjects()).size === count, "a subject is missing"),
        );
      });
      return { list, p99, max };
    });
  },

  /** The longest `set` while a bare Map grows, which no function that returns so large a Map can avoid. */
  async growMap({ count }: Job): Promise<Figures> {
    const map = new Map<string, number>();
    let longest = 0;
    for (const subject of Array.from({ length: count }, (_, index) => ["devices", index, "state"].join("."))) {
      const start = performance.now();
      map.set(subject, 1);
      longest = Math.max(longest, performance.now() - start);
    }
    return { longest };
  },

  async streams({ folder, count }: Job): Promise<Figures> {
    const pool = new Pool();
    const each = Math.ceil(count / 1000);
    const store = await FileStore.open(folder);
    const streams: Stream[] = [];
    const create = await rateOf(1000, async () => {
      while (streams.length < 1000) streams.push(await store.stream(`${STREAM}_${streams.length}`));
    });
    const append = await rateOf(1000 * each, async () => {
      for (const stream of streams) await pool.appendTo(stream, each);
    });
    const scan = await scanRate(pool.replay(each, 1000), async (tally) => {
      for (const stream of streams) await scanMessages(stream, tally);
    });
    await store.close();
    return { create, append, scan, peak: peakMegabytes() };
  },
};

export type TaskName = keyof typeof TASKS;

console.log(JSON.stringify(await TASKS[process.argv[2] as TaskName](JSON.parse(process.argv[3]))));
