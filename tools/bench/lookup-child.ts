// Fills a store for the lookup suite, or measures lookups in it, in a process of its own: node lookup-child.js JOB.

import { join } from "node:path";
import { FileStore, type NewMessage } from "../../lib/index.js";
import { check } from "./checks.js";
import { type Figures, millisecondsOf, peakMegabytes, rateWithin } from "./measure.js";
import { openSqlite } from "./stores/embedded.js";
import { STREAM } from "./stores/ours.js";
import { GENERATED, randomBelow } from "./workloads.js";

export interface LookupJob {
  task: "fill" | "measure";
  store: "blkstore" | "sqlite";
  /** Subjects of 20 interleaved events; keys on one subject, each written twice; or a subject for each message. */
  shape: "events" | "keys" | "unique";
  folder: string;
  count: number;
  durationMs: number;
}

interface Found {
  seq: number;
  subject: string;
  data: Uint8Array;
}

interface Searchable {
  append(messages: NewMessage[]): Promise<unknown> | undefined;
  get(seq: number): Found | undefined | Promise<Found | undefined>;
  read(subject: string): Found[] | Promise<Found[]>;
  last(key: string): Found | undefined | Promise<Found | undefined>;
  close(): Promise<void> | void;
}

const EVENTS = 20;
const KEYED_SUBJECT = "profiles";
const job: LookupJob = JSON.parse(process.argv[2]);
// Payloads come round again, further apart than a block holds, so that the benchmark's own memory stays small.
const payloads = GENERATED.orders(40_000).map(({ data }) => data);
const names = Math.ceil(job.count / { events: EVENTS, keys: 2, unique: 1 }[job.shape]);

/** Names are in no order, as ids are. */
function nameOf(number: number): string {
  return (Math.imul(number + 1, 2654435761) >>> 0).toString(16);
}

/** Each pass over the names starts somewhere else. */
function messageAt(index: number): NewMessage {
  const name = nameOf((index + 7919 * Math.floor(index / names)) % names);
  const data = payloads[index % payloads.length];
  return job.shape === "keys"
    ? { subject: KEYED_SUBJECT, key: `user-${name}`, data }
    : { subject: `orders.${name}`, data };
}

async function openOurs(): Promise<Searchable> {
  const store = await FileStore.open(job.folder);
  const stream = await store.stream(STREAM);
  return {
    append: (messages) => stream.appendBatch(messages),
    get: (seq) => stream.get(seq),
    async read(subjects) {
      const found: Found[] = [];
      for await (const message of stream.read({ subjects })) found.push(message);
      return found;
    },
    last: (key) => stream.last(KEYED_SUBJECT, { key }),
    close: () => store.close(),
  };
}

function openTheirs(): Searchable {
  const db = openSqlite(join(job.folder, "messages.db"));
  db.exec(
    "CREATE TABLE IF NOT EXISTS messages (seq INTEGER PRIMARY KEY, subject TEXT, key TEXT, time INTEGER, data BLOB)",
  );
  const insert = db.prepare("INSERT INTO messages (subject, key, time, data) VALUES (?, ?, ?, ?)");
  const get = db.prepare("SELECT * FROM messages WHERE seq = ?");
  const read = db.prepare("SELECT * FROM messages WHERE subject = ? ORDER BY seq");
  const last = db.prepare("SELECT * FROM messages WHERE key = ? ORDER BY seq DESC LIMIT 1");
  return {
    append: db.transaction((messages: NewMessage[]) => {
      for (const { subject, key, data } of messages) insert.run(subject, key ?? null, Date.now(), data);
    }),
    get: (seq) => get.get(seq),
    read: (subject) => read.all(subject),
    last: (key) => last.get(key),
    close() {
      // An index that is made after the rows takes less time, and is packed more tightly.
      db.exec(`CREATE INDEX IF NOT EXISTS lookup ON messages (${job.shape === "keys" ? "key" : "subject"})`);
      db.close();
    },
  };
}

async function fill(store: Searchable): Promise<Figures> {
  for (let at = 0; at < job.count; at += 1000)
    await store.append(Array.from({ length: Math.min(1000, job.count - at) }, (_, i) => messageAt(at + i)));
  return {};
}

/** Checked lookups a second, after as long again to warm up. A synchronous store pays for no promise. */
async function rateOf<T>(
  bound: number,
  find: (number: number) => T | Promise<T>,
  isRight: (found: T, number: number) => boolean,
): Promise<number> {
  const below = randomBelow(5);
  const step = (): Promise<void> | undefined => {
    const number = below(bound);
    const verify = (found: T): void => check(isRight(found, number), "a lookup gave a wrong answer");
    const found = find(number);
    if (found instanceof Promise) return found.then(verify);
    verify(found);
    return undefined;
  };
  await rateWithin(job.durationMs, step);
  return (await rateWithin(job.durationMs, step)).rate;
}

function hasItsPayload(found: Found | undefined): found is Found {
  return found !== undefined && payloads[(found.seq - 1) % payloads.length].equals(found.data);
}

async function measure(store: Searchable): Promise<Figures> {
  if (job.shape === "keys") {
    const last = (number: number): ReturnType<Searchable["last"]> => store.last(`user-${nameOf(number)}`);
    return {
      first: await millisecondsOf(() => last(0)),
      present: await rateOf(names, last, (found) => hasItsPayload(found) && found.seq > job.count - names),
      absent: await rateOf(
        names,
        (number) => last(names + number),
        (found) => found === undefined,
      ),
    };
  }
  const each = Math.floor(job.count / names);
  const read = (number: number): ReturnType<Searchable["read"]> => store.read(`orders.${nameOf(number)}`);
  return {
    first: await millisecondsOf(() => read(0)),
    subject: await rateOf(names, read, (found) => found.length >= each && found.every(hasItsPayload)),
    get: await rateOf(
      job.count,
      (index) => store.get(index + 1),
      (found, index) => hasItsPayload(found) && found.seq === index + 1,
    ),
  };
}

const store = job.store === "sqlite" ? openTheirs() : await openOurs();
const figures = await (job.task === "fill" ? fill(store) : measure(store));
await store.close();
console.log(JSON.stringify({ ...figures, peak: peakMegabytes() }));
