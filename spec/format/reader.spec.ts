// The second reader, which follows docs/format.md, agrees with the store about the samples and about new files.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { Envelopes } from "../../lib/block/envelope.js";
import { confide, KEY } from "../crypto/support.js";
import { collect, fill, testStore } from "../support/stores.js";
import { POSITION } from "./reader/containers.js";
import { readJournal } from "./reader/journal.js";
import { readStore } from "./reader/store.js";
import { allSamples, describeMessage, expectedOf, samplesFolder, secretOf } from "./samples.js";

const OTHER_CODECS = ["snappy", "lz4", "zstd", "gzip", "mixed-codecs"];
const SAMPLES = allSamples()
  .filter(([name]) => !OTHER_CODECS.includes(name))
  .map(([name, format]) => {
    const expected = expectedOf(name, format);
    return [name, format, expected, readStore(join(samplesFolder(format), name), secretOf(expected))];
  });
const streamsOf = (wanted) => SAMPLES.flatMap(([, format, , read]) => (format === wanted ? Object.values(read) : []));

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
  it.each(SAMPLES)("reads the sample %s of format %i", (_name, _format, { streams, trimmedBytes }, read) => {
    expect(Object.keys(read).sort()).toEqual(Object.keys(streams).sort());
    for (const [each, { id, config, lastSeq, messages, cursors, batchIds, consumers }] of Object.entries(streams)) {
      const stream = read[each];
      expect({ id: stream.id, config: stream.config, lastSeq: stream.lastSeq }).toEqual({ id, config, lastSeq });
      expect(stream.messages.map(describeMessage)).toEqual(messages);
      expect(stream.blocks.at(-1).tornBytes).toBe(trimmedBytes);

      const notes = (type) => stream.notes.filter((note) => note.type === type);
      const ranges = notes(2).map((note) => [note.id, { firstSeq: note.firstSeq, lastSeq: note.firstSeq + note.more }]);
      expect(Object.fromEntries(ranges)).toEqual(batchIds);
      const producers = notes(4).filter((note) => !stream.schedules.some(({ producer }) => producer === note.id));
      expect(Object.fromEntries(producers.map((note) => [note.id, note.cursor]))).toEqual(cursors);
      expect(Object.keys(stream.journals).sort()).toEqual(Object.keys(consumers).sort());
      for (const [snapshot] of Object.values(stream.journals)) expect(snapshot.toString()).toContain('"ackWaitMs"');
      if (trimmedBytes === 0 && !stream.blocks.at(-1).zeroedBytes) expectCheckpointToAgree(stream);
    }
  });

  it("meets every column, note and kind of block in the samples of format 1", () => {
    const streams = streamsOf(1);
    const blocks = streams.flatMap((stream) => stream.blocks);
    expect(blocks.flatMap(({ runs }) => runs).reduce((bits, { present }) => bits | present, 0)).toBe(511);
    expect(new Set(streams.flatMap(({ notes }) => notes.map(({ type }) => type)))).toEqual(new Set([1, 2, 3, 4, 5]));
    expect(blocks.some(({ hasParity }) => hasParity)).toBe(true);
    expect(blocks.some(({ header }) => header.lastIndex > header.index)).toBe(true);
    expect(streams.some((stream) => stream.blocks[0].header.index > 1)).toBe(true);
    expect(streams.some(({ checkpoint }) => checkpoint?.subjects.length > 0)).toBe(true);
  });

  it("meets what format 2 adds in its samples", () => {
    const streams = streamsOf(2);
    const blocks = streams.flatMap((stream) => stream.blocks);
    for (const kind of ["active", "sealed"]) {
      const runs = blocks.flatMap((block) => (block.header.kind === kind ? block.runs : []));
      expect(runs.reduce((bits, { present }) => bits | present, 0) & 1536).toBe(1536);
    }
    const indexes = blocks.flatMap((block) => block.indexes ?? []);
    expect(indexes.some(({ pages }) => pages > 1) && indexes.some(({ hasRanges }) => hasRanges)).toBe(true);
    expect(blocks.some(({ dictionary, header }) => dictionary && header.cipher)).toBe(true);
    expect(blocks.some(({ runs }) => new Set(runs.map(({ isSmall }) => isSmall)).size === 2)).toBe(true);
    expect(blocks.some(({ zeroedBytes }) => zeroedBytes > 0)).toBe(true);
    expect(streams.some((each) => new Set(each.blocks.map(({ header }) => header.version)).size === 2)).toBe(true);
    expect(streams.some(({ notes }) => notes.some(({ type }) => type === 6))).toBe(true);
  });

  it("meets what format 3 adds in its samples", () => {
    const streams = streamsOf(3);
    const blocks = streams.flatMap((stream) => stream.blocks);
    expect(blocks.some(({ setting }) => setting?.isCold)).toBe(true);
    const chunks = blocks.flatMap(({ setting, runs }) => (setting?.compression === "fields" ? runs : []));
    expect(new Set(chunks.map(({ isSplit }) => isSplit))).toEqual(new Set([true, false]));
    expect(blocks.some(({ runs, header }) => runs[0]?.isSplit && header.cipher)).toBe(true);
    expect(streams.some((each) => new Set(each.blocks.map(({ header }) => header.version)).size === 3)).toBe(true);

    const { schedules, notes } = streams.find((stream) => stream.schedules.length > 0);
    expect(schedules).toMatchObject([{ name: "daily", cron: "0 9 * * *", timezone: "Europe/Paris", text: "run" }]);
    const { cursor } = notes.findLast(({ id }) => id === schedules[0].producer);
    expect(JSON.parse(cursor).at(-1)[1]).toBe(Date.UTC(2026, 0, 1, 8));

    const { printer } = streams.find(({ journals }) => journals.printer).journals;
    expect(readJournal(printer, "printer")).toMatchObject({
      ...{ kind: 6, settings: { paused: true }, madeDue: [4] },
      entries: { 3: { state: "waiting", releases: expect.any(Number) } },
    });
  });

  it("reads a block whose chunk table has several groups", async () => {
    const { dir, store, stream } = await testStore();
    await fill(stream, 2000, { batch: 500 });
    await stream.purge({ subject: "s.3" });
    await stream.seal();
    await store.close();
    const { S } = readStore(dir);
    expect(S.blocks[0].runs.length).toBeGreaterThan(24);
    expect(S.blocks[0].indexes).toHaveLength(1);
    expect(S.messages).toHaveLength(1800);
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
  const envelopes = new Envelopes({ kind: "active", streamId: "0".repeat(32), number: 1 }, { acceptsPlain: true });
  expect(envelopes.wrap([body], 264).toString("hex")).toBe(shown);
});
