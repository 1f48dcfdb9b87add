// Finds the sample stores of each format, and describes what a store holds in the form of their expected contents.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { FileStore } from "../../lib/index.js";

export const samplesFolder = (format) => fileURLToPath(new URL(`../../data-samples/format-${format}`, import.meta.url));
export const SAMPLES_FOLDER = samplesFolder(1);

export const sampleNames = (format = 1) =>
  readdirSync(samplesFolder(format)).flatMap((file) => (file.endsWith(".json") ? [basename(file, ".json")] : []));
/** Every sample, as its name and its format. */
export const allSamples = () => [1, 2, 3].flatMap((format) => sampleNames(format).map((name) => [name, format]));
export const expectedOf = (name, format = 1) =>
  JSON.parse(readFileSync(join(samplesFolder(format), `${name}.json`), "utf8"));
export const secretOf = ({ secret }) => (secret?.key ? { ...secret, key: Buffer.from(secret.key, "hex") } : secret);

/** A message as the expected contents have it: a payload is text, or hex if it is not text, or a hash if it is long. */
export function describeMessage({ seq, subject, timestamp, batchLastSeq, data, tombstone, ...more }) {
  const { key, headers, id, ttlMs, nanos, deliverAt } = more;
  const bytes = Buffer.from(data ?? "");
  let payload = { text: bytes.toString() };
  if (tombstone || data === null) payload = { tombstone: true };
  else if (bytes.length > 1000) payload = { sha256: createHash("sha256").update(bytes).digest("hex") };
  else if (!bytes.equals(Buffer.from(payload.text))) payload = { hex: bytes.toString("hex") };
  const described = { seq, subject, timestamp, nanos, batchLastSeq, key, headers, id, ttlMs, deliverAt, ...payload };
  return JSON.parse(JSON.stringify(described));
}

export async function messagesOf(stream) {
  const messages = [];
  for await (const message of stream.read()) messages.push(describeMessage(message));
  return messages;
}

const mapKeys = async (object, find) => {
  const found = {};
  for (const key of Object.keys(object)) found[key] = await find(key, object[key]);
  return found;
};

/** Opens a copy of a sample, which it changes, and returns what it finds in the form of the expected contents. */
export async function observe(dir, expected) {
  const { secret, now } = expected;
  const events = [];
  const options = { encryption: secretOf(expected), now: () => now, onEvent: (event) => events.push(event) };
  const store = await FileStore.open(dir, options);
  const streams = {};
  try {
    for (const name of await store.streamNames())
      streams[name] = await observeStream(await store.stream(name), expected.streams[name]);
  } finally {
    await store.close();
  }
  const troubles = events.filter(({ type }) => type === "damage" || type === "error");
  const trimmedBytes = events.reduce((sum, { type, bytes }) => sum + (type === "trimmed" ? bytes : 0), 0);
  return { ...(secret && { secret }), ...(troubles.length > 0 && { troubles }), now, trimmedBytes, streams };
}

/** Ids and stamps show only in what a retry gets, so each is retried. */
async function observeStream(stream, { messageIds, batchIds, stamps, cursors }) {
  const retry = async ({ firstSeq, lastSeq }, options) => {
    const again = Array(lastSeq - firstSeq + 1).fill({ subject: "orders.eu", data: "again" });
    const result = await stream.appendBatch(again, options);
    return { firstSeq: result.firstSeq, lastSeq: result.lastSeq };
  };
  const { damage } = await stream.verify();
  const schedules = await stream.schedules();
  const found = {
    ...(damage.length > 0 && { damage }),
    ...(schedules.length > 0 && { schedules }),
    id: stream.id,
    config: { ...stream.config },
    lastSeq: (await stream.state()).lastSeq,
    messages: await messagesOf(stream),
    messageIds: await mapKeys(messageIds, async (id) => (await stream.append("orders.eu", "again", { id })).seq),
    batchIds: await mapKeys(batchIds, (id, seqs) => retry(seqs, { id })),
    cursors: await mapKeys(cursors, async (id) => (await stream.producer({ id })).cursor),
    stamps: [],
    consumers: {},
  };
  for (const { stamp, ...seqs } of stamps) found.stamps.push({ stamp, ...(await retry(seqs, { producer: stamp })) });
  for (const name of await stream.consumerNames()) {
    const consumer = await stream.consumer(name);
    const { ackFloor, ackPending } = await consumer.state();
    const { paused } = consumer.config;
    if (paused) await stream.consumer(name, { paused: false });
    const next = (await consumer.fetch()).map(({ seq }) => seq);
    found.consumers[name] = { ackFloor, ackPending, ...(paused && { paused }), next };
  }
  return found;
}
