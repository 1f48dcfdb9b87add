// A job queue: three handlers share one consumer, failures are retried with backoff, and jobs that
// cannot succeed end in a dead-letter stream.
//
//   node docs/examples/job-queue.mjs DIR
import { FileStore, subjectToken } from "blkstore";

const store = await FileStore.open(process.argv[2] ?? "./queue-data");
const jobs = await store.stream("JOBS", { retention: "workqueue" });
const mailer = await jobs.consumer("mailer", { backoffMs: [20, 100], maxDeliver: 3, deadLetter: "FAILED" });

for (const to of ["ada@ok.example", "bob@flaky.example", "cy@down.example", "nobody"]) {
  // The id makes it safe to submit a job again when unsure whether it was taken.
  await jobs.append(`mail.${subjectToken(to)}`, JSON.stringify({ to }), { id: `welcome ${to}` });
}

/** Stands in for a mail client. One domain is flaky and one is down. A return acks the job, and a throw retries it. */
async function sendMail(job) {
  const { to } = job.json();
  if (!to.includes("@")) return job.term("not an address");
  if (to.endsWith("@down.example")) throw new Error("connection refused");
  if (to.endsWith("@flaky.example") && job.deliveryCount === 1) throw new Error("try again later");
  console.log(`sent to ${to} at attempt ${job.deliveryCount}`);
}

// A service would work until it is told to stop. This one stops when the queue is empty.
const stop = new AbortController();
const onError = (error, job) => console.log(`attempt ${job.deliveryCount} failed: ${error.message}`);
const working = mailer.work(sendMail, { concurrency: 3, signal: stop.signal, onError });
await mailer.drained();
stop.abort();
await working;

for await (const letter of (await store.stream("FAILED")).read()) {
  console.log(`gave up on ${letter.json().to}: ${letter.headers["Dead-Letter-Reason"]}`);
}
await store.close();
