// One of several processes that share a store. It counts with expectations and works a queue until its input ends, and
// notes in a file what it is told.
//
//   node teller.mjs DIR NOTES NAME
import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { FileStore } from "blkstore";

const [folder, notes, name] = process.argv.slice(2);
const note = (line) => appendFileSync(notes, `${line}\n`);
const stop = new AbortController();
process.stdin.on("end", () => stop.abort()).resume();

const store = await FileStore.open(folder, { shared: true });
const [counts, own] = [await store.stream("COUNTS", { blockSize: 16_384 }), await store.stream("OWN")];
const jobs = await store.stream("JOBS", { retention: "workqueue" });
const workers = await jobs.consumer("workers");

/** All processes race to raise one number. */
async function count() {
  for (let attempt = 0; !stop.signal.aborted; attempt++) {
    const last = await counts.last("count");
    const value = JSON.stringify({ number: (last?.json().number ?? 0) + 1, by: `${name}/${attempt}` });
    try {
      const { seq } = await counts.append("count", value, { expectLastSubjectSeq: last?.seq ?? 0 });
      note(`counted ${name}/${attempt} ${seq}`);
    } catch (error) {
      if (error.code !== "WRONG_LAST_SEQ") throw error;
      note(`refused ${name}/${attempt}`);
    }
  }
}

/** Keeps several appends in flight, of which some are jobs. */
async function submit() {
  for (let next = 1; !stop.signal.aborted; await setTimeout(5)) {
    const appends = Array.from({ length: 5 }, () => own.append(name, `${next++}`));
    const [job] = await Promise.all([jobs.append("job", ""), ...appends]);
    note(`submitted ${job.seq}\nappended ${name} ${next - 1}`);
    if (next % 25 === 6) console.log("at work");
  }
}

async function handle(job) {
  note(`began ${job.seq} ${name}`);
  await setTimeout(10);
  await job.ack();
  note(`acked ${job.seq}`);
}

await Promise.all([count(), submit(), workers.work(handle, { concurrency: 8, signal: stop.signal })]);
await store.close();
