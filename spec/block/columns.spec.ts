// Tests of the columns in which frames and chunks store messages.

import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Columns } from "../../lib/block/columns/reader.js";
import { SubjectList } from "../../lib/block/columns/subject-list.js";
import { ColumnsWriter } from "../../lib/block/columns/writer.js";
import { Interner } from "../../lib/block/index/interner.js";
import { sortTerms } from "../../lib/block/index/sort.js";
import { totalsOf } from "../../lib/block/span.js";
import { logicalSize } from "../../lib/message/message.js";
import { ByteReader } from "../../lib/util/bytes.js";
import { Pacer } from "../../lib/util/pacer.js";
import { range } from "../support/stores.js";

const check = (...property) => fc.assert(fc.property(...property), { seed: 5, numRuns: 300 });
// "Ċ" ends in the byte 0x8a, and "\v" is 0x0b: each is a bit away from a line feed.
const name = fc.string({ unit: fc.constantFrom("a", "b", "Ċ", "\v", "😀"), minLength: 1, maxLength: 9 });
const names = fc.array(name, { minLength: 1, maxLength: 150, size: "max" });
const rarely = (value, otherwise) => fc.oneof({ arbitrary: fc.constant(otherwise), weight: 12 }, value);
const wide = fc.integer({ min: 1, max: 2 ** 40 });
const draft = fc.record({
  subject: name,
  dataBytes: fc.option(fc.nat(20_000)),
  gap: rarely(wide, 0),
  wait: rarely(wide, 0),
  more: rarely(fc.nat(3), 0),
  headerBytes: rarely(fc.nat(300), 0),
  key: rarely(fc.string()),
  id: rarely(name),
  ttlMs: rarely(wide),
  deliverAt: rarely(fc.oneof(fc.nat(5000), fc.constant(8.64e15))),
  skewMs: fc.constantFrom(0, 0, 0, 0, 3),
  nanos: rarely(fc.integer({ min: 1, max: 999_999 })),
});

function rowsOf(drafts) {
  let last = { seq: 0, time: 0, batchLastSeq: 0, end: 0 };
  return drafts.map(({ dataBytes, gap, wait, more, ...fields }) => {
    const { subject, key = "", headerBytes } = fields;
    const seq = last.seq + 1 + gap;
    last = {
      ...fields,
      seq,
      time: last.time + wait,
      batchLastSeq: last.batchLastSeq >= seq ? last.batchLastSeq : seq + more,
      size: logicalSize(Buffer.byteLength(subject), Buffer.byteLength(key), headerBytes, dataBytes ?? 0),
      tombstone: dataBytes === null,
      start: last.end,
      end: last.end + headerBytes + (dataBytes ?? 0),
    };
    return last;
  });
}

describe("columns", () => {
  it("read back as written, total the same, and copy to the same bytes, by a writer that is used again", () => {
    const writer = new ColumnsWriter();
    check(fc.array(draft, { maxLength: 20 }), (drafts) => {
      const rows = rowsOf(drafts);
      for (const row of rows) {
        writer.names.add(row.subject);
        writer.add(row, 0);
      }
      const bytes = writer.finish(1);
      const reader = new ByteReader(bytes);
      const columns = new Columns(reader);
      expect(range(0, columns.count - 1).map((i) => columns.rowAt(i))).toMatchObject(rows);
      expect([columns.totals(), reader.done]).toEqual([totalsOf(rows), true]);
      for (const [i, row] of rows.entries()) {
        writer.names.add(row.subject);
        writer.copy(columns, i, 0);
      }
      expect(writer.finish(1)).toEqual(bytes);
    });
  });
});

describe("subjects", () => {
  it("are found by position without the others being decoded", () =>
    check(names, (list) => {
      const bytes = Buffer.from(list.join("\n"));
      expect(list.map((_, at) => new SubjectList(bytes).name(at))).toEqual(list);
      expect(() => new SubjectList(bytes).name(list.length)).toThrow(/no subject/);
    }));

  /** Numbers the names in batches of this size, as a seal does. */
  function numbersOf(interner, list, batchSize) {
    const { words, starts } = new SubjectList(Buffer.from(list.join("\n")));
    const bounds = Int32Array.from(list.flatMap((_, at) => [starts[at], starts[at + 1] - 1]));
    const numbers = new Int32Array(list.length);
    for (let at = 0; at < list.length; at += batchSize)
      interner.number(words, bounds.subarray(2 * at), numbers.subarray(at, at + batchSize));
    return [...numbers];
  }

  it("are numbered in order of first appearance", () =>
    check(names, (list) => {
      const [interner, distinct, twice] = [new Interner(), [...new Set(list)], [...list, ...list]];
      expect(numbersOf(interner, twice, 7)).toEqual(twice.map((each) => distinct.indexOf(each)));
      expect(interner.names.bytes.toString("utf8", 0, interner.names.length - 1)).toBe(distinct.join("\n"));
    }));

  it("keep their own numbers when there are enough for hashes to collide", () => {
    const list = range(1, 300_000);
    expect(numbersOf(new Interner(), [...list, ...list], 1000).filter((number, at) => number !== at % 300_000)).toEqual(
      [],
    );
  });

  it("are sorted by their bytes", () => {
    const lists = fc.uniqueArray(fc.string({ unit: fc.constantFrom(..."ab\n\0é"), maxLength: 9 }), { size: "large" });
    return fc.assert(
      fc.asyncProperty(lists, async (list) => {
        const terms = list.map((each) => Buffer.from(each));
        const starts = new Int32Array(terms.length + 1);
        for (const [at, term] of terms.entries()) starts[at + 1] = starts[at] + term.length + 1;
        const order = await sortTerms(
          { count: terms.length, bytes: Buffer.from(list.join("\n")), starts },
          new Pacer(async () => {}),
        );
        expect([...order].map((at) => terms[at])).toEqual(terms.toSorted(Buffer.compare));
      }),
    );
  });
});
