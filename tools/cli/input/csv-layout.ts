// Works out, from the first lines of a CSV file, what separates its cells and where its table starts.
import { type Options, parse } from "csv-parse/sync";
import { BadLine, Failure } from "../failure.js";
import { quote } from "../internal.js";
import { hasCommonName } from "./csv-names.js";
import { parserOptions, type Row } from "./csv-rows.js";
import { foldName, type InputOptions } from "./record.js";

/** How many lines the decision is made from. */
export const SAMPLE_LINES = 50;

const DELIMITERS = [",", ";", "\t", "|"];
// The repeats are bounded, because a pattern for Unicode takes stack for each character, and a cell can hold millions.
const NUMBER_OR_DATE = /^[-+]?\d[\d\s.,:/TZ+-]*$/;
const YEAR = /^(1[89]|2[01])\d\d$/;
const NAME = /^[\p{L}_][\p{L}\w ]{0,999}$/u;
export const AMOUNT = /^[-+(\p{Sc}\s]{0,99}\d[\d\s.,'%)\p{Sc}]{0,999}$/u;
/** The ways in which programs write that a value is missing. */
export const MISSING = /^(#?n\/?a|nan|null|none|nil|\\N|[-–.?]+)$/i;
const NAME_THE_HEADER = "Name the header's line with --header-line, or pass --no-header and --columns.";

export interface Layout {
  delimiter: string;
  /** The line of the header; with none, of the first row. */
  start: number;
}

/** The sample as one delimiter splits it, without blank rows. */
interface Reading {
  delimiter: string;
  rows: Row[];
  /** The most common number of cells, and how many rows have it. */
  width: number;
  agreeing: number;
}

/** `sample` holds the lines from line 1 on. */
export function findLayout(sample: readonly string[], options: InputOptions): Layout {
  // Excel's own way to name the delimiter.
  const declared = /^"?sep=(.)"?/i.exec(sample[0])?.[1];
  const top = options.headerLine ?? (declared ? 2 : 1);
  const given = options.delimiter ?? declared;
  const readings = (given ? [given] : DELIMITERS).map((delimiter) => read(sample, top, delimiter, options));
  const wanted = options.header === false ? [] : [...options.fields, ...(options.columns ?? [])];
  const naming = readings.filter(({ rows }) => rows.some((row) => names(row, wanted)));
  const reading = best(naming.length > 0 ? naming : readings);
  const { delimiter, rows } = reading;
  if (options.headerLine || options.header === false || options.literal || rows.length === 0) {
    return { delimiter, start: top };
  }

  const start = findHeader(reading, wanted, sample).line;
  if (start > rows[0].line) {
    options.onNotice(`Took line ${start} as the header, and skipped ${quote(sample[rows[0].line - 1])} above it.`);
  }
  return { delimiter, start };
}

export function filledCells(row: Row): string[] {
  return row.cells.filter((cell) => cell !== "");
}

function read(sample: readonly string[], top: number, delimiter: string, { quotes }: InputOptions): Reading {
  const rows: Row[] = [];
  // Row by row, so that a stray quote in a title, or a wrong delimiter, spoils only its own line.
  for (let at = top - 1; at < sample.length; at++) {
    const line = at + 1;
    for (let end = at + 1; end <= sample.length; end++) {
      const cells = parseRow(sample.slice(at, end).join("\n"), parserOptions(delimiter, { quotes }));
      if (cells === "unfinished") continue;
      if (cells !== "invalid") {
        rows.push({ line, cells });
        at = end - 1;
      }
      break;
    }
  }
  const filled = rows.filter((row) => filledCells(row).length > 0);
  const [width, agreeing] = mostCommon(filled.map(({ cells }) => cells.length));
  return { delimiter, rows: filled, width, agreeing };
}

function parseRow(text: string, options: Options): string[] | "unfinished" | "invalid" {
  try {
    return parse(text, options)[0] ?? [];
  } catch (error) {
    return (error as { code: string }).code === "CSV_QUOTE_NOT_CLOSED" ? "unfinished" : "invalid";
  }
}

/** The value seen most often, the larger of equals, and how often. */
function mostCommon(values: readonly number[]): [value: number, count: number] {
  const counts = new Map<number, number>();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1] || b[0] - a[0])[0] ?? [0, 0];
}

function best(readings: Reading[]): Reading {
  const order = (a: Reading, b: Reading): number => b.agreeing - a.agreeing || b.width - a.width;
  const [first, second] = readings.filter(({ width }) => width > 1).sort(order);
  if (second && order(first, second) === 0) {
    const choices = [first, second].map(({ delimiter }) => JSON.stringify(delimiter)).join(" or ");
    throw new Failure(`The cells could be separated by ${choices}. Say which with --delimiter.`);
  }
  return first ?? readings[0];
}

function names(row: Row, wanted: readonly string[]): boolean {
  const present = new Set(row.cells.map(foldName));
  return wanted.length > 0 && wanted.every((name) => present.has(foldName(name)));
}

function findHeader({ rows, width, delimiter }: Reading, wanted: readonly string[], sample: readonly string[]): Row {
  const fullest = Math.max(
    0,
    ...rows.filter(({ cells }) => cells.length === width).map((row) => filledCells(row).length),
  );
  // A title, a "Created:, date" pair, or group names over the columns. A header may lack the name of an index.
  const isPreamble = (row: Row): boolean => {
    const filled = filledCells(row).length;
    const isIndexed = row.cells[0] === "" && row.cells.length === fullest && filled === fullest - 1;
    return filled < fullest && filled <= Math.max(2, fullest / 2) && !isIndexed;
  };
  const named = rows.filter((row) => names(row, wanted));
  if (named.length > 0) return named.find((row) => !isPreamble(row)) ?? named[0];

  // A sentence has a space after its comma, which makes it as wide as a table that has none.
  const isSpaced = (row: Row): boolean => sample[row.line - 1].replace(/"[^"]*"/g, '""').includes(`${delimiter} `);
  const isSentence = (row: Row, at: number): boolean => {
    const next = rows[at + 1];
    if (!next || hasCommonName(row.cells)) return false;
    // Some programs put a # before their header, as in "# x, y".
    const isComment =
      row.cells[0].startsWith("# ") && !row.cells.every((cell) => /^(# {1,99})?[\p{L}\w]{1,999}$/u.test(cell));
    if (isComment && /^#(?!\w+$)/.test(next.cells[0])) return true;
    if (!isSpaced(row) || isSpaced(next)) return false;
    return isComment || headsAmounts(next, rows.slice(at + 2));
  };
  const header = rows.find((row, at) => !isPreamble(row) && !isSentence(row, at)) ?? rows[0];
  // The missing name is the better thing to report, and the caller does.
  if (wanted.length === 0)
    checkHeader(
      header,
      rows.filter((row, at) => row.line >= header.line || !isSentence(row, at)),
    );
  return header;
}

/** Refuses a header that could as well be a record or a title, or that could have the true header above it. */
function checkHeader(header: Row, rows: readonly Row[]): void {
  const at = rows.indexOf(header);
  const below = rows.slice(at + 1);
  const doubt = (row: Row, problem: string): BadLine => new BadLine(row.line, `${problem}. ${NAME_THE_HEADER}`);
  const years = namesYears(header, below);
  const value = header.cells.find(
    (cell) => (NUMBER_OR_DATE.test(cell) && !(years && YEAR.test(cell))) || cell.endsWith(":"),
  );
  if (value) throw doubt(header, `this should be the header, but ${quote(value)} is no column name`);
  const isEvident = hasCommonName(header.cells) || headsAmounts(header, below);
  if (!isEvident && isLikeRecords(header, below))
    throw doubt(header, "this should be the header, but it looks like the rows below it");
  const above = rows[at - 1];
  if (above?.line === header.line - 1) {
    const leading = above.cells.slice(0, filledCells(above).length);
    const isPadded = leading.length > 1 && leading.length < above.cells.length;
    const couldBeNames = isPadded
      ? !isEvident && leading.every((cell) => NAME.test(cell))
      : above.cells.every((cell) => /^\w+$/.test(cell));
    if (couldBeNames) throw doubt(above, "this could be a title, or a header with too few names");
  }
  // A row that stands over nothing but amounts is reported later, as a row of units.
  const [next, ...rest] = below;
  if (isEvident || rest.length < 2 || rest[0].cells.every((cell) => AMOUNT.test(cell))) return;
  if (hasCommonName(next.cells) && headsAmounts(next, rest))
    throw doubt(header, `this could be the header, or a title above the header on line ${next.line}`);
}

/** Whether every cell of a row is a name, and one of them stands over a column of amounts. */
function headsAmounts({ cells }: Row, below: readonly Row[]): boolean {
  if (below.length === 0 || !cells.every((cell) => /^\p{L}/u.test(cell) && !MISSING.test(cell))) return false;
  return cells.some((_, at) => below.every((row) => AMOUNT.test(row.cells[at] ?? "")));
}

/** Whether the row names a series of years, over columns that hold something else. */
function namesYears({ cells }: Row, below: readonly Row[]): boolean {
  const columns = [...cells.keys()].filter((at) => YEAR.test(cells[at]));
  const steps = columns.slice(1).map((at, before) => Math.abs(Number(cells[at]) - Number(cells[columns[before]])));
  const holdsYears = (at: number): boolean => below.every((row) => YEAR.test(row.cells[at] ?? ""));
  return steps.length > 0 && steps.every((step) => step >= 1 && step <= 10) && !columns.every(holdsYears);
}

/** Column names share one use of capitals. Words that differ in it, each as its column does, are more likely values. */
function isLikeRecords({ cells }: Row, below: readonly Row[]): boolean {
  const styleOf = (cell = ""): number => [/^\p{Ll}{1,999}$/u, /^\p{Lu}\p{Ll}/u].findIndex((style) => style.test(cell));
  const styles = cells.map((cell) => styleOf(cell));
  if (below.length < 2 || styles.includes(-1) || new Set(styles).size < 2) return false;
  return below.every((row) => styles.every((style, at) => styleOf(row.cells[at]) === style));
}
