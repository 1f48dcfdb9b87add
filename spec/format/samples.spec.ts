// The sample stores of every format open whole, whatever has changed in the code since they were made.

import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { reword } from "../crypto/support.js";
import { tempFolder } from "../support/folders.js";
import { IS_LONG } from "../support/scale.js";
import { alter, collect, flip, refusal } from "../support/stores.js";
import {
  allSamples,
  expectedOf,
  messagesOf,
  observe,
  SAMPLES_FOLDER,
  sampleNames,
  samplesFolder,
  secretOf,
} from "./samples.js";

function copyOf(name, format = 1) {
  const dir = join(tempFolder(), name);
  cpSync(join(samplesFolder(format), name), dir, { recursive: true });
  return dir;
}

async function open(dir, expected, options = {}) {
  const store = await FileStore.open(dir, { encryption: secretOf(expected), now: () => expected.now, ...options });
  onTestFinished(() => store.close());
  return store;
}

it("has a sample of each codec, cipher and kind of state", () => {
  const codecs = ["none", "s2", "snappy", "lz4", "zstd", "gzip", "mixed-codecs"];
  const others = ["aes", "chacha", "passphrase", "clients", "compacted", "imported", "limited", "parity", "torn-tail"];
  expect(sampleNames()).toEqual(expect.arrayContaining([...codecs, ...others]));
  expect(sampleNames(2)).toEqual(expect.arrayContaining(["indexed", "aes", "times", "zeroed-tail", "bucket", "mixed"]));
  expect(sampleNames(3)).toEqual(expect.arrayContaining(["fields", "aes", "cold", "queue", "schedule", "mixed"]));
});

describe.each(allSamples())("the sample %s of format %i", (name, format) => {
  const expected = expectedOf(name, format);

  it("holds what is expected", async () => {
    expect(await observe(copyOf(name, format), expected)).toEqual(expected);
  });

  it.runIf(IS_LONG)("holds the same without its checkpoints", async () => {
    const dir = copyOf(name, format);
    for (const stream in expected.streams) rmSync(join(dir, "streams", stream, "checkpoint"), { force: true });
    expect(await observe(dir, expected)).toEqual(expected);
  });

  it.runIf(IS_LONG)("can be read, written to and sealed a century on", async () => {
    const [dir, now] = [copyOf(name, format), () => Date.UTC(2126, 0, 1)];
    const reader = await open(dir, expected, { now, readOnly: true });
    const writer = await open(dir, expected, { now });
    for (const [each, { messages, lastSeq, schedules }] of Object.entries(expected.streams)) {
      if (schedules) {
        const [next] = await collect((await writer.stream(each)).read({ from: lastSeq + 1, follow: true, limit: 1 }));
        expect(next).toMatchObject({ subject: schedules[0].subject, timestamp: now() });
        continue;
      }
      expect(await messagesOf(await reader.stream(each))).toEqual(messages);
      const stream = await writer.stream(each, { maxMessages: null, subjects: null });
      expect((await stream.append("orders.new", "new")).seq).toBe(lastSeq + 1);
      await stream.seal();
      await stream.reclaim();
      expect((await messagesOf(stream)).slice(0, -1)).toEqual(messages);
    }
  });
});

it.each(["none", "s2", "snappy", "lz4", "zstd", "gzip"])(
  "the sample %s has that codec in chunks and frames",
  async (name) => {
    const { streams } = await (await open(copyOf(name), expectedOf(name), { readOnly: true })).usage();
    expect(streams[0].blocks).toMatchObject([
      { sealed: true, codecs: [name] },
      { sealed: false, codecs: expect.arrayContaining([name]) },
    ]);
  },
);

it("the sample's parity heals a page", async () => {
  const [dir, expected] = [copyOf("parity"), expectedOf("parity")];
  const block = join("streams", "LARGE", "msgs", "1.blk");
  flip(join(dir, block), 3 * 4096, 4096);
  const store = await open(dir, expected);
  expect(await messagesOf(await store.stream("LARGE"))).toEqual(expected.streams.LARGE.messages);
  await store.close();
  expect(readFileSync(join(dir, block)).equals(readFileSync(join(SAMPLES_FOLDER, "parity", block)))).toBe(true);
});

it("the sample bucket opens as one", async () => {
  const bucket = await (await open(copyOf("bucket", 2), expectedOf("bucket", 2))).bucket("settings");
  expect((await bucket.get("theme")).revision).toBe(3);
  expect((await bucket.get("user.1.name")).revision).toBe(2);
});

describe("a later format", () => {
  const expected = expectedOf("aes");

  it.each([
    ["format number", (fields) => Object.assign(fields, { format: 4 })],
    ["cipher", (fields) => Object.assign(fields.encryption, { cipher: "aes-256-gcm-siv" })],
    ["key derivation", (fields) => Object.assign(fields.encryption, { kdf: "argon2id" })],
  ])("is UNSUPPORTED_FORMAT by its %s", async (_, change) => {
    const dir = copyOf("aes");
    reword(join(dir, "store.json"), change);
    await refusal(open(dir, expected), "UNSUPPORTED_FORMAT");
  });

  it.each(["store.json.copy", "streams/ORDERS/meta.json", "streams/ORDERS/meta.json.copy"])(
    "is not what a flipped bit in the number in %s means",
    async (file) => {
      const dir = copyOf("aes");
      alter(join(dir, file), (bytes) => bytes.toString().replace('"format": 1', '"format": 5'));
      expect(await observe(dir, expected)).toEqual(expected);
    },
  );
});
