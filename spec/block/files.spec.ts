// Fuzzes a store's files, and checks that the store refuses or reports whatever it cannot read.

import { dirname } from "node:path";
import { crc32 } from "node:zlib";
import { beforeAll, describe, expect, it } from "vitest";
import { Envelopes } from "../../lib/block/envelope.js";
import { decodeHeader, HEADER_BYTES } from "../../lib/block/header.js";
import { decodeSection, encodeSection } from "../../lib/block/sealed/footer.js";
import { Files } from "../../lib/disk/files.js";
import { MirroredJson } from "../../lib/local/meta/mirrored-json.js";
import { ENCRYPTED, fillBlocks, isFilled } from "../log/support.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { collect, fill } from "../support/stores.js";
import { largestAllocation, mutate, orRefused, rounds } from "./fuzzing.js";

const PLAIN = { acceptsPlain: true };
const STREAM = "/store/streams/S";
const [SEALED, ACTIVE, CHECKPOINT, JOURNAL] = ["msgs/2.blk", "msgs/3.blk", "checkpoint", "consumers/c"].map(
  (name) => `${STREAM}/${name}`,
);
const ODD_VALUES = [null, 0, -1, 1e99, "", "x", true, [], [null], {}, { maxMessages: "1" }, "A".repeat(200)];
// Far more than any of these small stores needs.
const MAX_CALLS = 20_000;
const clock = new SimulatedClock();

async function soundFiles(options) {
  const disk = new SimulatedDisk();
  const { store, stream } = await openOn(disk, options, { maxMessagesPerSubject: 2, compression: "none" });
  await fillBlocks(stream, 2, 12);
  const consumer = await stream.consumer("c", { subjects: "s.*", backoffMs: [5] });
  for (const delivery of await consumer.fetch({ max: 4 })) await (delivery.seq % 2 ? delivery.ack() : delivery.nak());
  for (const seq of [7, 15]) await stream.delete(seq);
  await fill(stream, 3);
  await store.close();
  return new Map([...disk.snapshot()].filter(([path]) => !path.endsWith("reserve")));
}

async function diskWith(files) {
  const disk = new SimulatedDisk();
  const writer = new Files(disk);
  for (const [path, bytes] of files) {
    await writer.makeFolder(dirname(path));
    await writer.write(path, bytes);
  }
  return disk;
}

/** Uses the store in most ways that there are, and returns the messages that it first gave. */
async function exercise(files, label, options = {}) {
  const disk = await diskWith(files);
  const spinning = disk.haltAfter(MAX_CALLS).then(() => expect.unreachable(`${label}: it never ends`));
  const attempt = (work) => Promise.race([orRefused(label, work), spinning]);
  const opened = await attempt(() => openOn(disk, options));
  if (!opened) return undefined;
  const { store, stream } = opened;
  const damage = [];
  const messages = await attempt(() => collect(stream.read({ onDamage: (each) => damage.push(each), limit: 1000 })));
  for (const work of [
    () => collect(stream.read({ reverse: true, subjects: "s.1", onDamage: () => {}, limit: 1000 })),
    () => Promise.all([stream.state(), stream.subjects(), stream.last("s.2")]),
    async () => (await stream.consumer("c")).fetch(),
    () => stream.append("s.1", "more"),
    () => stream.repair(),
    () => stream.reclaim(),
    () => store.close(),
  ])
    await attempt(work);
  return { messages, damage, events: opened.events };
}

/** Changes what one envelope holds, and makes every checksum right again. */
async function forgeEnvelope(file, path, random) {
  const header = decodeHeader(file, PLAIN);
  const envelopes = new Envelopes(header, PLAIN, path === JOURNAL ? "c" : undefined);
  const pieces = [...envelopes.split(file, 0)];
  const victim = random.pick(pieces.filter(({ body }) => body));
  let forged = Buffer.alloc(0);
  for (const piece of pieces) {
    let parts = piece.body && [piece.body];
    if (piece === victim && path === CHECKPOINT)
      parts = await encodeSection(piece.body[0], mutate(await decodeSection(piece.body, clock), random), clock);
    else if (piece === victim) parts = [mutate(piece.body, random, path === SEALED)];
    const bytes = parts
      ? envelopes.wrap(parts, forged.length)
      : file.subarray(piece.offset, piece.offset + piece.length);
    forged = Buffer.concat([forged, bytes]);
  }
  return forged;
}

/** Changes the numbers in a block's header, and makes its checksum right again. */
function forgeHeader(file, random) {
  const forged = Buffer.from(file);
  forged.writeBigUInt64LE(BigInt(random.pick([0, 1, 2, 5, 20, 30, 2 ** 32, 2 ** 52])), 40 + 8 * random.below(9));
  forged.writeUInt32LE(crc32(forged.subarray(0, HEADER_BYTES - 4)), HEADER_BYTES - 4);
  return forged;
}

function forgeDocument(file, random) {
  const { checksum: _, ...fields } = JSON.parse(file);
  const inner = fields.encryption ?? fields.config;
  const target = inner && random.chance(0.7) ? inner : fields;
  target[random.pick([...Object.keys(target), "compaction", "encryption"])] = random.pick(ODD_VALUES);
  return Buffer.from(MirroredJson.format(fields));
}

async function fuzz(sound, usualRounds, change, check = () => {}, options = {}) {
  const largest = await largestAllocation(async () => {
    for (let seed = 0; seed < rounds(sized(Math.ceil(usualRounds / 4), usualRounds)); seed++) {
      const [files, random] = [new Map(sound), new Random(seed)];
      await change(files, random);
      check(await exercise(files, `seed ${seed}`, { ...options, readOnly: seed % 5 === 4 }), `seed ${seed}`);
    }
  });
  expect(largest).toBeLessThan(1024 * 1024);
}

describe("a store neither hangs, nor allocates much, nor throws anything but a StoreError, with", () => {
  const sound = {};
  beforeAll(async () => {
    sound.plain = await soundFiles({});
    sound.encrypted = await soundFiles(ENCRYPTED);
  });

  it("any one file changed, and then it gives no wrong message and loses none in silence", async () => {
    const expected = (await exercise(sound.plain, "sound")).messages.map(({ seq }) => seq);
    const change = (files, random) => {
      const path = random.pick([...files.keys()]);
      files.set(path, mutate(files.get(path), random));
    };
    await fuzz(sound.plain, 100, change, ({ messages, damage }, label) => {
      const isReported = (seq) => damage.some(({ firstSeq, lastSeq }) => firstSeq <= seq && seq <= lastSeq);
      expect(
        messages.map((message) => isFilled(message) && message.seq),
        label,
      ).toEqual(expected.filter((seq) => !isReported(seq)));
    });
  });

  it.each([SEALED, ACTIVE, CHECKPOINT, JOURNAL])("nonsense under right checksums in %s", (path) =>
    fuzz(sound.plain, 50, async (files, random) => {
      if (random.chance(0.5) && path !== CHECKPOINT) files.delete(CHECKPOINT);
      files.set(path, await forgeEnvelope(files.get(path), path, random));
    }),
  );

  it("nonsense under a right checksum in a block's header", () =>
    fuzz(sound.plain, 50, (files, random) => {
      const path = random.pick([SEALED, ACTIVE]);
      files.delete(CHECKPOINT);
      files.set(path, forgeHeader(files.get(path), random));
    }));

  it.each(["plain", "encrypted"])("nonsense under a right checksum in its JSON, %s", (kind) => {
    const change = (files, random) => {
      const path = random.pick(["/store/store.json", `${STREAM}/meta.json`]);
      files.set(path, forgeDocument(files.get(path), random));
      if (random.chance(0.5)) files.delete(`${path}.copy`);
    };
    return fuzz(sound[kind], 40, change, undefined, kind === "plain" ? {} : ENCRYPTED);
  });
});
