// An HTTP service of two worker processes that share one store. Any worker takes events, and any worker serves them as
// a feed of server-sent events, which a client resumes from the id of the last one that it saw.
//
//   node docs/examples/cluster-feed.mjs DIR PORT
//   curl -d hello localhost:PORT/events
//   curl -H "Last-Event-ID: 0" localhost:PORT/events
import cluster from "node:cluster";
import { once } from "node:events";
import { createServer } from "node:http";
import { FileStore } from "blkstore";

const [folder = "./feed-data", port = "8080"] = process.argv.slice(2);
const WORKERS = 2;
const MAX_BODY_BYTES = 65_536;

if (cluster.isPrimary) {
  for (let started = 0; started < WORKERS; started++) cluster.fork();
  cluster.on("listening", (worker, address) => console.log(`worker ${worker.process.pid} on port ${address.port}`));
  // A worker that is killed is replaced. If it held the store, another has taken over by then.
  cluster.on("exit", (_worker, _status, signal) => signal && cluster.fork());
} else {
  const store = await FileStore.open(folder, { shared: true });
  const events = await store.stream("EVENTS", { maxAgeMs: 7 * 86_400_000 });
  createServer((request, response) => {
    const handle = request.method === "POST" ? publish : feed;
    handle(events, request, response).catch((error) => {
      if (response.headersSent) response.destroy();
      else response.writeHead(error.code === "INVALID_ARGUMENT" ? 400 : 503).end(error.message);
    });
  }).listen(Number(port), "127.0.0.1");
}

/** With an Idempotency-Key, a client whose worker died can send the event again, and it is stored once. */
async function publish(events, request, response) {
  if (!(request.headers["content-length"] <= MAX_BODY_BYTES)) return void response.writeHead(413).end();
  const body = Buffer.concat(await request.toArray());
  const { seq } = await events.append("event", body, { id: request.headers["idempotency-key"] });
  response.writeHead(201).end(`${seq}\n`);
}

/** An event's id is its sequence, which means the same in every worker and after every restart. */
async function feed(events, request, response) {
  const lastSeen = request.headers["last-event-id"];
  const from = 1 + (/^\d{1,15}$/.test(lastSeen) ? Number(lastSeen) : (await events.state()).lastSeq);
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  response.writeHead(200, { "Content-Type": "text/event-stream", "Cache-Control": "no-store" }).flushHeaders();
  for await (const event of events.read({ from, follow: true, signal: gone.signal })) {
    const data = event.text().replace(/\r\n?|\n/g, "\ndata: ");
    // Waiting for a slow reader costs no memory, since its place is only a sequence.
    if (!response.write(`id: ${event.seq}\ndata: ${data}\n\n`)) await once(response, "drain", { signal: gone.signal });
  }
  response.end();
}
