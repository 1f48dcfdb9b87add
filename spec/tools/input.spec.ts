import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { readRecords } from "../../tools/cli/input/index.js";
import { readLines } from "../../tools/cli/input/lines.js";
import { readText } from "../../tools/cli/input/text.js";
import { tempFolder } from "../support/folders.js";

async function read(name, contents, options = {}) {
  const file = join(tempFolder(), name);
  writeFileSync(file, contents);
  const result = { records: [], payloads: [], notices: [], error: undefined };
  try {
    for await (const group of readRecords(file, { fields: [], onNotice: (n) => result.notices.push(n), ...options })) {
      result.records.push(...group);
    }
  } catch (error) {
    result.error = error.message;
  }
  result.payloads = result.records.map(({ payload }) => payload);
  return result;
}

const utf16 = (text) => Buffer.from(text, "utf16le");
const sample = (name) => readFileSync(`data-samples/put/${name}`, "utf8");

describe.each(["stock.csv", "orders.jsonl", "app.log"])("%s as people save it", (name) => {
  it.each(
    Object.entries({
      "a BOM": (text) => `\ufeff${text}`,
      "UTF-16": (text) => utf16(`\ufeff${text}`),
      "UTF-16, big-endian": (text) => utf16(`\ufeff${text}`).swap16(),
      "UTF-16 with no mark": utf16,
      CRLF: (text) => text.replaceAll("\n", "\r\n"),
      CR: (text) => text.replaceAll("\n", "\r"),
      "blank lines": (text) => `\n${text.replaceAll("\n", "\n \n")}\n`,
      "no last line end": (text) => text.trimEnd(),
      gzip: gzipSync,
    }),
  )("gives the same records with %s", async (_, save) => {
    const clean = await read(name, sample(name));
    expect(clean.payloads.length).toBeGreaterThan(3);
    expect(await read(name, save(sample(name)))).toMatchObject({ payloads: clean.payloads, error: undefined });
  });
});

describe("CSV", () => {
  const CLEAN = 'subject,name,price\na.b,"Set, metric",1.5\na.c,Saw,2\n';
  const PAYLOADS = [
    '{"subject":"a.b","name":"Set, metric","price":"1.5"}',
    '{"subject":"a.c","name":"Saw","price":"2"}',
  ];
  const separated = (by) => CLEAN.replace(/,(?! )/g, by);

  describe.each([[["subject"]], [[]]])("with the fields %j", (fields) => {
    it.each(
      Object.entries({
        semicolons: separated(";"),
        tabs: separated("\t"),
        "spaces after separators": separated(", "),
        "a sep= line": `sep=|\n${separated("|")}`,
        "a title": `Stock list\n\n${CLEAN}`,
        "a padded title": `Stock list,,\n,,\n${CLEAN}`,
        "a title with a stray quote": `"Stock list\n${CLEAN}`,
        "details above the table": `Subject,Stock\nCreated,2026-03-01\n\n${CLEAN}`,
        "an empty last column": CLEAN.replaceAll("\n", ",\n"),
        "rows of separators": `${CLEAN},,\n,,\n`,
        "the header again": CLEAN.replace("a.c", "\ufeffsubject,name,price\na.c"),
      }),
    )("reads a file with %s", async (_, text) => {
      expect(await read("s.CSV", text, { fields })).toMatchObject({ payloads: PAYLOADS, error: undefined });
    });
  });

  it("says what it skipped above the header", async () => {
    const { notices } = await read("s.csv", `Stock list\n\n${CLEAN}`);
    expect(notices).toEqual(['Took line 3 as the header, and skipped "Stock list" above it.']);
  });

  it("follows the letter case of the field asked for", async () => {
    const shouted = CLEAN.replace(/.*/, (header) => header.toUpperCase());
    expect((await read("s.csv", shouted, { fields: ["subject"] })).payloads).toEqual(PAYLOADS);
    expect((await read("s.csv", "subject,orderId\na,1\n", { fields: ["subject"] })).payloads).toEqual([
      '{"subject":"a","orderId":"1"}',
    ]);
  });

  it.each([
    ["decimal commas", "a;b\n1,5;2,5\n", {}, '{"a":"1,5","b":"2,5"}'],
    ["a line break in a value", 'a,b\r\n"x\r\ny",2\r\n', {}, '{"a":"x\\ny","b":"2"}'],
    ["an inch mark", 'a,b\n5" pipe,2\n', {}, '{"a":"5\\" pipe","b":"2"}'],
    ["an unnamed index", ",a,b\n0,x,y\n", {}, '{"column1":"0","a":"x","b":"y"}'],
    ["names that objects treat apart", "__proto__,2024\nx,y\n", { headerLine: 1 }, '{"__proto__":"x","2024":"y"}'],
    ["chosen columns", "B,X,A\n1,2,3\n", { columns: ["a", "b"] }, '{"a":"3","b":"1"}'],
    ["no header", "1,2\n", { header: false, columns: ["a", "b"] }, '{"a":"1","b":"2"}'],
    ["spaces, if asked", "a,b\n x ,y\n", { literal: true }, '{"a":" x ","b":"y"}'],
    ["Windows-1252", Buffer.from("a,b\n\x80,\xe9\n", "latin1"), { encoding: "windows-1252" }, '{"a":"€","b":"é"}'],
  ])("takes %s", async (_, text, options, payload) => {
    expect(await read("s.csv", text, options)).toMatchObject({ payloads: [payload], error: undefined });
  });

  it("keeps a row named Total that is not the last", async () => {
    expect((await read("s.csv", "a,b\nx,1\ntotal,2\ny,3\n")).payloads).toHaveLength(3);
  });

  it.each([
    ["a short row", 'a,b,c\n"1\n1",2,3\n\n4,5\n', 1, /^Line 5: .* 2 cells, but the table has 3/],
    ["a long row", "a,b\n1,2\n3,4,5\n6,7\n", 1, /^Line 3: .* Put quotes around/],
    ["a long first row", "id,name\nx,y,z\n", 0, /^Line 1: this could be a title, or a header with too few names/],
    ["an open quote", 'a,b\n1,2\n"3,4\n5,6\n', 1, /^Line 3: a quote opens/],
    ["a quote that another row closes", 'a,b\n1,2\n"3,4\n"5",6\n', 1, /^Line 3: a quote in this row is out of place/],
    ["a row of totals", "a,b\nx,1\nTotal,1\n", 1, /^Line 3: this looks like a row of totals/],
    ["a row of units", "a,b\n,kg\nx,1\n", 0, /^Line 2: this looks like a row of units/],
    ["no header", "x,1\ny,2\n", 0, /^Line 1: this should be the header/],
    ["two columns of one name", "a,a\n1,2\n", 0, /two columns are named "a"/],
    ["two possible delimiters", "a,b;c\n1,2;3\n", 0, /"," or ";".*--delimiter/],
    ["Latin-1", Buffer.from("a,b\n1,2\n3,\xe9\n", "latin1"), 1, /^Line 3: the text is not valid UTF-8.*--encoding/],
    ["a workbook", Buffer.from("PK\x03\x04..."), 0, /save the sheet as CSV/],
  ])("stops at %s, after the records before it", async (_, text, count, message) => {
    const { payloads, error } = await read("s.csv", text);
    expect(error).toMatch(message);
    expect(payloads).toHaveLength(count);
  });

  it("names the columns when the one asked for is missing", async () => {
    const { error } = await read("s.csv", "a;b\n1;2\n", { fields: ["subject"] });
    expect(error).toBe('Line 1: no column is named "subject". The columns are "a", "b".');
  });
});

describe("JSON Lines", () => {
  it("keeps records as written, and takes fields by path, in any case, with all their digits", async () => {
    const line = '{ "Subject": "a.b", "note": "1 \\" 2", "user": {"id": 9007199254740993}, "n": 1.50 }';
    const { records } = await read("s", `\n${line}\n`, { fields: ["subject", "user.id"] });
    expect(records).toEqual([{ line: 2, payload: line, values: ["a.b", "9007199254740993"] }]);
  });

  it.each([
    ['{"s":"a"}\n{"s":', /^Line 2: it is not valid JSON/],
    ['{"s":"a"}\n{"t":1}', /^Line 2: the record has no field "s". Its fields are "t"/],
    ['{"s":null}', /^Line 1: the field "s" must hold text or a number, not null/],
    ['[\n{"s":"a"}\n]', /^Line 1: a JSON array/],
    ['[{"s":"a"}]', /^Line 1: a JSON array/],
    ['{\n"s":"a"\n}', /^Line 1: a record is spread over several lines/],
    [gzipSync('{"s":"a"}\n{"s":"b"}\n').subarray(0, -4), /^Line 3: the gzip data is cut short/],
  ])("explains %j", async (text, message) => {
    expect((await read("s.jsonl", text, { fields: ["s"] })).error).toMatch(message);
  });
});

describe("lines", () => {
  async function linesOf(chunks, maxLength = 1000) {
    const lines = [];
    for await (const { texts } of readLines(readText(Readable.from(chunks)), maxLength)) lines.push(...texts);
    return lines;
  }

  it("are the same wherever the chunks are cut", async () => {
    const line = fc.string({ unit: fc.constantFrom("a", "é", "大", "😀", "\ufffd"), minLength: 1 });
    const ends = fc.constantFrom("\n", "\r\n", "\r");
    const encodings = fc.constantFrom("utf8", "utf16le");
    const check = async (lines, end, encoding, size) => {
      const bytes = Buffer.from(`\ufeffx${end}${lines.join(end)}`, encoding);
      const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, i) =>
        bytes.subarray(i * size, (i + 1) * size),
      );
      expect(await linesOf(chunks)).toEqual(["x", ...lines]);
    };
    await fc.assert(fc.asyncProperty(fc.array(line), ends, encodings, fc.integer({ min: 1, max: 9 }), check), {
      seed: 8,
    });
  });

  it("refuses an endless line without reading on", async () => {
    function* endless() {
      for (;;) yield Buffer.alloc(100, "x");
    }
    await expect(linesOf(endless())).rejects.toThrow(/Line 1: it is longer than 1000 B/);
  });
});
