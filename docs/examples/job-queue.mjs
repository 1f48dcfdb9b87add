// A job queue: three workers share one consumer, failures are retried with backoff, and jobs that
// cannot succeed end in a dead-letter stream.
//
//   node docs/examples/job-queue.mjs DIR
import { setTimeout } from "node:timers/promises";
import { FileStore } from "blkstore";

const store = await FileStore.open(process.argv[2] ?? "./queue-data");
const jobs = await store.stream("JOBS", { retention: "workqueue" });
const mailer = await jobs.consumer("mailer", {
  subjects: "mail.*",
  ackWaitMs: 10_000,
  backoffMs: [20, 100],
  maxDeliver: 3,
  deadLetter: "FAILED",
});

/** Stands in for a mail server, of which one domain is flaky and one is down. */
async function sendMail(address, attempt) {
  await setTimeout(5);
  if (address.endsWith("@down.example")) throw new Error("connection refused");
  if (address.endsWith("@flaky.example") && attempt === 1) throw new Error("try again later");
}

async function work(signal) {
  for await (const job of mailer.consume({ signal })) {
    const { to } = job.json();
    if (!to.includes("@")) {
      await job.term("not an address");
      continue;
    }
    try {
      await sendMail(to, job.deliveryCount);
    } catch {
      await job.nak();
      continue;
    }
    await job.ack();
    console.log(`sent to ${to} at attempt ${job.deliveryCount}`);
  }
}

const stop = new AbortController();
const workers = [work(stop.signal), work(stop.signal), work(stop.signal)];

for (const to of ["ada@ok.example", "bob@flaky.example", "cy@down.example", "nobody"]) {
  // The id makes it safe to submit a job again when unsure whether it was taken.
  await jobs.append("mail.welcome", JSON.stringify({ to }), { id: `welcome ${to}` });
}

// A service would run until it is told to stop. This one stops when the queue is empty.
while ((await jobs.state()).messages > 0) await setTimeout(20);
stop.abort();
await Promise.all(workers);

for await (const letter of (await store.stream("FAILED")).read()) {
  console.log(`gave up on ${letter.json().to}: ${letter.headers["Dead-Letter-Reason"]}`);
}
await store.close();
