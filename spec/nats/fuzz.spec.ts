import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { StoreError } from "../../lib/index.js";
import { natsUsage } from "../../lib/nats/index.js";
import { checksumFor } from "../../lib/nats/offline/checksum.js";
import { isMessageBackup, openMessageBackup } from "../../lib/nats/offline/message-backup.js";
import { openTarBackup } from "../../lib/nats/offline/tar-backup.js";
import { MessageTranslator, translateConfig } from "../../lib/nats/offline/translate.js";
import { decodeStream, encodeStream } from "../../lib/s2-wasm/index.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { range } from "../support/stores.js";
import { copyOf, streamIn } from "./support/imports.js";
import { SAMPLE_KEY } from "./support/samples.js";

const SEEDS = range(1, Number(process.env.BLKSTORE_FUZZ_RUNS ?? sized(10, 40)));
const MOST_GROWTH_BYTES = 256 * 1024 * 1024;

function mutate(original: Uint8Array, random: Random) {
  let bytes = Buffer.from(original);
  for (let edits = 1 + random.below(3); edits > 0 && bytes.length > 0; edits--) {
    // Lengths and counts crowd the start of a file.
    const at = random.below(random.chance(0.5) ? Math.min(bytes.length, 200) : bytes.length);
    const end = Math.min(bytes.length, at + 1 + random.below(12));
    bytes = random.pick([
      () => bytes.fill(bytes[at] ^ (1 << random.below(8)), at, at + 1),
      () => bytes.fill(random.pick([0, 0x37, 0x7f, 0x80, 0xff]), at, end),
      () => bytes.subarray(0, at),
      () => Buffer.concat([bytes.subarray(0, at), bytes.subarray(end)]),
      () => Buffer.concat([bytes.subarray(0, at), Buffer.from("ffffffff07", "hex"), bytes.subarray(at + 1)]),
    ])();
  }
  return bytes;
}

/** Runs a read for each seed. It may succeed or throw a StoreError, but some seeds must be noticed. */
async function fuzz(read: (random: Random) => Promise<unknown>, { mayAllPass = false } = {}) {
  let refusals = 0;
  for (const seed of SEEDS) {
    const before = process.memoryUsage().arrayBuffers;
    await read(new Random(seed)).catch((error) => {
      expect(error, `seed ${seed}: ${error.stack}`).toBeInstanceOf(StoreError);
      refusals++;
    });
    expect(process.memoryUsage().arrayBuffers - before, `seed ${seed}`).toBeLessThan(MOST_GROWTH_BYTES);
  }
  if (!mayAllPass) expect(refusals).toBeGreaterThan(0);
}

describe("spoiled files give an answer or a StoreError", () => {
  it.each([
    ["2.9", "stopped"],
    ["2.9", "chacha"],
    ["2.10", "aes"],
    ["newest", "killed"],
  ] as const)("any file of a %s folder, %s", async (version, kind) => {
    const folder = streamIn(copyOf(version, kind));
    const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, `${name}`));
    const files = paths.filter((path) => statSync(path).isFile()).sort();
    await fuzz(async (random) => {
      const file = random.pick(files);
      const original = readFileSync(file);
      writeFileSync(file, mutate(original, random));
      await natsUsage(folder, { natsKey: SAMPLE_KEY }).finally(() => writeFileSync(file, original));
    });
  });

  it.each(["2.10", "newest"] as const)("an index of %s whose checksum is made right again", async (version) => {
    const folder = streamIn(copyOf(version, "stopped"));
    const file = join(folder, "msgs", "index.db");
    const [original, checksum] = [readFileSync(file).subarray(0, -8), await checksumFor("ORDERS")];
    const read = (random: Random) => {
      const body = mutate(original, random);
      writeFileSync(file, Buffer.concat([body, checksum(body)]));
      return natsUsage(folder);
    };
    await fuzz(read, { mayAllPass: true });
  });

  it.each([
    ["2.9", "stream.tar.s2"],
    ["2.10", "stream.tar.s2"],
    ["newest", "stream.arc.s2"],
  ] as const)("a backup of %s, outside and inside its compression", async (version, name) => {
    const archive = join(copyOf(version, "backups"), "ORDERS", name);
    const original = readFileSync(archive);
    await fuzz(async (random) => {
      const inside = random.chance(0.8);
      writeFileSync(archive, inside ? encodeStream(mutate(decodeStream(original), random)) : mutate(original, random));
      const source = await ((await isMessageBackup(archive)) ? openMessageBackup : openTarBackup)(archive);
      translateConfig(source.config);
      const translator = new MessageTranslator(source.config);
      for await (const batch of (await source.liveMessages()).batches())
        batch.map((message) => translator.translate(message));
    });
  });
});
