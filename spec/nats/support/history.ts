import { createHash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { createInbox, headers, type NatsConnection } from "@nats-io/transport-node";
import type { Version } from "./servers.js";

/** What a server says that one stream holds. */
export interface Holdings {
  messages: number;
  bytes: number;
  firstSeq: number;
  lastSeq: number;
  /** Of every message's sequence, subject, nanosecond time, headers and payload. */
  digest: string;
}

export interface Digested {
  seq: number;
  subject: string;
  nanos: bigint;
  headers: Record<string, string | string[]> | undefined;
  data: Uint8Array;
}

export function digestOf(messages: Digested[]) {
  const hash = createHash("sha256");
  for (const { seq, subject, nanos, headers = {}, data } of messages) {
    const pairs = Object.entries(headers).map(([name, values]) => [name, [values].flat()]);
    hash.update(JSON.stringify([seq, subject, String(nanos), pairs.sort(), Buffer.from(data).toString("hex")]));
  }
  return hash.digest("hex");
}

/** A stream of several blocks, compressed where the server can, with every kind of removal in its past. */
export async function writeOrders(nats: NatsConnection, version: Version, count = 220) {
  const manager = await jetstreamManager(nats);
  // A small byte limit is the only way to ask for small blocks.
  const compression = version === "2.9" ? {} : { compression: "s2" as const };
  const subjects = ["orders.>"];
  await manager.streams.add({ name: "ORDERS", subjects, max_bytes: count > 1000 ? -1 : 120_000, ...compression });
  await publishAll(nats, count, (i) => {
    const order = { order: i, note: "two crates of lemons, by the back door ".repeat(3) };
    const own = headers();
    own.append("Nats-Msg-Id", `order-${i}`);
    own.append("Tag", "fruit");
    own.append("Tag", `größe ${i % 5}`);
    return [
      `orders.${["eu", "us", "test"][i % 3]}.${i % 7}`,
      i % 50 === 0 ? "" : JSON.stringify(order),
      i % 4 ? undefined : own,
    ];
  });
  await manager.consumers.add("ORDERS", { durable_name: "billing", ack_policy: "explicit" });
  await manager.streams.purge("ORDERS", { seq: 12 });
  await manager.streams.deleteMessage("ORDERS", 20, false);
  await manager.streams.deleteMessage("ORDERS", count - 5, true);
  await manager.streams.deleteMessage("ORDERS", count, false);
  await manager.streams.purge("ORDERS", { filter: "orders.test.3" });
}

/** Small streams that each end in a state of their own. */
export async function writeOthers(nats: NatsConnection, version: Version) {
  const manager = await jetstreamManager(nats);
  const fill = async (name: string, config: object, count: number) => {
    await manager.streams.add({ name, subjects: [`${name}.*`], ...config });
    await publishAll(nats, count, (i) => [`${name}.k${(i * i) % 7}`, `value ${i}`, undefined]);
  };
  await fill("LATEST", { max_msgs_per_subject: 2, description: "two of each" }, 40);
  await fill("CAPPED", { max_msgs: 10, deny_delete: true }, 35);
  await fill("UNUSED", version === "2.9" ? {} : { first_seq: 1000 }, 0);
  await fill("EMPTIED", {}, 9);
  await manager.streams.purge("EMPTIED");
  await fill("JOBS", { retention: "workqueue" }, 12);
  await manager.consumers.add("JOBS", { durable_name: "worker", ack_policy: "explicit" });
  const worker = await jetstream(nats).consumers.get("JOBS", "worker");
  for await (const job of await worker.fetch({ max_messages: 8 })) if (job.seq !== 3) await job.ackAck();
  while ((await manager.streams.info("JOBS")).state.messages > 5);
}

/** Asks the server about each of its streams. */
export async function holdingsOf(nats: NatsConnection) {
  const manager = await jetstreamManager(nats);
  const all: Record<string, Holdings> = {};
  for await (const { config, state } of manager.streams.list()) {
    const messages: Digested[] = [];
    for (let seq = state.first_seq; state.messages > 0 && seq <= state.last_seq; seq += 500) {
      const seqs = Array.from({ length: Math.min(500, state.last_seq - seq + 1) }, (_, i) => seq + i);
      const found = await Promise.all(seqs.map((each) => manager.streams.getMessage(config.name, { seq: each })));
      for (const { seq, subject, timestamp, header, data } of found.filter((message) => message !== null)) {
        const [, seconds, fraction = ""] = /^([^.]*)(?:\.(\d+))?Z$/.exec(timestamp) ?? [];
        const nanos = BigInt(Date.parse(`${seconds}Z`)) * 1_000_000n + BigInt(fraction.padEnd(9, "0"));
        messages.push({ seq, subject, nanos, headers: Object.fromEntries(header), data });
      }
    }
    const range = { firstSeq: state.first_seq, lastSeq: state.last_seq };
    all[config.name] = { messages: state.messages, bytes: state.bytes, ...range, digest: digestOf(messages) };
  }
  return all;
}

/** Saves a backup as the `nats` command does. */
export async function backUp(nats: NatsConnection, version: Version, stream: string, folder: string) {
  const inbox = createInbox();
  const chunks = nats.subscribe(inbox);
  const answer = await nats.request(`$JS.API.STREAM.SNAPSHOT.${stream}`, JSON.stringify({ deliver_subject: inbox }));
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks) {
    if (chunk.data.length === 0) break;
    parts.push(chunk.data);
    chunk.respond();
  }
  const { config, state } = answer.json<Record<string, object>>();
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "backup.json"), JSON.stringify({ config, state }));
  writeFileSync(join(folder, version === "newest" ? "stream.arc.s2" : "stream.tar.s2"), Buffer.concat(parts));
}

type Published = [subject: string, data: string, headers: ReturnType<typeof headers> | undefined];

async function publishAll(nats: NatsConnection, count: number, make: (i: number) => Published) {
  const client = jetstream(nats);
  for (let start = 1; start <= count; start += 500) {
    const window = Array.from({ length: Math.min(500, count - start + 1) }, (_, i) => make(start + i));
    await Promise.all(window.map(([subject, data, headers]) => client.publish(subject, data, { headers })));
  }
}
