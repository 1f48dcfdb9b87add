import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { Envelopes } from "../../lib/block/envelope.js";
import { confide, KEY } from "../crypto/support.js";
import { collect, fill, testStore } from "../support/stores.js";
import { POSITION } from "./reader/containers.js";
import { readStore } from "./reader/store.js";
import { describeMessage, expectedOf, SAMPLES_FOLDER, sampleNames, secretOf } from "./samples.js";

const OTHER_CODECS = ["snappy", "lz4", "zstd", "gzip", "mixed-codecs"];
const NAMES = sampleNames().filter((name) => !OTHER_CODECS.includes(name));
const samples = Object.fromEntries(
  NAMES.map((name) => [name, readStore(join(SAMPLES_FOLDER, name), secretOf(expectedOf(name)))]),
);

/** The checkpoint says of each block what the block itself does. */
function expectCheckpointToAgree({ checkpoint, blocks, messages, floor }) {
  const sizeOf = (some) => some.reduce((sum, { size }) => sum + size, 0);
  const described = blocks.map(({ header, runs, lastSeq, fileBytes, setting }) => {
    const stored = runs.flatMap((run) => run.messages);
    const live = stored.filter((message) => messages.includes(message));
    return {
      ...{ salt: header.salt, lastSeq, fileBytes, ...(setting && { setting }) },
      flags: (header.kind === "sealed" ? 1 : 0) + (header.cipher ? 2 : 0) + 16 * (header.version - 1),
      position: Object.fromEntries(POSITION.map((field) => [field, header[field]])),
      ...{ messages: live.length, bytes: sizeOf(live), storedMessages: stored.length, storedBytes: sizeOf(stored) },
    };
  });
  expect(checkpoint).toMatchObject({ clean: true, floor, blocks: described });
  for (const { subject, messages: count } of checkpoint.subjects)
    expect(messages.filter((message) => message.subject === subject)).toHaveLength(count);
}

describe("a reader written from docs/format.md", () => {
  it.each(NAMES)("reads the sample %s", (name) => {
    const { streams, trimmedBytes } = expectedOf(name);
    expect(Object.keys(samples[name]).sort()).toEqual(Object.keys(streams).sort());
    for (const [each, { id, config, lastSeq, messages, cursors, batchIds, consumers }] of Object.entries(streams)) {
      const stream = samples[name][each];
      expect({ id: stream.id, config: stream.config, lastSeq: stream.lastSeq }).toEqual({ id, config, lastSeq });
      expect(stream.messages.map(describeMessage)).toEqual(messages);
      expect(stream.blocks.at(-1).tornBytes).toBe(trimmedBytes);

      const notes = (type) => stream.notes.filter((note) => note.type === type);
      const ranges = notes(2).map((note) => [note.id, { firstSeq: note.firstSeq, lastSeq: note.firstSeq + note.more }]);
      expect(Object.fromEntries(ranges)).toEqual(batchIds);
      expect(Object.fromEntries(notes(4).map((note) => [note.id, note.cursor]))).toEqual(cursors);
      expect(Object.keys(stream.journals).sort()).toEqual(Object.keys(consumers).sort());
      for (const [snapshot] of Object.values(stream.journals)) expect(snapshot.toString()).toContain('"ackWaitMs"');
      if (trimmedBytes === 0) expectCheckpointToAgree(stream);
    }
  });

  it("meets every column, note and kind of block in the samples", () => {
    const streams = Object.values(samples).flatMap(Object.values);
    const blocks = streams.flatMap((stream) => stream.blocks);
    expect(blocks.flatMap(({ runs }) => runs).reduce((bits, { present }) => bits | present, 0)).toBe(511);
    expect(new Set(streams.flatMap(({ notes }) => notes.map(({ type }) => type)))).toEqual(new Set([1, 2, 3, 4, 5]));
    expect(blocks.some(({ hasParity }) => hasParity)).toBe(true);
    expect(blocks.some(({ header }) => header.lastIndex > header.index)).toBe(true);
    expect(streams.some((stream) => stream.blocks[0].header.index > 1)).toBe(true);
    expect(streams.some(({ checkpoint }) => checkpoint?.subjects.length > 0)).toBe(true);
  });

  it.each([undefined, "aes-256-gcm", "chacha20-poly1305"])(
    "reads what is written today (cipher: %s)",
    async (cipher) => {
      const encryption = cipher && { key: KEY, cipher };
      const { dir, store, stream } = await testStore({ encryption }, { blockSize: 128 * 1024, maxMessages: 900 });
      await fill(stream, 600, { length: 300 });
      await confide(stream);
      await stream.purge({ subject: "s.3" });
      await stream.seal();
      await stream.update({ compression: "producer" });
      await fill(stream, 400);
      await stream.seal();
      await stream.appendBatch([{ subject: "s", data: "packed ".repeat(50) }], { compression: "s2" });
      await stream.delete(500);
      const messages = await collect(stream.read());
      await store.close();

      const { S } = readStore(dir, encryption);
      expect(S.messages.map(describeMessage)).toEqual(messages.map(describeMessage));
      expect(S.blocks.map(({ setting }) => setting?.compression)).toContain("producer");
      expectCheckpointToAgree(S);
    },
  );
});

it("the frame that docs/format.md takes apart is the one that the store writes", async () => {
  const page = readFileSync(new URL("../../docs/format.md", import.meta.url), "utf8");
  const shown = page
    .slice(page.indexOf("## Active blocks"))
    .match(/^([0-9a-f]{2} )+(?= )/gm)
    .join("")
    .replaceAll(" ", "");
  const { stream, blockPath } = await testStore();
  await stream.append("a.b", "hi");
  const body = readFileSync(blockPath(1)).subarray(264 + 10);
  const envelopes = new Envelopes({ kind: "active", streamId: "0".repeat(32), index: 1 }, { acceptsPlain: true });
  expect(envelopes.wrap([body], 264).toString("hex")).toBe(shown);
});
