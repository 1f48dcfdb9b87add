// Measures a bucket against a table of SQLite's with its keys as the primary key.

import { createRequire } from "node:module";
import { join } from "node:path";
import { FileStore } from "../../../lib/index.js";
import { check } from "../checks.js";
import { type Figures, keepInFlight, rateOf, rateWithin } from "../measure.js";
import { ROOT, type Suite } from "../run.js";
import { OURS } from "../stores/ours.js";
import { randomBelow, type Sample } from "../workloads.js";

const SQLITE = "better-sqlite3";
const BATCH = 1000;

/** A durable map. Each sample's subject is a key, and its data is the value. */
interface KeyValueStore {
  load(entries: Sample[]): unknown;
  get(key: string): Uint8Array | undefined | Promise<{ data: Uint8Array } | undefined>;
  put(entry: Sample): Promise<unknown>;
  close(): unknown;
}

async function openOurs(folder: string): Promise<KeyValueStore> {
  const store = await FileStore.open(folder);
  const bucket = await store.bucket("bench");
  return {
    load: (entries) => bucket.batch(entries.map(({ subject, data }) => ({ key: subject, value: data }))),
    get: (key) => bucket.get(key),
    put: ({ subject, data }) => bucket.put(subject, data),
    close: () => store.close(),
  };
}

async function openSqlite(folder: string): Promise<KeyValueStore> {
  // The peer is untyped on purpose: the project compiles without it.
  const Database = createRequire(join(ROOT, "tools/bench/package.json"))(SQLITE);
  const db = new Database(join(folder, "kv.db"));
  for (const pragma of ["journal_mode = WAL", "synchronous = FULL", "cache_size = -65536"]) db.pragma(pragma);
  db.exec("CREATE TABLE IF NOT EXISTS kv (key TEXT PRIMARY KEY, revision INTEGER, time INTEGER, value BLOB)");
  const select = db.prepare("SELECT * FROM kv WHERE key = ?");
  const upsert = db.prepare(
    "INSERT INTO kv VALUES (?, 1, ?, ?) ON CONFLICT DO UPDATE SET revision = revision + 1, time = excluded.time, value = excluded.value",
  );
  const load = db.transaction((entries: Sample[]) => {
    for (const { subject, data } of entries) upsert.run(subject, Date.now(), data);
  });
  // The puts of one turn of the event loop share a transaction, as ours share a sync.
  let waiting: Sample[] = [];
  let committed: Promise<void> = Promise.resolve();
  const commit = (): void => {
    load(waiting);
    waiting = [];
  };
  return {
    load,
    get: (key) => select.get(key)?.value,
    put(entry) {
      if (waiting.push(entry) === 1) committed = new Promise(setImmediate).then(commit);
      return committed;
    },
    close: () => db.close(),
  };
}

async function trial(open: () => Promise<KeyValueStore>, entries: Sample[], durationMs: number): Promise<Figures> {
  const loading = await open();
  const load = await rateOf(entries.length, async () => {
    for (let at = 0; at < entries.length; at += BATCH) await loading.load(entries.slice(at, at + BATCH));
  });
  await loading.close();

  const store = await open();
  const below = randomBelow(5);
  const latest = entries.map(({ data }) => data);
  const checkGet = (): Promise<void> | undefined => {
    const at = below(entries.length);
    const verify = (value: Uint8Array | undefined): undefined =>
      void check(value !== undefined && Buffer.compare(value, latest[at]) === 0, "a get gave the wrong value");
    const found = store.get(entries[at].subject);
    return found instanceof Promise ? found.then((entry) => verify(entry?.data)) : verify(found);
  };
  // Both stores are warmed by the same number of gets.
  await rateWithin(Number.POSITIVE_INFINITY, checkGet, entries.length / 25);
  const get = (await rateWithin(durationMs, checkGet)).rate;
  const changes = Array.from({ length: Math.ceil(entries.length / 5) }, () => {
    const at = below(entries.length);
    latest[at] = entries[below(entries.length)].data;
    return { subject: entries[at].subject, data: latest[at] };
  });
  const overwrite = await rateOf(changes.length, () => keepInFlight(changes, store.put));
  const getAfter = (await rateWithin(durationMs, checkGet)).rate;
  await store.close();
  return { load, get, overwrite, getAfter };
}

export const buckets: Suite = {
  names: ["buckets"],
  async run(run) {
    const values = run.samples.slice(0, Math.ceil(run.samples.length / 2));
    // Multiplying by an odd number scatters the keys, and repeats none.
    const entries = values.map(({ data }, at) => ({
      subject: `user.${(Math.imul(at, 0x9e3779b1) >>> 0).toString(16)}`,
      data,
    }));
    const withSqlite = run.settings.peers.includes(SQLITE);
    const results = await run.interleave({
      [OURS]: (folder) => trial(() => openOurs(folder), entries, run.durationMs),
      [SQLITE]: withSqlite ? (folder) => trial(() => openSqlite(folder), entries, run.durationMs) : undefined,
    });
    const method =
      `${run.describe(entries.length)} as values, each under a key of its own, loaded in durable batches of 1,000. ` +
      "After a reopen come random gets, one at a time, and durable overwrites of random keys, a fifth as many as " +
      "there are keys, with 1,000 in flight. All figures are a second.";
    const columns = { load: "Loaded", get: "Gets", overwrite: "Overwrites", getAfter: "Gets after those" };
    run.report.table("Buckets", method, results, columns);
    const [ours, theirs] = [results[OURS], results[SQLITE]];
    run.report.ratio("A bucket's get", ours?.get, SQLITE, theirs?.get, { atLeast: 0.5 });
    run.report.ratio("A bucket's overwrites, 1,000 in flight", ours?.overwrite, SQLITE, theirs?.overwrite, {
      atLeast: 1,
    });
  },
};
