// What it costs to be a client of a shared store rather than its holder, and how long a takeover lasts.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { FileStore, type Stream } from "../../../lib/index.js";
import { check } from "../checks.js";
import { keepInFlight, millisecondsOf, rateOf, scanRate } from "../measure.js";
import type { Run, Suite, Trial } from "../run.js";
import { startNats } from "../stores/nats.js";
import { STREAM, scanBatches } from "../stores/ours.js";
import { batchesOf, type Sample } from "../workloads.js";
import { workRate } from "./jobs.js";

const NATS = "`@nats-io/jetstream`";

/** The samples of each measure. The warm-up lets both processes compile their code first. */
function sharesOf({ samples }: Run): Record<"warmUp" | "batch" | "inFlight" | "single", Sample[]> {
  const first = (share: number): Sample[] => samples.slice(0, Math.ceil(samples.length * share));
  return { warmUp: first(0.02), batch: first(0.5), inFlight: first(0.2), single: first(0.004) };
}

export async function startHolder(folder: string): Promise<ChildProcess> {
  const script = fileURLToPath(new URL("../holder.js", import.meta.url));
  const holder = spawn(process.execPath, [script, folder], { stdio: ["pipe", "pipe", "inherit"] });
  await once(holder.stdout, "data");
  return holder;
}

async function appendBatches(stream: Stream, samples: Sample[]): Promise<void> {
  for (const batch of batchesOf(samples)) await stream.appendBatch(batch);
}

/** Each sample's subject is a key. */
async function putRate(store: FileStore, samples: Sample[]): Promise<number> {
  const bucket = await store.bucket("bench");
  const rate = await rateOf(samples.length, () =>
    keepInFlight(samples, ({ subject, data }) => bucket.put(subject, data)),
  );
  const { subject, data } = samples[samples.length - 1];
  const entry = await bucket.get(subject);
  check(entry?.revision === samples.length && data.equals(entry.data), "a put was lost");
  return rate;
}

function trialOf(run: Run, role: "not shared" | "holder" | "client"): Trial {
  const { warmUp, batch, inFlight, single } = sharesOf(run);
  return async (folder) => {
    const holder = role === "client" ? await startHolder(folder) : undefined;
    const store = await FileStore.open(folder, { shared: role !== "not shared" });
    const stream = await store.stream(STREAM);
    const append = ({ subject, data }: Sample): Promise<unknown> => stream.append(subject, data);
    await appendBatches(stream, warmUp);
    await keepInFlight(warmUp, append);
    const queue = await store.stream("JOBS", { retention: "workqueue" });
    const figures = {
      single: await rateOf(single.length, async () => {
        for (const sample of single) await append(sample);
      }),
      batch: await rateOf(batch.length, () => appendBatches(stream, batch)),
      inFlight: await rateOf(inFlight.length, () => keepInFlight(inFlight, append)),
      scan: await scanRate([warmUp, warmUp, single, batch, inFlight].flat(), (tally) => scanBatches(stream, tally)),
      puts: await putRate(store, inFlight),
      jobs: await workRate(queue, await queue.consumer("c"), warmUp.length),
    };
    const takeover = holder && (await millisecondsOf(() => holder.kill("SIGKILL") && append(single[0])));
    await store.close();
    return { ...figures, takeover };
  };
}

function natsTrial(run: Run): Trial | undefined {
  const program = run.program("nats-server");
  if (!program) return undefined;
  const { warmUp, inFlight } = sharesOf(run);
  return async (folder) => {
    const server = await startNats(program, folder, inFlight);
    const publish = ({ subject, data }: Sample): Promise<unknown> => server.client.publish(subject, data);
    await keepInFlight(warmUp, publish);
    return { inFlight: await rateOf(inFlight.length, () => keepInFlight(inFlight, publish)).finally(server.stop) };
  };
}

export const shared: Suite = {
  names: ["shared"],
  async run(run) {
    const results = await run.interleave({
      "Not shared": trialOf(run, "not shared"),
      Holder: trialOf(run, "holder"),
      Client: trialOf(run, "client"),
      [NATS]: natsTrial(run),
    });
    const { batch, inFlight, single } = sharesOf(run);
    const method =
      `Messages a second, with durable sync: ${run.describe(batch.length)} in batches of 1,000, ` +
      `${run.describe(inFlight.length)} with 1,000 in flight, and ${run.describe(single.length)} one at a time. ` +
      "A bucket's puts have 1,000 in flight too, and jobs are worked as in `work`. " +
      "The client's holder is another process. A takeover lasts from its kill until the client's next append is stored.";
    run.report.table("A shared store", method, results, {
      batch: "Batches",
      inFlight: "1,000 in flight",
      single: "One at a time",
      scan: "Scan",
      puts: "A bucket's puts",
      jobs: "Jobs",
      takeover: "Takeover, ms",
    });
    const { Holder: holder, Client: client } = results;
    run.report.ratio("A client's batches", client?.batch, "the holder", holder?.batch, { atLeast: 0.5 });
    run.report.ratio("A client's single appends", client?.single, "the holder", holder?.single, { atLeast: 0.5 });
    run.report.ratio("A client's scan", client?.scan, "the holder", holder?.scan, { atLeast: 0.5 });
    run.report.ratio("A client's puts", client?.puts, "the holder", holder?.puts, { atLeast: 0.5 });
    run.report.ratio("A client's jobs", client?.jobs, "the holder", holder?.jobs, { atLeast: 0.5 });
    run.report.ratio("A client with 1,000 in flight", client?.inFlight, NATS, results[NATS]?.inFlight, { atLeast: 3 });
    run.report.limit("A takeover, ms", client?.takeover, { atMost: 1000 });
  },
};
