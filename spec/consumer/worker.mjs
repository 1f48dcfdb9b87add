// Works off the queue in many loops, noting each job in a file before its ack. The poison job kills it.
import { openSync, writeSync } from "node:fs";
import { FileStore } from "blkstore";

const [folder, notes] = process.argv.slice(2);
const file = openSync(notes, "a");
const store = await FileStore.open(folder);
const stream = await store.stream("JOBS");
const consumer = await stream.consumer("workers");
const stop = new AbortController();
let done = 0;

async function work() {
  for await (const job of consumer.consume({ signal: stop.signal })) {
    if (job.subject === "poison") process.kill(process.pid, "SIGKILL");
    writeSync(file, `did ${job.seq}\n`);
    await job.ack();
    writeSync(file, `acked ${job.seq}\n`);
    if (++done === 1000) console.log("busy");
    if ((await stream.state()).messages === 0) stop.abort();
  }
}

if ((await stream.state()).messages > 0) await Promise.all(Array.from({ length: 64 }, work));
await store.close();
