import { existsSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { AMOUNT } from "../../tools/cli/input/csv-layout.js";
import { readRecords } from "../../tools/cli/input/index.js";
import { readJson } from "../../tools/cli/input/json.js";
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
  result.payloads = result.records.map(({ payload }) => payload.toString());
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
  const OPEN_QUOTE = 'id\ttext\n1\t"so\n2\tplain\n3\ton"\n4\tlast\n';
  const QUOTED_WORD = 'id\ttext\n1\t"Big" news\n2\tplain\n';
  const NO_HEADER = "ida,Rome,owner\nleo,Bern,guest\nmia,Graz,guest\n";
  const FEW_NAMES = "name,note,,,\nIda,new,red,tall,Rome\nLeo,old,tan,short,Bern\n";
  const separated = (by) => CLEAN.replace(/,(?! )/g, by);

  describe.each([[["subject"]], [[]]])("with the fields %j", (fields) => {
    it.each(
      Object.entries({
        semicolons: separated(";"),
        tabs: separated("\t"),
        "spaces after separators": separated(", "),
        "a sep= line": `sep=|\n${separated("|")}`,
        "a title": `Stock list\n\n${CLEAN}`,
        "a title with a comma": `Stock list, March\n${CLEAN}`,
        comments: `# by the till\n# shop: 4, floor: 2, unit: EUR\n${CLEAN}`,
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

  it("takes a cell of millions of digits for no amount", () => {
    expect([AMOUNT.test("1,032.50 €"), AMOUNT.test(`${"1".repeat(12e6)}€`)]).toEqual([true, false]);
  });

  it("says what it skipped above the header", async () => {
    const { notices } = await read("s.csv", `Stock list\n\n${CLEAN}`);
    expect(notices).toEqual([
      'Took line 3 as the header, and skipped "Stock list" above it.',
      'Took the columns "subject", "name", "price" from line 3. If that is no header, pass --header-line or --no-header.',
    ]);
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

  it.each([
    ["quotes as text", OPEN_QUOTE, { quotes: false }, "text", ['"so', "plain", 'on"', "last"]],
    ["quotes around lines", OPEN_QUOTE, { quotes: true }, "text", ["so\n2\tplain\n3\ton", "last"]],
    ["a quoted word", QUOTED_WORD, { quotes: false }, "text", ['"Big" news', "plain"]],
    ["a spreadsheet's line break", 'id\ttext\n1\t"a\nb"\n', {}, "text", ["a\nb"]],
    ["a title with a comma", "Costs, May\narea,sum\neast,1\nwest,2\n", {}, "sum", ["1", "2"]],
    ["a comment with a comma", "# v2\n# at: home, in: C\ntime,temp\n9:00,1\n", {}, "temp", ["1"]],
    ["a header with few names", FEW_NAMES, { headerLine: 1 }, "column5", ["Rome", "Bern"]],
    ["files joined in another order", "a,b\n1,2\nb,a\n4,3\na,b\n5,6\n", {}, "a", ["1", "3", "5"]],
    ["years as names", "land,2021,2022\nChad,1,2\nMali,3,4\n", {}, "2022", ["2", "4"]],
    ["missing values first", "a,b\nNA,NA\n1,2\n", {}, "a", ["NA", "1"]],
    ["a name twice", "a,a,a_2\n1,2,3\n", {}, "a_3", ["2"]],
    ["a value longer than a chunk", `a,b\n"${"x\n".repeat(2e5)}",1\ny,2\n`, {}, "b", ["1", "2"]],
  ])("reads %s", async (_, text, options, column, values) => {
    const { payloads, error } = await read("s.csv", text, options);
    expect([error, payloads.map((payload) => JSON.parse(payload)[column])]).toEqual([undefined, values]);
  });

  it.each([
    ["names that differ in their capitals", "name,City\nida,Rome\nleo,Bern\n", '{"name":"ida","City":"Rome"}'],
    [
      "padded details above it",
      "Author,Ida Berg,,\nNr,Art,Preis,Zahl\n1,a,2,3\n",
      '{"Nr":"1","Art":"a","Preis":"2","Zahl":"3"}',
    ],
    ["padded details above words", "Owner,Sales,,\nname,a,b,c\nIda,x,y,z\n", '{"name":"Ida","a":"x","b":"y","c":"z"}'],
    ["a word above amounts", "Spieler,Punkte\nIda,fehlt\nLeo,12\nMia,14\n", '{"Spieler":"Ida","Punkte":"fehlt"}'],
    ["a value that could be a name", "key,value\nname,shop\nport,80\ntries,3\n", '{"key":"name","value":"shop"}'],
    ["spaces that its rows lack", "name, score\nIda,absent\nLeo,12\n", '{"name":"Ida","score":"absent"}'],
    ["a comma within a name", '"Last, First",born\nIda,unknown\nLeo,12\n', '{"Last, First":"Ida","born":"unknown"}'],
    ["a # before it", "# x, y\n1,2\n3,4\n", '{"# x":"1","y":"2"}'],
    ["a # before it, over words", "# Vorname, Ort\nIda,Rom\n", '{"# Vorname":"Ida","Ort":"Rom"}'],
    ["a # in it and in its values", "# in list,tint\n#1,red\n#2,tan\n", '{"# in list":"#1","tint":"red"}'],
  ])("takes a header with %s, as release 1.0 did", async (_, text, first) => {
    const { payloads, error } = await read("s.csv", text);
    expect([error, payloads[0]]).toEqual([undefined, first]);
  });

  it.runIf(process.platform === "linux").each([
    ["an unclear header", "x,1\n"],
    ["another format", "PK\x03\x04"],
  ])("closes a long file that it refuses for %s", async (_, line) => {
    const isOpen = () =>
      readdirSync("/proc/self/fd").some((fd) => {
        const link = `/proc/self/fd/${fd}`;
        return existsSync(link) && readlinkSync(link).endsWith("refused.csv");
      });
    expect((await read("refused.csv", line.repeat(100_000))).error).toBeDefined();
    await expect.poll(isOpen).toBe(false);
  });

  it("can skip bad rows", async () => {
    const bad = [];
    const text = 'a,b\n1,2\n3\n"4"x,5\n6,7\n"8,9\n10,11\n';
    const { records } = await read("s.csv", text, { onBad: ({ message }) => bad.push(message.slice(0, 6)) });
    expect(records.map(({ line }) => line)).toEqual([2, 5, 7]);
    expect(bad).toEqual(["Line 3", "Line 4", "Line 6"]);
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
    ["a quote that joins rows of tabs", OPEN_QUOTE, 0, /^Line 2: a quote here joins 3 lines.*--no-quotes.*--quotes/],
    ["quotes that are text", QUOTED_WORD, 0, /^Line 2: .*--no-quotes/],
    ["words with no header", NO_HEADER, 0, /^Line 1: .*looks like the rows below.*--no-header/],
    ["a header with few names", FEW_NAMES, 0, /^Line 1: this could be a title.*--header-line/],
    ["a title as wide as the table", "Sales,March\nregion,amount\nn,1\ns,2\n", 0, /header on line 2.*--header-line/],
    ["years that are values", "x,2023,2024\ny,2020,2021\n", 0, /"2023" is no column name/],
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
    ['[\n{"s":"a"},\n{"t":1}\n]', /^Line 3: the record has no field "s"/],
    ['[\n{"s":"a"},\n{"s" 1}\n]', /^Line 3: it is not valid JSON/],
    ['[\n{"s":"a"},\n]', /^Line 3: it is not valid JSON/],
    ['[\n{"s":NaN}]', /^Line 2: it is not valid JSON \(Unexpected "N"\)/],
    ['[{"s":"a"},\n{"s":', /^Line 2: the JSON is cut short/],
    ['{"s":"a"}\n{\n"s":"a"\n}', /^Line 2: .*several lines.*--format json/],
    [`[\n${"[".repeat(1001)}`, /^Line 2: .*nested more than 1000 deep/],
    [gzipSync('{"s":"a"}\n{"s":"b"}\n').subarray(0, -4), /^Line 3: the gzip data is cut short/],
  ])("explains %j", async (text, message) => {
    expect((await read("s.jsonl", text, { fields: ["s"] })).error).toMatch(message);
  });
});

describe("JSON over several lines", () => {
  const RECORDS = ['{"id":9007199254740993,"n":1.50,"t":"a \\u00e9 ]"}', '{"id":2,"o":[{}]}'];
  const pretty = (record) => record.replace(/^\{/, "{\n  ").replace(/\}$/, "\n}");

  it.each([
    ["an array on one line", `[${RECORDS}]`],
    ["an array", `[\r\n  ${RECORDS.join(",\r\n  ")}\r\n]\r\n`],
    ["pretty-printed objects", RECORDS.map(pretty).join("\n")],
  ])("reads %s, with every digit and escape", async (_, text) => {
    for (const name of ["s.json", "s"])
      expect(await read(name, text)).toMatchObject({ payloads: RECORDS, error: undefined });
  });

  it("gives the same records however valid JSON is spaced", async () => {
    const gaps = fc.infiniteStream(fc.constantFrom("", "", " ", "\n", "\r\n  "));
    const item = fc.jsonValue({ maxDepth: 2 });
    const value = fc.oneof(fc.array(item), fc.record({ id: item, list: fc.array(item) }));
    const check = async (json, spaces, name) => {
      const text = JSON.stringify(json).replace(/"(?:\\.|[^"\\])*"|[^[\]{},:"]+|./g, (t) => t + spaces.next().value);
      const { payloads, error } = await read(name, text);
      const records = JSON.parse(JSON.stringify(Array.isArray(json) ? json : [json]));
      expect([error, payloads.map((payload) => JSON.parse(payload))]).toEqual([undefined, records]);
    };
    await fc.assert(fc.asyncProperty(value, gaps, fc.constantFrom("s.json", "s"), check), { seed: 8, numRuns: 300 });
  });

  it.each([
    ["lines of arrays", "s.json", "[1,2]\n[3]\n", ["[1,2]", "[3]"]],
    ["one line of JSON Lines", "s.jsonl", "[1,2]\n", ["[1,2]"]],
    ["a log in brackets", "s", "[1] up\n[2] down\n", ["[1] up", "[2] down"]],
    ["a long first line", "s", `{"a":["${"x".repeat(2e5)}",1\n]}`, [`{"a":["${"x".repeat(2e5)}",1]}`]],
  ])("reads %s", async (_, name, text, payloads) => {
    expect(await read(name, text)).toMatchObject({ payloads, error: undefined });
  });

  it("reads a record of millions of escapes", async () => {
    const record = `{"text":"${"\\n".repeat(3_500_000)}","id":1.50}`;
    const { records, error } = await read("s.json", `[${record}]`, { fields: ["id"] });
    expect([error, records[0].payload === record, records[0].values]).toEqual([undefined, true, ["1.50"]]);
  });

  it("keeps an array as one record if asked, and finds none in an empty one", async () => {
    expect((await read("s.json", '[{"a":1}]\n', { literal: true })).payloads).toEqual(['[{"a":1}]']);
    expect(await read("s.json", "[]\n")).toMatchObject({ payloads: [], error: undefined });
  });

  it("gives the same elements wherever the chunks are cut", async () => {
    const text = fc.string({
      unit: fc.constantFrom("a", " ", "é", "😀", '"', "\\", "\n", "\x01", "\ud800", "\ufeff", "]"),
    });
    const check = async (values, size) => {
      const characters = [...JSON.stringify(values, null, 1)];
      const chunks = [];
      while (characters.length > 0) chunks.push(characters.splice(0, size).join(""));
      const payloads = [];
      for await (const group of readJson(Readable.from(chunks), { fields: [] }))
        payloads.push(...group.map(({ payload }) => payload));
      expect(payloads).toEqual(values.map((value) => JSON.stringify(value)));
    };
    const values = fc.array(fc.oneof(text, fc.dictionary(text, text), fc.jsonValue({ maxDepth: 2 })));
    await fc.assert(fc.asyncProperty(values, fc.integer({ min: 1, max: 40 }), check), { seed: 8 });
  });
});

describe("lines", () => {
  it("are stored byte for byte, unless their encoding is named", async () => {
    const lines = [Buffer.from("Zürich à"), Buffer.from("caf\xe9", "latin1"), Buffer.from([0xa0])];
    const { records } = await read("s.log", Buffer.concat(lines.flatMap((line) => [line, Buffer.from("\n")])));
    expect(records.map(({ payload }) => payload)).toEqual(lines);
    expect((await read("s.log", lines[1], { encoding: "windows-1252" })).payloads).toEqual(["café"]);
  });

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
