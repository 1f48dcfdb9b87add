// What an archive on S3 costs: in requests and bytes, in the rate of appends, and beside Litestream.

import { randomBytes } from "node:crypto";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { paginateListObjectsV2 } from "@aws-sdk/client-s3";
import { archive } from "../../../lib/archive/index.js";
import { FileStore, type Stream } from "../../../lib/index.js";
import { check } from "../checks.js";
import { millisecondsOf, rateOf, rateWithin, scanRate, sum, waitFor } from "../measure.js";
import { BUCKET, clientOf, environmentOf, S3_PROGRAMS, startMeter, startMinio } from "../minio.js";
import { outputOf } from "../programs.js";
import { ROOT, type Run, type Suite, type Trial } from "../run.js";
import { type ArchivedOpener, hasLitestream, litestream } from "../stores/litestream.js";
import { fill, fillWith, OURS, STREAM, scanBatches, withStream } from "../stores/ours.js";
import { batchesOf, type Sample } from "../workloads.js";

const STEADY_RATE = 5000;
const LITESTREAM = "Litestream";

/** Follows with the default options, and resolves after the first snapshot. */
async function follow(store: FileStore, endpoint: string, prefix: string): Promise<Following> {
  const [client, controller] = [clientOf(endpoint), new AbortController()];
  const following: Following = {
    snapshots: 0,
    stop: async () => {
      controller.abort();
      await ended.finally(() => client.destroy());
    },
  };
  let onFirst = (): void => {};
  const onSnapshot = (): void => {
    following.snapshots++;
    onFirst();
  };
  const place = { url: `s3://${BUCKET}/${prefix}`, client };
  const ended = archive(store, place, { follow: true, signal: controller.signal, onSnapshot });
  await Promise.race([ended, new Promise<void>((resolve) => (onFirst = resolve))]);
  return following;
}

interface Following {
  snapshots: number;
  stop(): Promise<void>;
}

async function smallAppend(run: Run, server: string): Promise<void> {
  const trial: Trial = async (folder) => {
    const [store, meter] = [await FileStore.open(folder), await startMeter(server)];
    const stream = await store.stream(STREAM);
    await fillWith(stream, Math.ceil(run.settings.count / 4), () => ({ subject: "blob", data: randomBytes(4000) }));
    await stream.seal();
    const following = await follow(store, meter.endpoint, basename(folder));
    const [bytes, requests]: number[][] = [[], []];
    for (const { subject, data } of run.samples.slice(0, Math.ceil(run.durationMs / 50))) {
      const { snapshots } = following;
      meter.bytes = meter.requests = 0;
      await stream.append(subject, data);
      await waitFor("A snapshot", () => following.snapshots > snapshots);
      bytes.push(meter.bytes);
      requests.push(meter.requests);
    }
    meter.requests = 0;
    await sleep(1000 + 2 * run.durationMs);
    const [idle, megabytes] = [meter.requests, (await stream.usage()).diskBytes / 1e6];
    await following.stop();
    await store.close();
    meter.stop();
    return { megabytes, bytes: Math.max(...bytes), requests: Math.max(...requests), idle };
  };
  const results = await run.interleave({ [OURS]: trial }, 1);
  const method =
    "A store of random payloads follows to MinIO. Single messages are appended, and the costliest snapshot counts. One round.";
  const columns = { megabytes: "Store, MB", bytes: "Bytes uploaded", requests: "Requests", idle: "Requests when idle" };
  run.report.table("A snapshot after one small append", method, results, columns);
  run.report.limit("Bytes of a snapshot after one small append", results[OURS]?.bytes, { atMost: 16_383 });
  run.report.limit("Requests of that snapshot", results[OURS]?.requests, { atMost: 3 });
  run.report.limit("Requests of an idle archive", results[OURS]?.idle, { atMost: 0 });
}

async function appendRate(run: Run, server: string): Promise<void> {
  const { samples } = run;
  const trialOf =
    (follows: boolean): Trial =>
    async (folder) => {
      const store = await FileStore.open(folder);
      const stream = await store.stream(STREAM);
      const following = follows ? await follow(store, server, basename(folder)) : undefined;
      const { rate: single } = await rateWithin(3 * run.durationMs, (at) =>
        append(stream, samples[at % samples.length]),
      );
      const batch = await rateOf(samples.length, () => fill(stream, samples));
      await following?.stop();
      await store.close();
      return { single, batch };
    };
  const results = await run.interleave({ Alone: trialOf(false), Following: trialOf(true) });
  const columns = { batch: "Batches of 1,000", single: "One at a time" };
  const method = `Messages a second, on ${run.describe()}. MinIO shares the cores and the disk.`;
  run.report.table("Appends while an archive follows", method, results, columns);
  for (const [name, heading] of Object.entries(columns))
    run.report.ratio(`${heading}, following`, results.Following?.[name], "alone", results.Alone?.[name], {
      atLeast: 0.8,
    });
}

function append(stream: Stream, { subject, data }: Sample): Promise<unknown> {
  return stream.append(subject, data);
}

const ours: ArchivedOpener = async (folder, endpoint, prefix) => {
  const [store, restored] = [await FileStore.open(join(folder, "store")), join(folder, "restored")];
  const stream = await store.stream(STREAM);
  const following = await follow(store, endpoint, prefix);
  const command = ["--no-warnings", join(ROOT, "tools/blkstore"), "restore", `s3://${BUCKET}/${prefix}`, restored];
  return {
    appendBatch: (samples) => stream.appendBatch(samples),
    close: () => following.stop().finally(() => store.close()),
    restore: (server) => outputOf(process.execPath, command, { env: environmentOf(server) }),
    scanRestored: (tally) => withStream(restored, {}, (copy) => scanBatches(copy, tally)),
  };
};

async function bytesUnder(server: string, prefix: string): Promise<number> {
  const client = clientOf(server);
  let bytes = 0;
  for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket: BUCKET, Prefix: `${prefix}/` }))
    bytes += sum(Contents.map(({ Size = 0 }) => Size));
  client.destroy();
  return bytes;
}

async function besideLitestream(run: Run, server: string, samples: Sample[], rate?: number): Promise<void> {
  const trialOf =
    (open: ArchivedOpener): Trial =>
    async (folder) => {
      const [meter, prefix] = [await startMeter(server), basename(folder)];
      const store = await open(folder, meter.endpoint, prefix);
      let due = performance.now();
      for (const batch of batchesOf(samples, rate ? 100 : 1000)) {
        await store.appendBatch(batch);
        due += rate ? (1000 * batch.length) / rate : 0;
        // The meter needs a turn, which SQLite does not give it.
        await (due > performance.now() ? sleep(due - performance.now()) : new Promise(setImmediate));
      }
      await store.close();
      meter.stop();
      const restore = await millisecondsOf(() => store.restore(server));
      await scanRate(samples, (tally) => store.scanRestored(tally));
      check(meter.bytes > 0, "the meter saw no upload");
      const kept = (await bytesUnder(server, prefix)) / 1e6;
      return { uploaded: meter.bytes / 1e6, requests: meter.requests, kept, restore };
    };
  const hasPeer = hasLitestream && run.settings.peers.includes("better-sqlite3");
  const results = await run.interleave(
    { [OURS]: trialOf(ours), [LITESTREAM]: hasPeer ? trialOf(litestream) : undefined },
    1,
  );
  const pace = rate ? `at ${rate.toLocaleString("en-US")} a second` : "at full speed";
  const method = `${run.describe(samples.length)} go to MinIO with default settings, but SQLite makes no checkpoint. The restore is the whole command. One round.`;
  const columns = { uploaded: "Uploaded, MB", kept: "Kept, MB", restore: "Restore, ms" };
  run.report.table(`Archiving ${pace}`, method, results, { ...columns, requests: "Requests" });
  for (const [name, heading] of Object.entries(columns))
    run.report.ratio(`${heading}, ${pace}`, results[OURS]?.[name], LITESTREAM, results[LITESTREAM]?.[name], {
      atMost: 0.5,
    });
}

const MEASURES: Record<string, (run: Run, server: string) => Promise<void>> = {
  archive: smallAppend,
  "archive-appends": appendRate,
  "archive-bulk": (run, server) => besideLitestream(run, server, run.samples),
  "archive-steady": (run, server) =>
    besideLitestream(run, server, run.samples.slice(0, Math.ceil(run.samples.length / 5)), STEADY_RATE),
};

export const archiving: Suite = {
  names: Object.keys(MEASURES),
  async run(run) {
    if (!S3_PROGRAMS) return console.error("The archive is left out: BLKSTORE_S3 names no folder with minio in it.");
    const server = await startMinio(run.settings.scratch);
    for (const [name, measure] of Object.entries(MEASURES)) if (run.wants(name)) await measure(run, server.endpoint);
    await server.stop();
  },
};
