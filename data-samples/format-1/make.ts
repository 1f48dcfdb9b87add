// Makes the samples that are missing from this folder, and leaves alone those that exist.

import assert from "node:assert/strict";
import { cpSync, existsSync, mkdtempSync, readdirSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { isLockName } from "../../lib/disk/lock-claim.js";
import { FileStore } from "../../lib/index.js";
import { observe, SAMPLES_FOLDER, secretOf } from "../../spec/format/samples.js";
import { noisyText, Script } from "./script.js";

const KEY = Buffer.from(Array.from({ length: 32 }, (_, at) => at)).toString("hex");
const CENTURY_MS = 100 * 365 * 86_400_000;

const order = (n) => JSON.stringify({ order: n, customer: `customer-${n % 3}`, lines: Array(6).fill("one widget") });
const orders = (first, count) =>
  Array.from({ length: count }, (_, at) => ({ subject: `orders.${["eu", "us"][at % 2]}`, data: order(first + at) }));

/** A sealed block and an active one, each with every column that an append can give, and with removals. */
async function everyKind(stream, codec = undefined) {
  for (const round of [0, 1]) {
    await stream.append("orders.eu", order(0), { key: "clé", id: `order-${round}`, ttlMs: 10 * CENTURY_MS });
    await stream.append("orders.日本", Uint8Array.of(0, 255, 10, 13), { headers: { Trace: ["a", "b"], Kind: "raw" } });
    await stream.append("orders.eu", "", { id: `empty-${round}` });
    await stream.append("orders.eu", null, { key: "clé" });
    await stream.batch(orders(1, 5), { id: `batch-${round}`, compression: codec });
    if (round === 0) await stream.delete(3);
    if (round === 0) await stream.real.seal();
  }
  await stream.delete(6);
  await stream.delete(15);
}

/** Named and unnamed producers, ids of removed messages, and consumers part-way. Some of each is sealed. */
async function withClients(stream) {
  const { real, expected } = stream;
  const stamp = { id: "unnamed", epoch: 0, sequence: 0 };
  await stream.batch(orders(1, 2), { producer: stamp, id: "stamped" });
  await stream.append("orders.eu", order(3), { id: "gone" });
  await stream.delete(expected.lastSeq);
  await stream.send("sealed-importer", "line 4", "orders.eu", order(4));
  await real.seal();
  await stream.send("importer", "line 5", "orders.us", order(5));
  await stream.batch(orders(6, 4));
  const { firstSeq, lastSeq } = expected.batchIds.stamped;
  expected.stamps.push({ stamp, firstSeq, lastSeq });

  const seqs = expected.messages.map(({ seq }) => seq);
  const [acked, waiting, terminated, leased] = await (await real.consumer("billing")).fetch({ max: 4 });
  await acked.ack();
  await waiting.nak(3_600_000);
  await terminated.term();
  await leased.ack();
  expected.consumers.billing = { ackFloor: waiting.seq - 1, ackPending: 1, next: seqs.slice(4) };
  await real.consumer("audit", { subjects: "orders.us", ack: "all" });
  const wanted = expected.messages.filter(({ subject }) => subject === "orders.us");
  expected.consumers.audit = { ackFloor: 0, ackPending: 0, next: wanted.map(({ seq }) => seq) };
}

const codecSample = (compression, compressionLevel = undefined) => ({
  async make(script) {
    const config = { compression, ...(compressionLevel && { compressionLevel }) };
    await everyKind(await script.stream("ORDERS", config), compression === "none" ? undefined : compression);
  },
});

const encryptedSample = (secret) => ({
  secret,
  async make(script) {
    const stream = await script.stream("ORDERS", { subjects: ["orders.>"], maxMessagesPerSubject: 100 });
    await withClients(stream);
    await everyKind(await script.stream("KINDS", {}), "s2");
  },
});

const SAMPLES = {
  none: codecSample("none"),
  s2: codecSample("s2", 2),
  snappy: codecSample("snappy"),
  lz4: codecSample("lz4"),
  zstd: codecSample("zstd", 7),
  gzip: codecSample("gzip"),
  aes: encryptedSample({ key: KEY, cipher: "aes-256-gcm" }),
  chacha: encryptedSample({ key: KEY, cipher: "chacha20-poly1305" }),
  passphrase: { ...codecSample("s2"), secret: { passphrase: "un café, s'il vous plaît" } },
  clients: { make: async (script) => withClients(await script.stream("ORDERS", {})) },

  "mixed-codecs": {
    async make(script) {
      const stream = await script.stream("ORDERS", { compression: "producer" });
      for (const compression of ["gzip", undefined, "lz4"]) await stream.batch(orders(1, 4), { compression });
      await stream.real.seal();
    },
  },

  compacted: {
    async make(script) {
      const config = { blockSize: 4096, compaction: { tombstoneRetentionMs: 10 * CENTURY_MS } };
      const stream = await script.stream("PRICES", config);
      for (let n = 0; n < 72; n++)
        await stream.append("prices", order(n), { key: n % 12 ? `item-${n % 5}` : `once-${n}` });
      await stream.append("prices", null, { key: "item-0" });
      await stream.real.compact();
      stream.forget(({ key, seq }) => stream.expected.messages.some((later) => later.key === key && later.seq > seq));
      await stream.real.seal();
    },
  },

  imported: {
    async make(script) {
      const stream = await script.stream("IMPORTED", {});
      const [seq, timestamp] = [2 ** 40, Date.UTC(2021, 5, 1)];
      for (const round of [0, 1]) {
        const at = (n) => ({ seq: seq + 100 * round + n, timestamp: timestamp + 1000 * round + n });
        await stream.restore([
          { ...at(1), subject: "a", data: "first", nanos: 999_999, headers: { "Nats-Msg-Id": `m${round}` } },
          { ...at(2), subject: "b", data: "on the millisecond" },
          { ...at(50), subject: "a", data: "after a gap", nanos: 1 },
        ]);
        if (round === 0) await stream.real.seal();
      }
      await stream.restore([], seq + 1000);
    },
  },

  limited: {
    async make(script) {
      const stream = await script.stream("CAPPED", { maxMessages: 5, blockSize: 4096 });
      for (const { subject, data } of orders(1, 60)) await stream.append(subject, data);
      stream.forget(({ seq }) => seq <= 55);
      const emptied = await script.stream("EMPTIED", {});
      await emptied.batch(orders(1, 3));
      await emptied.real.purge({ all: true });
      await emptied.real.reclaim();
      emptied.forget(() => true);
      await script.stream("UNUSED", { retention: "workqueue" });
    },
  },

  parity: {
    async make(script) {
      const stream = await script.stream("LARGE", {});
      for (let n = 0; n < 12; n++) await stream.append(`large.${n % 5}`, noisyText(n, 5000));
      // More than one piece of packed bytes.
      await stream.append("large.repeats", "0123456789".repeat(30_000));
      await stream.real.seal();
    },
  },

  // The files are taken from under the open store, as a crash would leave them, and the last frame is cut short.
  "torn-tail": {
    async make(script, keep) {
      const stream = await script.stream("ORDERS", {});
      await stream.batch(orders(1, 3));
      await stream.append("orders.eu", order(4));
      const block = join("streams", "ORDERS", "msgs", "1.blk");
      const soundBytes = statSync(join(script.dir, block)).size;
      await stream.real.appendBatch(orders(5, 2));
      script.trimmedBytes = 100;
      truncateSync(join(keep(), block), soundBytes + script.trimmedBytes);
    },
  },
};

async function make(name, { secret, make }, scratch) {
  const [dir, kept, checked] = ["live", "kept", "checked"].map((each) => join(scratch, name, each));
  const keep = () => {
    const filter = (path) => basename(path) !== "reserve" && !isLockName(basename(path));
    if (!existsSync(kept)) cpSync(dir, kept, { recursive: true, filter });
    return kept;
  };
  const script = new Script(dir);
  script.store = await FileStore.open(dir, { encryption: secretOf({ secret }), now: () => script.now });
  await make(script, keep);
  await script.store.close();

  const expected = JSON.parse(JSON.stringify({ secret, ...script.expected() }));
  cpSync(keep(), checked, { recursive: true });
  assert.deepEqual(await observe(checked, expected), expected);
  cpSync(kept, join(SAMPLES_FOLDER, name), { recursive: true });
  writeFileSync(join(SAMPLES_FOLDER, `${name}.json`), `${JSON.stringify(expected, null, 1)}\n`, { flag: "wx" });
}

const scratch = mkdtempSync(join(tmpdir(), "blkstore-samples-"));
try {
  const present = readdirSync(SAMPLES_FOLDER);
  for (const [name, sample] of Object.entries(SAMPLES)) {
    const exists = present.includes(name) || present.includes(`${name}.json`);
    if (!exists) await make(name, sample, scratch);
    console.log(`${name}: ${exists ? "exists, and is never overwritten" : "made"}`);
  }
} finally {
  rmSync(scratch, { recursive: true });
}
