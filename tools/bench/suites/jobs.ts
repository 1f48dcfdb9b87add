// Job queues: a pool of workers against plainjob, and due jobs beside many that are delayed or backed off.

import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Consumer, Stream } from "../../../lib/index.js";
import { check } from "../checks.js";
import { type Figures, liveBytes, millisecondsOf, rateOf } from "../measure.js";
import type { Suite, Trial } from "../run.js";
import { requirePeer } from "../stores/embedded.js";
import { BASELINE, OURS, type Setup, storeIn, withStream } from "../stores/ours.js";

const HANDLERS = 32;
const LISTINGS = 50;
const QUEUE = { stream: { retention: "workqueue" } } as const;
const HOUR_MS = 3_600_000;
const PLAINJOB = "plainjob";

const payloadOf = (number: number): object => ({ number, to: `user${number}@example.com`, template: "welcome" });
const counted = (count: number): string => count.toLocaleString("en-US");

async function submit(stream: Stream, count: number, isDelayed = false): Promise<void> {
  for (let done = 0; done < count; done += 1000) {
    const jobs = Array.from({ length: Math.min(1000, count - done) }, (_, at) => ({
      subject: "jobs.mail",
      data: JSON.stringify(payloadOf(done + at)),
      // The delays are in no order, which is the harder case.
      delayMs: isDelayed ? HOUR_MS + (((done + at) * 7919) % HOUR_MS) : undefined,
    }));
    await stream.appendBatch(jobs);
  }
}

/** Submits jobs that are due, and returns how many a second the handlers finish, until the last ack is durable. */
export async function workRate(stream: Stream, consumer: Consumer, count: number): Promise<number> {
  await submit(stream, count);
  const before = (await stream.state()).messages;
  const [stop, done] = [new AbortController(), new Set<number>()];
  const rate = await rateOf(count, () =>
    consumer.work(
      async (job) => {
        if (done.add(job.json<{ number: number }>().number).size === count) stop.abort();
      },
      { concurrency: HANDLERS, signal: stop.signal },
    ),
  );
  check((await stream.state()).messages === before - count, "blkstore did not remove exactly the jobs that were done");
  return rate;
}

function plainjobTrial(count: number): Trial {
  return async (folder) => {
    const { better, defineQueue, defineWorker, JobStatus } = await import(
      pathToFileURL(requirePeer.resolve(PLAINJOB)).href
    );
    const database = new (requirePeer("better-sqlite3"))(join(folder, "jobs.db"));
    const logger = { error: console.error, warn() {}, info() {}, debug() {} };
    const queue = defineQueue({ connection: better(database), logger });
    // It sets NORMAL, under which a power cut can bring back jobs that were done.
    database.pragma("synchronous = FULL");
    queue.addMany(
      "mail",
      Array.from({ length: count }, (_, number) => payloadOf(number)),
    );
    const done = new Set<number>();
    const handle = async (job: { data: string }): Promise<void> => {
      if (done.add(JSON.parse(job.data).number).size === count) for (const worker of workers) void worker.stop();
    };
    const workers = Array.from({ length: HANDLERS }, () =>
      defineWorker("mail", handle, { queue, logger, pollIntervall: 1 }),
    );
    const rate = await rateOf(count, () => Promise.all(workers.map((worker) => worker.start())));
    check(queue.countJobs({ status: JobStatus.Done }) === count, "plainjob did not finish every job");
    queue.close();
    return { rate };
  };
}

export const work: Suite = {
  names: ["work"],
  async run(run) {
    const count = Math.ceil(run.settings.count / 50);
    const { baseline } = run.settings;
    const trialOf =
      (setup: Setup): Trial =>
      (folder) =>
        withStream(folder, setup, async (stream) => ({
          rate: await workRate(stream, await stream.consumer("c"), count),
        }));
    const results = await run.interleave({
      [OURS]: trialOf(QUEUE),
      [BASELINE]: baseline === undefined ? undefined : trialOf({ ...QUEUE, Store: await storeIn(baseline) }),
      [PLAINJOB]: run.settings.peers.includes(PLAINJOB) ? plainjobTrial(count) : undefined,
    });
    const method =
      `${counted(count)} small jobs and ${HANDLERS} handlers that only parse them. Both stores sync the claim and ` +
      "the completion of every job; plainjob runs with `synchronous = FULL`.";
    run.report.table("Working a queue", method, results, { rate: "Jobs a second" });
    const [measure, rate] = [`\`work\` with ${HANDLERS} handlers`, results[OURS]?.rate];
    run.report.ratio(measure, rate, PLAINJOB, results[PLAINJOB]?.rate, { atLeast: 3 });
    if (baseline) run.report.ratio(measure, rate, BASELINE, results[BASELINE]?.rate, { atLeast: 1 });
  },
};

function delayedTrial(delayed: number, due: number): Trial {
  return async (folder): Promise<Figures> => {
    const before = await liveBytes();
    const figures: Figures = {};
    /** Returns how long a consumer takes to find that nothing is due, and notes the most memory held after that. */
    const look = async (consumer: Consumer): Promise<number> => {
      const ms = await millisecondsOf(async () => check((await consumer.fetch()).length === 0, "a job came early"));
      figures.megabytes = Math.max(figures.megabytes ?? 0, ((await liveBytes()) - before) / 1e6);
      return ms;
    };
    await withStream(folder, QUEUE, async (stream) => {
      await submit(stream, delayed, true);
      await stream.seal();
      const consumer = await stream.consumer("c");
      figures.firstLook = await look(consumer);
      figures.rate = await workRate(stream, consumer, due);
    });
    await withStream(folder, QUEUE, async (stream) => {
      const consumer = await stream.consumer("c");
      figures.reopenedLook = await look(consumer);
      check((await consumer.state()).delayed === delayed, "a delayed job was lost");
      const deliverAt = Date.now() + 100;
      await stream.append("jobs.mail", "", { deliverAt });
      await consumer.fetch({ waitMs: 5000 });
      figures.lateness = Date.now() - deliverAt;
    });
    return figures;
  };
}

export const delayedJobs: Suite = {
  names: ["delayed"],
  async run(run) {
    const { count } = run.settings;
    const [due, tenth] = [Math.ceil(count / 50), Math.ceil(count / 10)];
    const [none, all] = ["None delayed", `${counted(count)} delayed`];
    const results = await run.interleave({
      [none]: delayedTrial(0, due),
      [`${counted(tenth)} delayed`]: delayedTrial(tenth, due),
      [all]: delayedTrial(count, due),
    });
    const method =
      `${counted(due)} due jobs and ${HANDLERS} handlers, behind jobs that are delayed by one to two hours. The first ` +
      "fetch reads past those once. Memory is the heap and the buffers that the open store holds, its cache included.";
    const columns = {
      rate: "Due jobs a second",
      megabytes: "Memory, MB",
      firstLook: "First fetch, ms",
      reopenedLook: "First fetch after reopening, ms",
      lateness: "Lateness of a delayed job, ms",
    };
    run.report.table("Delayed jobs", method, results, columns);
    run.report.limit(`Memory with ${all}, MB`, results[all]?.megabytes, { atMost: 100 });
    run.report.limit(columns.lateness, results[all]?.lateness, { atMost: 50 });
    run.report.ratio(`Due jobs with ${all}`, results[all]?.rate, none, results[none]?.rate, { atLeast: 0.8 });
  },
};

function listingTrial(waiting: number): Trial {
  const firstHundred = async (consumer: Consumer): Promise<number> => {
    const ms = await millisecondsOf(async () => {
      for (let round = 0; round < LISTINGS; round++) {
        let count = 0;
        for await (const { seq } of consumer.unsettled({ limit: 100 })) check(seq === ++count, "a job is not listed");
        check(count === 100, "the list is short");
      }
    });
    return ms / LISTINGS;
  };
  return (folder) =>
    withStream(folder, QUEUE, async (stream) => {
      await submit(stream, waiting, true);
      await stream.seal();
      const consumer = await stream.consumer("c");
      const unread = await firstHundred(consumer);
      await consumer.fetch();
      return { unread, passed: await firstHundred(consumer) };
    });
}

export const listing: Suite = {
  names: ["listing"],
  async run(run) {
    const [fewest, most] = [1000, Math.max(run.settings.count, 2000)];
    const [few, many] = [fewest, most].map((count) => `${counted(count)} delayed`);
    const results = await run.interleave({ [few]: listingTrial(fewest), [many]: listingTrial(most) });
    const method = `The first 100 of \`unsettled()\` in sealed blocks; the mean of ${LISTINGS} calls.`;
    const columns = { unread: "Before any fetch, ms", passed: "After a fetch has passed them, ms" };
    run.report.table("Listing jobs", method, results, columns);
    run.report.ratio(`Listing 100 of ${many}, ms`, results[many]?.passed, few, results[few]?.passed, { atMost: 2 });
  },
};

function backedOffTrial(backedOff: number, due: number): Trial {
  return (folder) =>
    withStream(folder, QUEUE, async (stream) => {
      const consumer = await stream.consumer("c", { maxAckPending: backedOff + 10 });
      await submit(stream, 4 * backedOff);
      for (let jobs = await consumer.fetch({ max: 1000 }); jobs.length > 0; jobs = await consumer.fetch({ max: 1000 }))
        await Promise.all(jobs.map((job) => (job.seq % 4 === 1 ? job.nak(HOUR_MS) : job.ack())));
      check((await consumer.state()).retrying === backedOff, "the jobs are not backed off");
      return { rate: await workRate(stream, consumer, due) };
    });
}

export const backedOff: Suite = {
  names: ["backed-off"],
  async run(run) {
    const [due, most] = [Math.ceil(run.settings.count / 200), Math.ceil(run.settings.count / 100)];
    const tenth = Math.ceil(most / 10);
    const [few, many] = [tenth, most].map((count) => `${counted(count)} backed off`);
    const results = await run.interleave({ [few]: backedOffTrial(tenth, due), [many]: backedOffTrial(most, due) });
    const method = `${counted(due)} jobs through the ten places that \`maxAckPending\` leaves beside jobs that wait an hour.`;
    run.report.table("A queue with jobs backed off", method, results, { rate: "Jobs a second" });
    run.report.ratio(`Jobs with ${many}`, results[many]?.rate, few, results[few]?.rate, { atLeast: 0.8 });
  },
};
