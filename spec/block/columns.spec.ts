// Tests of the columns in which frames and chunks store messages.

import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Columns } from "../../lib/block/columns/reader.js";
import { SubjectList } from "../../lib/block/columns/subject-list.js";
import { wordsOf } from "../../lib/block/columns/subject-list-writer.js";
import { ColumnsWriter } from "../../lib/block/columns/writer.js";
import { Interner } from "../../lib/block/index/interner.js";
import { totalsOf } from "../../lib/block/span.js";
import { logicalSize } from "../../lib/message/message.js";
import { ByteReader } from "../../lib/util/bytes.js";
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
  it("read back as written, and total the same, by a writer that is used again", () => {
    const writer = new ColumnsWriter();
    check(fc.array(draft, { maxLength: 20 }), (drafts) => {
      const rows = rowsOf(drafts);
      for (const row of rows) {
        writer.names.add(row.subject);
        writer.add(row, 0);
      }
      const reader = new ByteReader(writer.finish(1));
      const columns = new Columns(reader);
      expect(range(0, columns.count - 1).map((i) => columns.rowAt(i))).toMatchObject(rows);
      expect([columns.totals(), reader.done]).toEqual([totalsOf(rows), true]);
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

  it("are numbered in order of first appearance", () =>
    check(names, (list) => {
      const [numbering, distinct] = [new Interner(), [...new Set(list)]];
      const numberOf = (each) => numbering.numberOf(wordsOf(Buffer.from(`?${each}`)), 1, 1 + Buffer.byteLength(each));
      expect([...list, ...list].map(numberOf)).toEqual([...list, ...list].map((each) => distinct.indexOf(each)));
      expect(numbering.names.text.toString()).toBe(distinct.join("\n"));
    }));

  it("keep their own numbers when there are enough for hashes to collide", () => {
    const list = new SubjectList(Buffer.from(range(1, 300_000).join("\n")));
    const [numbering, { words, starts }] = [new Interner(), list];
    const wrong = (at) => numbering.numberOf(words, starts[at], starts[at + 1] - 1) !== at;
    expect([...range(0, 299_999), ...range(0, 299_999)].filter(wrong)).toEqual([]);
  });
});
