// Makes the samples that are missing from this folder, and leaves alone those that exist.

import assert from "node:assert/strict";
import { cpSync, existsSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { isLockName } from "../../lib/disk/lock-claim.js";
import { FileStore } from "../../lib/index.js";
import { describeMessage, expectedOf, observe, samplesFolder, secretOf } from "../../spec/format/samples.js";
import { noisyText, Script } from "../format-1/script.js";

const KEY = Buffer.from(Array.from({ length: 32 }, (_, at) => at)).toString("hex");
const HOUR_MS = 3_600_000;

/** A payload of over 1,000 bytes, which the expected contents give as a hash. */
const order = (n) => JSON.stringify({ order: noisyText(n, 16), lines: Array(90).fill(`widget ${n % 7}`.padEnd(10)) });

/** Just enough for a dictionary. The keys fill several index pages, and one subject is common enough for ranges. */
async function indexed(script) {
  const stream = await script.stream("ORDERS", {});
  const messages = Array.from({ length: 120 }, (_, n) => ({
    subject: n < 40 ? "orders.eu" : `orders.customer-${n % 30}.${n % 2 ? "placed" : "payé"}`,
    key: n % 10 ? noisyText(n, 24) : `${"long".repeat(32)}-${n}`,
    data: order(n),
  }));
  await stream.batch(messages.slice(0, 60));
  await stream.append("orders.large", "0123456789".repeat(7000));
  await stream.batch(messages.slice(60), { id: "second" });
  await stream.append("orders.eu", null, { key: "clé", id: "last", headers: { Trace: "a" } });
  await stream.delete(50);
  await stream.real.seal();
  await stream.append("orders.eu", "active", { key: "clé" });
  await stream.delete(7);
}

const SAMPLES = {
  indexed: { make: indexed },
  aes: { make: indexed, secret: { key: KEY, cipher: "aes-256-gcm" } },

  times: {
    async make(script) {
      const stream = await script.stream("TIMES", {});
      for (const round of [0, 1]) {
        await stream.append("later", "delayed", { deliverAt: script.now + 24 * HOUR_MS });
        await stream.append("later", "due already", { deliverAt: script.now - HOUR_MS });
        // The clock goes back, and the timestamp does not.
        const timestamp = script.now;
        script.now -= 1000;
        await stream.append("skewed", "after the clock went back");
        stream.expected.messages.at(-1).timestamp = timestamp;
        script.now += 1000;
        if (round === 0) await stream.real.seal();
      }
      const [due] = await (await stream.real.consumer("worker")).fetch({ max: 1 });
      await due.ack();
      stream.expected.consumers.worker = { ackFloor: 0, ackPending: 0, next: [3, 5, 6] };

      const capped = await script.stream("CAPPED", { maxMessages: 2 });
      await capped.real.consumer("slow");
      for (const text of ["dropped", "kept", "kept too"]) await capped.append("capped", text);
      capped.forget(({ seq }) => seq === 1);
      capped.expected.consumers.slow = { ackFloor: 0, ackPending: 0, next: [2, 3] };
    },
  },

  // The files are taken from under the open store, as a killed writer would leave them.
  "zeroed-tail": {
    async make(script, keep) {
      const stream = await script.stream("BUSY", { blockSize: 16_384 });
      const block = join(script.dir, "streams", "BUSY", "msgs", "1.blk");
      for (let n = 0; statSync(block).size % 4096 !== 0; n++) await stream.append("busy", `commit ${n}`);
      await stream.append("busy", "written over zeros");
      keep();
    },
  },

  bucket: {
    async make(script) {
      const bucket = await script.store.bucket("settings");
      await bucket.put("theme", "light");
      await bucket.put("user.1.name", "first");
      await (await script.store.stream("KV_settings")).seal();
      await bucket.put("theme", "dark");
      const { real, expected } = await script.stream("KV_settings");
      const message = (seq, key, more) =>
        describeMessage({ seq, batchLastSeq: seq, subject: `$KV.settings.${key}`, timestamp: script.now, ...more });
      expected.config = { ...real.config };
      expected.lastSeq = 3;
      expected.messages = [
        message(2, "user.1.name", { data: "first" }),
        message(3, "theme", { data: "dark" }),
      ];
    },
  },

  mixed: {
    from: "clients",
    async make(script) {
      const before = expectedOf("clients");
      script.now = before.now;
      const stream = await script.stream("ORDERS", {});
      Object.assign(stream.expected, before.streams.ORDERS);
      for (const round of [0, 1]) {
        await stream.append("orders.eu", `in format 2, round ${round}`, { key: "clé" });
        stream.expected.consumers.billing.next.push(stream.expected.lastSeq);
        if (round === 0) await stream.real.seal();
      }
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
  if (from) cpSync(join(samplesFolder(1), from), dir, { recursive: true });
  const script = new Script(dir);
  script.store = await FileStore.open(dir, { encryption: secretOf({ secret }), now: () => script.now });
  await make(script, keep);
  await script.store.close();

  const expected = JSON.parse(JSON.stringify({ secret, ...script.expected() }));
  cpSync(keep(), checked, { recursive: true });
  assert.deepEqual(await observe(checked, expected), expected);
  cpSync(kept, join(samplesFolder(2), name), { recursive: true });
  writeFileSync(join(samplesFolder(2), `${name}.json`), `${JSON.stringify(expected, null, 1)}\n`, { flag: "wx" });
}

const scratch = mkdtempSync(join(tmpdir(), "blkstore-samples-"));
try {
  for (const [name, sample] of Object.entries(SAMPLES)) {
    const exists = existsSync(join(samplesFolder(2), name));
    if (!exists) await make(name, sample, scratch);
    console.log(`${name}: ${exists ? "exists, and is never overwritten" : "made"}`);
  }
} finally {
  rmSync(scratch, { recursive: true });
}
