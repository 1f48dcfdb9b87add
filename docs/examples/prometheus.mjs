// Serves a store's counters in the text format that Prometheus scrapes.
//
//   node docs/examples/prometheus.mjs DIR [PORT]
import { createServer } from "node:http";
import { FileStore } from "blkstore";

const STREAM_METRICS = [
  ["appended", "messages_appended_total", "Messages appended."],
  ["appendedBytes", "appended_bytes_total", "Logical bytes appended."],
  ["duplicates", "duplicates_total", "Messages that were not stored again."],
  ["evicted", "messages_evicted_total", "Messages that limits or expiry removed."],
  ["syncs", "syncs_total", "Syncs that made commits durable."],
  ["unmatched", "unmatched", "Jobs that no consumer matches."],
];
const CONSUMER_METRICS = [
  ["delivered", "deliveries_total", "Deliveries, redeliveries included."],
  ["redelivered", "redeliveries_total", "Deliveries after the first."],
  ["acked", "acks_total", "Messages acknowledged."],
  ["deadLettered", "dead_letters_total", "Messages moved to a dead-letter stream."],
  ["lag", "lag", "Messages that are not settled."],
  ["oldestAgeMs", "oldest_age_milliseconds", "Age of the oldest message that is due."],
  ["exhausted", "exhausted", "Messages that ran out of deliveries."],
];
const CACHE_METRICS = [
  ["bytes", "cache_bytes", "Memory that the cache takes."],
  ["hits", "cache_hits_total", "Reads that the cache answered."],
  ["misses", "cache_misses_total", "Reads that went to a file."],
];

// Names may come from users, so they go only into the values of labels, where the format has three escapes.
const quoted = (name) => `"${name.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n")}"`;

/** All the samples of one metric must stand together, under its HELP and TYPE lines. */
function lines(metrics, sources) {
  return metrics.flatMap(([field, name, help]) => [
    `# HELP blkstore_${name} ${help}`,
    `# TYPE blkstore_${name} ${name.endsWith("_total") ? "counter" : "gauge"}`,
    ...sources.map(([labels, counts]) => `blkstore_${name}${labels} ${counts[field]}`),
  ]);
}

function render(stats) {
  const streams = [];
  const consumers = [];
  for (const [stream, counts] of Object.entries(stats.streams)) {
    streams.push([`{stream=${quoted(stream)}}`, counts]);
    for (const [consumer, own] of Object.entries(counts.consumers))
      consumers.push([`{stream=${quoted(stream)},consumer=${quoted(consumer)}}`, own]);
  }
  const all = [
    lines(STREAM_METRICS, streams),
    lines(CONSUMER_METRICS, consumers),
    lines(CACHE_METRICS, [["", stats.cache]]),
  ];
  return `${all.flat().join("\n")}\n`;
}

const store = await FileStore.open(process.argv[2] ?? "./prometheus-data");

// An application would do its own work here. A stream is counted from when it is opened.
const orders = await store.stream("ORDERS", { maxMessages: 2 });
for (const id of ["1", "2", "2", "3"]) await orders.append("orders.new", "{}", { id });
for (const delivery of await (await orders.consumer("billing")).fetch()) await delivery.ack();
for (const name of await store.streamNames()) await store.stream(name);

const server = createServer(async (request, response) => {
  if (request.url !== "/metrics") return response.writeHead(404).end();
  try {
    const text = render(await store.stats());
    response.writeHead(200, { "Content-Type": "text/plain; version=0.0.4; charset=utf-8" }).end(text);
  } catch (error) {
    response.writeHead(500, { "Content-Type": "text/plain; charset=utf-8" }).end(error.message);
  }
});
server.listen(Number(process.argv[3] ?? 9464), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${server.address().port}/metrics`);
});
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => server.close(() => store.close()));
