// Makes the samples that are missing from this folder, and leaves alone those that exist.

import assert from "node:assert/strict";
import { cpSync, existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { isLockName } from "../../lib/disk/lock-claim.js";
import { FileStore } from "../../lib/index.js";
import { describeMessage, expectedOf, observe, samplesFolder, secretOf } from "../../spec/format/samples.js";
import { noisyText, Script } from "../format-1/script.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const KEY = Buffer.from(Array.from({ length: 32 }, (_, at) => at)).toString("hex");

const hex = (seed, length) => Buffer.from(noisyText(seed, 64), "base64").toString("hex", 0, length);
const timeOf = (n) => new Date(Date.UTC(2026, 0, 1) + 1237 * n).toISOString();
const RECORDS = {
  json: (n) => JSON.stringify({ id: hex(n, 8), at: timeOf(n), sku: `SKU-${1000 + (n % 7)}`, cents: [n * 25, -1.5] }),
  log: (n) => `${timeOf(n)} INFO worker ${n % 3} closed connection ${50_000 + 13 * n} after 0.0${n % 10} s`,
  csv: (n) => `${n},café,${(100 + n / 4).toFixed(2)},"a, b"`,
};

async function fields(script) {
  const stream = await script.stream("EVENTS", { compression: "fields" });
  for (const [kind, record] of Object.entries(RECORDS)) {
    await stream.batch(Array.from({ length: 100 }, (_, n) => ({ subject: `${kind}.${n % 4}`, data: record(n) })));
  }
  await stream.append("json.0", RECORDS.json(100), { key: "clé", headers: { Trace: "a" } });
  await stream.append("json.0", null, { key: "clé" });
  await stream.delete(50);
  await stream.real.seal();
  await stream.batch([{ subject: "log.0", data: RECORDS.log(100).repeat(4) }], { compression: "fields" });

  const noise = await script.stream("NOISE", { compression: "fields" });
  await noise.append("noise", Buffer.from(noisyText(1, 2000), "base64"));
  await noise.real.seal();
}

/** Expects a message that the store has appended by itself. */
function expectAppended({ expected }, { now }, message) {
  const seq = ++expected.lastSeq;
  expected.messages.push(describeMessage({ ...message, seq, batchLastSeq: seq, timestamp: now }));
}

const SAMPLES = {
  fields: { make: fields },
  aes: { make: fields, secret: { key: KEY, cipher: "aes-256-gcm" } },

  cold: {
    async make(script) {
      const stream = await script.stream("OLD", { cold: { afterMs: 1000, compression: "s2" } });
      const message = (n) => ({ subject: `old.${n % 3}`, key: `k${n % 50}`, data: RECORDS.log(n).repeat(250) });
      await stream.batch(Array.from({ length: 80 }, (_, n) => message(n)));
      await stream.real.seal();
      script.now += 1000;
      await stream.real.recompress();
    },
  },

  queue: {
    async make(script) {
      const jobs = await script.stream("JOBS", {});
      const failed = await script.stream("FAILED", {});
      await jobs.append("mail", "redriven");
      await jobs.append("mail", "given up");
      await jobs.append("print", "released");
      await jobs.append("print", "made due", { deliverAt: script.now + DAY_MS });

      const mailer = await jobs.real.consumer("mailer", { subjects: "mail", deadLetter: "FAILED" });
      for (const delivery of await mailer.fetch()) await delivery.term("no such address");
      // With its original gone, the first dead letter has to be appended anew.
      await jobs.delete(1);
      await failed.real.redrive({ limit: 1 });
      const cause = { Stream: "JOBS", Seq: "2", Consumer: "mailer", Deliveries: "1", Reason: "no such address" };
      const letter = {
        ...{ seq: 2, batchLastSeq: 2, timestamp: script.now, subject: "mail", data: "given up" },
        id: (await failed.real.get(2)).id,
        headers: Object.fromEntries(Object.entries(cause).map(([name, value]) => [`Dead-Letter-${name}`, value])),
      };
      Object.assign(failed.expected, { lastSeq: 2, messages: [describeMessage(letter)] });
      expectAppended(jobs, script, { subject: "mail", data: "redriven", headers: { "Dead-Letter-For": "JOBS/mailer" } });
      jobs.expected.cursors[`redrive ${failed.real.id}`] = "1";
      jobs.expected.consumers.mailer = { ackFloor: 2, ackPending: 0, next: [5] };

      const printer = await jobs.real.consumer("printer", { subjects: "print" });
      for (const delivery of await printer.fetch()) await delivery.release();
      await printer.retry(4);
      await jobs.real.consumer("printer", { paused: true });
      jobs.expected.consumers.printer = { ackFloor: 2, ackPending: 1, paused: true, next: [3, 4] };
    },
  },

  schedule: {
    async make(script) {
      const stream = await script.stream("REPORTS", {});
      const schedule = { cron: "0 9 * * *", timezone: "Europe/Paris", subject: "daily", data: "run" };
      await stream.real.schedule("daily", schedule);
      await script.store.close();
      script.now += 8 * HOUR_MS;
      script.store = await FileStore.open(script.dir, { now: () => script.now });
      for await (const { headers } of (await script.store.stream("REPORTS")).read({ follow: true, limit: 1 }))
        expectAppended(stream, script, { subject: "daily", data: "run", headers });
      stream.expected.schedules = [{ name: "daily", ...schedule, nextAt: script.now + DAY_MS }];
    },
  },

  mixed: {
    from: "mixed",
    async make(script) {
      const before = expectedOf("mixed", 2);
      script.now = before.now;
      const stream = await script.stream("ORDERS", { compression: "fields" });
      const { config } = before.streams.ORDERS;
      Object.assign(stream.expected, before.streams.ORDERS, { config: { ...config, compression: "fields" } });
      for (let n = 0; n < 40; n++) {
        await stream.append("orders.eu", RECORDS.json(n));
        stream.expected.consumers.billing.next.push(stream.expected.lastSeq);
      }
      await stream.real.seal();
    },
  },
};

async function make(name, { secret, from, make }, scratch) {
  const [dir, kept, checked] = ["live", "kept", "checked"].map((each) => join(scratch, name, each));
  const keep = () => {
    const filter = (path) => basename(path) !== "reserve" && !isLockName(basename(path));
    if (!existsSync(kept)) cpSync(dir, kept, { recursive: true, filter });
    return kept;
  };
  if (from) cpSync(join(samplesFolder(2), from), dir, { recursive: true });
  const script = new Script(dir);
  script.store = await FileStore.open(dir, { encryption: secretOf({ secret }), now: () => script.now });
  await make(script);
  await script.store.close();

  const expected = JSON.parse(JSON.stringify({ secret, ...script.expected() }));
  cpSync(keep(), checked, { recursive: true });
  assert.deepEqual(await observe(checked, expected), expected);
  cpSync(kept, join(samplesFolder(3), name), { recursive: true });
  writeFileSync(join(samplesFolder(3), `${name}.json`), `${JSON.stringify(expected, null, 1)}\n`, { flag: "wx" });
}

const scratch = mkdtempSync(join(tmpdir(), "blkstore-samples-"));
try {
  for (const [name, sample] of Object.entries(SAMPLES)) {
    const exists = existsSync(join(samplesFolder(3), name));
    if (!exists) await make(name, sample, scratch);
    console.log(`${name}: ${exists ? "exists, and is never overwritten" : "made"}`);
  }
} finally {
  rmSync(scratch, { recursive: true });
}
