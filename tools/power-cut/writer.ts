// Appends, removes, compacts and consumes until it is killed, and reports each promise that the store makes.

import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Stream } from "../../lib/api/stream.js";
import { FileStore } from "../../lib/index.js";
import { batchEnd, messageAt, type Report, type Settings, STREAMS, type StreamName, storeOptions } from "./workload.js";

const LOG_KEEPS = 1500;

const settings: Settings = JSON.parse(process.argv[2]);
const onInterval = settings.syncMode === "interval";
const below = (limit: number): number => Math.floor(Math.random() * limit);

// Not process.stdout, which may still hold a report when the process dies.
function report(...line: Report): void {
  writeSync(1, `${JSON.stringify(line)}\n`);
}

async function keepAppending(stream: Stream, name: StreamName): Promise<never> {
  let next = (await stream.state()).lastSeq + 1;
  const appendNext = async (): Promise<void> => {
    const [first, last] = [next, batchEnd(next)];
    next = last + 1;
    const batch = Array.from({ length: last - first + 1 }, (_, index) => messageAt(name, first + index));
    const { subject, data, key } = batch[0];
    await (first === last ? stream.append(subject, data, { key }) : stream.appendBatch(batch));
    if (!onInterval) report("stored", name, first, last);
  };
  for (;;) {
    await Promise.all(Array.from({ length: 1 + below(6) }, appendNext));
    if (onInterval && below(4) === 0) {
      await stream.flush();
      report("stored", name, 1, next - 1);
    }
    await sleep(name === "JOBS" ? 10 : below(2));
  }
}

async function keepRemoving(log: Stream): Promise<never> {
  const remove = async (first: number, last: number, call: () => Promise<unknown>): Promise<void> => {
    report("removing", "LOG", first, last);
    await call();
    report("removed", "LOG", first, last);
  };
  for (;;) {
    await sleep(below(10));
    const { firstSeq, lastSeq, messages } = await log.state();
    if (messages === 0) continue;
    const seq = firstSeq + below(lastSeq - firstSeq + 1);
    await remove(seq, seq, () => log.delete(seq, { erase: below(8) === 0 }));
    const beforeSeq = lastSeq - LOG_KEEPS;
    if (beforeSeq > firstSeq) await remove(firstSeq, beforeSeq - 1, () => log.purge({ beforeSeq }));
    if (below(10) === 0) await log.reclaim();
  }
}

async function keepCompacting(table: Stream): Promise<never> {
  for (;;) {
    await sleep(below(100));
    await table.compact();
  }
}

async function keepWorking(jobs: Stream): Promise<never> {
  const consumer = await jobs.consumer("workers", { ackWaitMs: 100 });
  for (;;) {
    const acks = (await consumer.fetch({ max: 200, waitMs: 1000 })).map(async (job) => {
      report("delivered", "JOBS", job.seq, job.seq);
      await job.ack();
      report("acked", "JOBS", job.seq, job.seq);
    });
    await Promise.all(acks);
  }
}

// These blocks are too small to prove busy, so they are given their zeroed tails early.
const store = await FileStore.open(settings.folder, storeOptions(settings), { busyCommits: 3 });
const open = (name: StreamName): Promise<Stream> => store.stream(name, STREAMS[name]);
const [log, table, jobs] = await Promise.all([open("LOG"), open("TABLE"), open("JOBS")]);
await Promise.all([
  keepAppending(log, "LOG"),
  keepAppending(table, "TABLE"),
  keepAppending(jobs, "JOBS"),
  keepRemoving(log),
  keepCompacting(table),
  keepWorking(jobs),
]);
