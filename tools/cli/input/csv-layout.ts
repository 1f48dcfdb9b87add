// Works out, from the first lines of a CSV file, what separates its cells and where its table starts.
import { parse } from "csv-parse/sync";
import { BadLine, Failure } from "../failure.js";
import { quote } from "../internal.js";
import { parserOptions, type Row } from "./csv-rows.js";
import { foldName, type InputOptions } from "./record.js";

/** How many lines the decision is made from. */
export const SAMPLE_LINES = 50;

const DELIMITERS = [",", ";", "\t", "|"];
const NUMBER_OR_DATE = /^[-+]?\d[\d\s.,:/TZ+-]*$/;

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
  const readings = (given ? [given] : DELIMITERS).map((delimiter) => read(sample, top, delimiter));
  const wanted = options.header === false ? [] : [...options.fields, ...(options.columns ?? [])];
  const naming = readings.filter(({ rows }) => rows.some((row) => names(row, wanted)));
  const reading = best(naming.length > 0 ? naming : readings);
  const { delimiter, rows } = reading;
  if (options.headerLine || options.header === false || options.literal || rows.length === 0) {
    return { delimiter, start: top };
  }

  const start = findHeader(reading, wanted).line;
  if (start > rows[0].line) {
    options.onNotice(`Took line ${start} as the header, and skipped ${quote(sample[rows[0].line - 1])} above it.`);
  }
  return { delimiter, start };
}

export function filledCells(row: Row): string[] {
  return row.cells.filter((cell) => cell !== "");
}

function read(sample: readonly string[], top: number, delimiter: string): Reading {
  const rows: Row[] = [];
  // Row by row, so that a stray quote in a title, or a wrong delimiter, spoils only its own line.
  for (let at = top - 1; at < sample.length; at++) {
    const line = at + 1;
    for (let end = at + 1; end <= sample.length; end++) {
      const cells = parseRow(sample.slice(at, end).join("\n"), delimiter);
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

function parseRow(text: string, delimiter: string): string[] | "unfinished" | "invalid" {
  try {
    return parse(text, parserOptions(delimiter))[0] ?? [];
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

function findHeader({ rows, width }: Reading, wanted: readonly string[]): Row {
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

  const header = rows.find((row) => !isPreamble(row)) ?? rows[0];
  // The missing name is the better thing to report, and the caller does.
  if (wanted.length > 0) return header;
  const wayOut = "Name the header's line with --header-line, or pass --no-header and --columns.";
  const value = header.cells.find((cell) => NUMBER_OR_DATE.test(cell) || cell.endsWith(":"));
  if (value)
    throw new BadLine(header.line, `this should be the header, but ${quote(value)} is no column name. ${wayOut}`);
  const above = rows[rows.indexOf(header) - 1];
  if (above?.line === header.line - 1 && above.cells.every((cell) => /^\w+$/.test(cell))) {
    throw new BadLine(above.line, `this could be a title, or a header with too few names. ${wayOut}`);
  }
  return header;
}
