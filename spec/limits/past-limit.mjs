// Goes past the limits that are named on the command line, and prints how each was refused. Tests run it on a small heap.

import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { FileStore } from "../../dist/lib/index.js";

const MiB = 1024 * 1024;
const tiny = { subject: "a", data: "x" };

/** Makes calls without awaiting them until one is refused, and waits for the answers to all of them. */
async function flood(call, yieldToDisk = false) {
  let [refusal, calls, answers, successes] = [undefined, 0, 0, 0];
  const succeed = () => {
    answers++;
    successes++;
  };
  const fail = (error) => {
    answers++;
    if (!refusal || error.code !== "BACKPRESSURE") refusal = error;
  };
  while (!refusal) {
    call().then(succeed, fail);
    if (++calls % 1000 === 0) await null;
    if (yieldToDisk && calls % 50_000 === 0) await sleep(0);
  }
  while (answers < calls) await sleep(10);
  throw successes < 10_000 ? new Error(`Only ${successes} calls were accepted`) : refusal;
}

/** Appends batches of distinct messages until one is refused. */
async function fillWith(stream, make, batch = 10_000) {
  for (let at = 0; ; at += batch) await stream.appendBatch(Array.from({ length: batch }, (_, i) => make(at + i)));
}

const CASES = {
  name: (_, store) => store.stream("n".repeat(20 * MiB)),
  consumerName: (stream) => stream.consumer("n".repeat(20 * MiB)),
  subject: (stream) => stream.append("a.".repeat(10 * MiB), "x"),
  filter: (stream) => stream.last("*.".repeat(10 * MiB)),
  data: (stream) => stream.append("a", Buffer.alloc(8 * MiB + 1)),
  key: (stream) => stream.append("a", "", { key: "k".repeat(8 * MiB + 1) }),
  headerValues: (stream) => stream.append("a", "", { headers: { h: Array(3e6).fill("v") } }),
  headerName: (stream) => stream.append("a", "", { headers: { [`${"h".repeat(4 * MiB)} `]: "v" } }),
  headerLineBreak: (stream) => stream.append("a", "", { headers: { h: `${"v".repeat(4 * MiB)}\n` } }),
  maxMessageSize: (stream) => stream.update({ maxMessageSize: 64 * MiB + 1 }),
  id: (stream) => stream.append("a", "x", { id: "i".repeat(20 * MiB) }),
  batchId: (stream) => stream.appendBatch([tiny], { id: "i".repeat(1025) }),
  batchOfLarge: (stream) => stream.appendBatch(Array(100).fill({ subject: "a", data: Buffer.alloc(8 * MiB) })),
  batchOfTiny: (stream) => stream.appendBatch(Array(5e6).fill(tiny)),
  batchPastHeap: (stream) => stream.appendBatch(Array(2e6).fill(tiny)),
  restore: (stream) =>
    stream.restore(
      Array.from({ length: 400_000 }, (_, at) => ({ seq: at + 1, timestamp: 1, subject: "a", data: "x" })),
    ),
  async batchPastDiskCap(stream) {
    await stream.update({ maxDiskBytes: MiB });
    await stream.appendBatch(Array(40_000).fill(tiny));
  },
  blockSize: (stream) => stream.update({ blockSize: 64 * MiB + 1 }),
  maxDiskBytes: (stream) => stream.update({ maxDiskBytes: 64 * 1024 - 1 }),
  appends: (stream) => flood(() => stream.append("a", "x")),
  async sends(stream) {
    const producer = await stream.producer();
    await flood(() => producer.send("a", "x"));
  },
  appendsWhileWriting: (stream) => flood(() => stream.append("a", "x"), true),
  appendsWithIds(stream) {
    let id = 0;
    return flood(() => stream.append("a", "x", { id: `${id++}` }));
  },
  deletes: (stream) => flood(() => stream.delete(1)),
  async manyStreams(_, store) {
    const streams = await Promise.all(Array.from({ length: 10 }, (_, at) => store.stream(`S${at}`)));
    let at = 0;
    await flood(() => streams[at++ % 10].append("a", "x"));
  },
  async manyProducers(stream) {
    const producers = await Promise.all(Array.from({ length: 10 }, () => stream.producer()));
    let at = 0;
    await flood(() => producers[at++ % 10].send("a", "x"));
  },
  /** The largest batch that is accepted has to be stored and sealed too. */
  async largestBatch(stream) {
    for (let count = 50_000; ; count = Math.ceil(1.25 * count)) {
      await stream.appendBatch(Array.from({ length: count }, (_, at) => ({ ...tiny, id: `${count}-${at}` })));
      await stream.seal();
    }
  },
  /** Compaction refuses nothing: with less room for keys, it takes more passes. */
  async compactions(_, store) {
    const streams = await Promise.all(Array.from({ length: 6 }, (_, at) => store.stream(`S${at}`)));
    const keyed = (at) => ({ ...tiny, key: `${at}`.padEnd(1000, "-") });
    for (const stream of streams) {
      for (let at = 0; at < 45_000; at += 1000)
        await stream.appendBatch(Array.from({ length: 1000 }, (_, i) => keyed(at + i)));
    }
    await Promise.all(streams.map((stream) => stream.update({ compaction: {} }).then(() => stream.compact())));
    return "compacted";
  },
  async subjects(stream) {
    const padding = "s".repeat(1000);
    for (let at = 0; at < 200_000; at += 1000)
      await stream.appendBatch(
        Array.from({ length: 1000 }, (_, i) => ({ subject: `${at + i}.${padding}`, data: "x" })),
      );
    await stream.subjects();
  },
  ids: (stream) => fillWith(stream, (at) => ({ subject: "a", data: "x", id: at.toString(36) })),
  longIds: (stream) => fillWith(stream, (at) => ({ ...tiny, id: `${at}`.padEnd(1024, "-") }), 1000),
};

const [folder, ...names] = process.argv.slice(2);
const outcomes = {};
for (const name of names) {
  // The clock stands still, so that no id leaves its window.
  const store = await FileStore.open(join(folder, name), { now: () => 1000 });
  const stream = await store.stream("S");
  outcomes[name] = await CASES[name](stream, store).catch((error) => error.code ?? error.message);
  await store.close();
}
console.log(JSON.stringify(outcomes));
