// Fuzzes each parser of the binary format, and checks what the checksums catch.

import { crc32 } from "node:zlib";
import { describe, expect, it } from "vitest";
import { decodeChunk, encodeChunk } from "../../lib/block/chunk.js";
import { ColumnsWriter } from "../../lib/block/columns/writer.js";
import { readControlRecords, writeControlRecords } from "../../lib/block/control-record.js";
import { Envelopes } from "../../lib/block/envelope.js";
import { decodeFrame, encodeFrame } from "../../lib/block/frame.js";
import { decodeHeader, encodeHeader, HEADER_BYTES, newHeader } from "../../lib/block/header.js";
import { decodeDirectory } from "../../lib/block/index/directory.js";
import { PageCursor } from "../../lib/block/index/page.js";
import { Term } from "../../lib/block/index/term.js";
import { IndexWriter } from "../../lib/block/index/writer.js";
import { SealedBlockBuilder } from "../../lib/block/sealed/builder.js";
import { ChunkTable, ChunkTableWriter } from "../../lib/block/sealed/chunk-table.js";
import { decodeContents, decodeSection, encodeContents, encodeSection } from "../../lib/block/sealed/footer.js";
import { decodeSmallChunk, encodeSmallChunk, openSmallChunk } from "../../lib/block/sealed/small-chunk.js";
import { decodeTrailer, footerIsSound, healPage } from "../../lib/block/sealed/trailer.js";
import { COMPRESSIONS } from "../../lib/codec/index.js";
import { Dictionary } from "../../lib/s2-wasm/dictionary.js";
import { ByteReader, ByteWriter } from "../../lib/util/bytes.js";
import { Pacer } from "../../lib/util/pacer.js";
import { RangeSet } from "../../lib/util/range-set.js";
import { Random } from "../support/random.js";
import { noisy, range } from "../support/stores.js";
import { largestAllocation, mutate, orRefused, rounds } from "./fuzzing.js";

const PLAIN = { acceptsPlain: true };
const clock = { nextTurn: async () => {} };
const pacer = new Pacer(clock.nextTurn);
const header = newHeader("sealed", "ab".repeat(16), PLAIN, { number: 2, lastNumber: 3, firstSeq: 3, lastSeq: 99 });

const rowsOf = (count, text) =>
  range(1, count).map((n) => {
    const headers = n % 3 === 0 ? "NATS/1.0\r\nA: b\r\n\r\n" : "";
    const source = Buffer.from(headers + (n === 2 ? "" : text(n)));
    const optional = n % 2 === 0 ? { key: `k${n}`, id: `é${n}`, ttlMs: 500 * n, nanos: n } : {};
    const place = { headerBytes: headers.length, source, start: 0, end: source.length, size: 30 + source.length };
    const seq = 3 * n;
    return {
      seq,
      time: 2e12 + n,
      subject: `s.${n % 3}`,
      tombstone: n === 2,
      batchLastSeq: seq + 1,
      ...optional,
      ...place,
    };
  });
const rows = rowsOf(8, (n) => `payload number ${n}, `.repeat(3));
const bodies = Buffer.concat(rows.map((row) => row.source));

const removed = new RangeSet();
for (const first of [4, 40, 2 ** 40]) removed.add(first, first + 2);
const place = { firstSeq: 3, lastSeq: 6, time: 2e12 };
const records = [
  { type: "removal", floor: 2, gapSeq: 1, removed },
  { type: "batchId", id: "b", ...place },
  { type: "producer", serial: 1, id: "p", named: true, epoch: 1, sequence: 0, count: 4, ...place, skipped: [[1, 2]] },
  { type: "compaction", serial: 2, cleanSeq: 5, horizons: [{ lastSeq: 4, time: Number.POSITIVE_INFINITY }] },
];

async function chunkOf(from) {
  const { parts } = await encodeFrame({ rows: from, lastSeq: from.at(-1).seq, records: [], codec: "none" }, 0, clock);
  return (await decodeFrame(Buffer.concat(parts), clock)).chunk;
}

function columnsOf(from) {
  const writer = new ColumnsWriter();
  for (const row of from) {
    writer.names.add(row.subject);
    writer.add(row, 0);
  }
  return writer.finish();
}

/** The one page and the directory of an index in which "s.1" has ranges, and the other subjects have lists. */
async function indexOf() {
  const { columns } = await chunkOf(rowsOf(60, () => "").map((row, n) => (n < 40 ? { ...row, subject: "s.1" } : row)));
  const [writer, pages] = [new IndexWriter("subject", 1), []];
  writer.add(columns, columns.positionsFrom(0));
  const directory = await writer.finish(3, (page) => ({ offset: 7, length: pages.push(Buffer.from(page)) }), pacer);
  return { page: pages[0], directory };
}

function entriesOf(page, term) {
  const entries = [];
  for (const cursor = new PageCursor(page, term); cursor.next(); ) {
    const bounds = [];
    cursor.addRanges(1, bounds);
    entries.push([cursor.text, cursor.messages, bounds[0], bounds.at(-1)]);
  }
  return entries;
}

const dictionary = new Dictionary(bodies.subarray(0, 200));
const smallChunk = () =>
  Buffer.concat(encodeSmallChunk(Buffer.concat([columnsOf(rows), bodies]), columnsOf(rows).length, 1, dictionary));

async function sealedFile(from) {
  const writer = new SealedBlockBuilder(header, { compression: "s2" }, PLAIN, clock);
  await writer.add(await chunkOf(from), [...from.keys()]);
  return writer.finish(records, true, pacer);
}

/** Everything that a reader asks of a chunk. */
async function useChunk(chunk) {
  const { columns } = chunk;
  if (columns.count > 1) await chunk.ownBodies(1, 2, clock);
  const { buffer, byteOffset } = await chunk.bodies(clock);
  return range(0, columns.count - 1).map((i) => ({
    ...columns.rowAt(i),
    text: columns.messageAt(i, buffer, byteOffset + columns.bodyStart(i)).text(),
  }));
}

const joined = ({ parts }) => Buffer.concat(parts);
const facts = ({ seq, time, subject, tombstone, key, id, ttlMs, nanos, batchLastSeq, headerBytes }) =>
  JSON.stringify([seq, time, subject, tombstone, key, id, ttlMs, nanos, batchLastSeq, headerBytes]);
const sameRows = (found) => expect(found.map(facts)).toEqual(rows.map(facts));

/** By name: sound bytes, the parser, and a check of what it makes of the sound ones. */
const PARSERS = {
  records: [
    () => writeControlRecords(new ByteWriter(), records).finish(),
    (bytes) => readControlRecords(new ByteReader(bytes)),
    (found) => expect([found, found[0].removed.last]).toEqual([records, removed.last]),
  ],
  "a table of contents": [
    async () => encodeContents((await sealedFile(rows)).contents),
    (bytes) => decodeContents(bytes, 2),
    (found) => expect(found.spans).toMatchObject([{ firstSeq: 3, lastSeq: 24, messages: 8 }]),
  ],
  "a section": [
    async () => Buffer.concat(await encodeSection(2, Buffer.from("abc".repeat(99)), clock)),
    (bytes) => decodeSection(bytes, clock),
    (found) => expect(found.toString()).toBe("abc".repeat(99)),
  ],
  "a page of an index": [
    async () => (await indexOf()).page,
    (bytes) => [Term.prefix("s."), Term.subject("s.2"), Term.subject("s.3")].map((term) => entriesOf(bytes, term)),
    (found) => {
      const last = ["s.2", 7, 123, 177];
      expect(found).toEqual([[["s.0", 7, 126, 180], ["s.1", 46, 3, 174], last], [last], []]);
    },
  ],
  "the directory of an index": [
    async () => (await indexOf()).directory,
    (bytes) => {
      const { directory, filter } = decodeDirectory(bytes);
      const terms = [Term.subject("s.2"), Term.prefix("s."), Term.subject("t")];
      return [
        directory.placeOf(0),
        ...terms.map((term) => (term.holdersAmong(filter) & 1 ? directory.pagesFor(term) : [])),
      ];
    },
    (found) => expect(found).toEqual([{ offset: 7, length: 1 }, [0, 0], [0, 0], []]),
  ],
  "a table of chunks": [
    () => {
      const writer = new ChunkTableWriter(3);
      for (const n of range(1, 30)) writer.add({ offset: 100 * n, length: 100, firstSeq: 10 * n, lastSeq: 10 * n + 4 });
      return writer.finish();
    },
    (bytes) => {
      const table = new ChunkTable(bytes, 3);
      return [3, 24, 25, 247, 305].flatMap((seq) => [table.find(seq, 1)?.offset, table.find(seq, -1)?.offset]);
    },
    (found) => expect(found).toEqual([100, undefined, 200, 200, 300, 200, 2500, 2400, undefined, 3000]),
  ],
  "a small chunk": [
    smallChunk,
    (bytes) => useChunk(decodeSmallChunk(new ByteReader(bytes, 1), Buffer.alloc(4096), 0, dictionary)),
    sameRows,
  ],
  "a small chunk in steps": [
    smallChunk,
    (bytes) => {
      const opened = openSmallChunk(new ByteReader(bytes, 1), dictionary);
      return opened && useChunk(opened.chunk);
    },
    sameRows,
  ],
  "a header whose checksum is made right": [
    () => encodeHeader(header, PLAIN),
    (bytes) => {
      if (bytes.length >= HEADER_BYTES)
        bytes.writeUInt32LE(crc32(bytes.subarray(0, HEADER_BYTES - 4)), HEADER_BYTES - 4);
      return decodeHeader(bytes, PLAIN);
    },
    (found) => expect(found).toEqual(header),
  ],
};
for (const codec of COMPRESSIONS) {
  PARSERS[`a frame in ${codec}`] = [
    async () =>
      joined(await encodeFrame({ rows, lastSeq: 24, records: codec === "s2" ? [] : records, codec }, 300, clock)),
    async (bytes) => useChunk((await decodeFrame(bytes, clock)).chunk),
    sameRows,
  ];
  PARSERS[`a chunk in ${codec}`] = [
    async () => joined(await encodeChunk(columnsOf(rows), bodies, codec, undefined, clock)),
    async (bytes) => useChunk(await decodeChunk(bytes, clock)),
    sameRows,
  ];
}

describe("the parser of", () => {
  it.each(Object.entries(PARSERS))(
    "%s reads it, and meets nonsense with a StoreError",
    async (_, [make, parse, check]) => {
      const sound = await make();
      check(await parse(sound));
      const largest = await largestAllocation(async () => {
        for (let seed = 0; seed < rounds(1000); seed++)
          await orRefused(`seed ${seed}`, () => parse(mutate(sound, new Random(seed))));
      });
      expect(largest).toBeLessThan(1024 * 1024);
    },
  );
});

describe("checksums", () => {
  it("catch every flipped bit of a header", () => {
    for (let bit = 0; bit < 8 * HEADER_BYTES; bit++) {
      const bytes = encodeHeader(header, PLAIN);
      bytes[bit >> 3] ^= 1 << (bit % 8);
      expect(decodeHeader(bytes, PLAIN), `bit ${bit}`).toBeUndefined();
    }
  });

  it("let through only envelopes that were written at that place in that file", () => {
    const envelopes = new Envelopes(header, PLAIN);
    const sound = Buffer.concat(range(0, 9).map((n) => envelopes.wrap([Buffer.from(noisy(n, 20))], 30 * n)));
    for (let seed = 0; seed < rounds(1000); seed++) {
      const bytes = mutate(sound, new Random(seed));
      const pieces = [...envelopes.split(bytes, 0)];
      const intact = range(0, 9).filter((n) =>
        bytes.subarray(30 * n, 30 * n + 30).equals(sound.subarray(30 * n, 30 * n + 30)),
      );
      expect(
        pieces.flatMap(({ body }) => body?.toString() ?? []),
        `seed ${seed}`,
      ).toEqual(intact.map((n) => noisy(n, 20)));
      expect(pieces.reduce((sum, { length }) => sum + length, 0)).toBe(bytes.length);
    }
    expect(new Envelopes({ ...header, number: 3 }, PLAIN).unwrap(sound, 0)).toBeUndefined();
  });

  it("cover every byte past the chunks, and parity never makes a wrong file of two bad pages", async () => {
    const { file } = await sealedFile(rowsOf(8, (n) => noisy(n, 10_000)));
    const { footerOffset } = decodeTrailer(file, file.length);
    const copy = () => Buffer.from(Uint8Array.from(file).buffer);
    const random = new Random(1);
    for (let round = 0; round < rounds(300); round++) {
      const [bytes, at] = [copy(), footerOffset + random.below(file.length - footerOffset)];
      bytes[at] ^= 1 + random.below(255);
      expect(footerIsSound(bytes.subarray(footerOffset), bytes.length, bytes), `byte ${at}`).toBe(false);
      bytes[random.below(footerOffset - 4096)] ^= 1 + random.below(255);
      const damaged = Buffer.from(bytes);
      expect([await healPage(bytes, pacer), bytes.equals(damaged)], `round ${round}`).toEqual([false, true]);
    }
  });
});
