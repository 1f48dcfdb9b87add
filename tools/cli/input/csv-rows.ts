// Parses the lines of a CSV file into rows.

import { type Options, Parser } from "csv-parse";
import { BadLine } from "../failure.js";
import { codeOf } from "../internal.js";
import { formatSize } from "../units.js";
import type { Lines } from "./lines.js";
import { MAX_RECORD_BYTES } from "./record.js";

/** One row of a table, and the line on which it begins. */
export interface Row {
  line: number;
  cells: string[];
}

export function parserOptions(delimiter: string, literal = false): Options {
  return {
    delimiter,
    record_delimiter: "\n",
    relax_column_count: true,
    max_record_size: MAX_RECORD_BYTES,
    // Together these take the quote in `5" pipe` as text, and still refuse text after a closing quote.
    trim: !literal,
    relax_quotes: !literal,
  };
}

/** The lines that a row takes up. The parser's own count takes a CR for a line end, and is slow to ask for. */
function heightOf(cells: readonly string[]): number {
  let height = 1;
  for (const cell of cells) if (cell.includes("\n")) height += cell.split("\n").length - 1;
  return height;
}

/** The rows from line `start` on, blank ones included. */
export async function* readRows(lines: AsyncIterable<Lines>, start: number, options: Options): AsyncGenerator<Row[]> {
  const rows: Row[] = [];
  let line = start;
  // Rows are taken as they are made: a failing stream would drop those still in its buffer.
  class RowParser extends Parser {
    override push(cells: string[] | null): boolean {
      if (cells === null) return super.push(null);
      rows.push({ line, cells });
      line += heightOf(cells);
      return true;
    }
  }
  const parser = new RowParser(options).on("error", () => {});
  async function* feed(text?: string): AsyncGenerator<Row[]> {
    const error = await new Promise((done) => (text === undefined ? parser.end(done) : parser.write(text, done)));
    yield rows.splice(0);
    if (error) throw new BadLine(line, problemOf(error));
  }

  try {
    for await (const { first, texts } of lines) {
      if (first + texts.length > start) yield* feed(`${texts.slice(Math.max(0, start - first)).join("\n")}\n`);
    }
  } catch (error) {
    // The parser holds back its last row until it sees what follows.
    if (!parser.errored) yield (await feed().next()).value;
    throw error;
  }
  yield* feed();
}

function problemOf(error: unknown): string {
  const rule = 'Put the whole value in quotes, and write each quote within it twice ("").';
  switch (codeOf(error)) {
    case "CSV_QUOTE_NOT_CLOSED":
      return `a quote opens in this row and never closes. ${rule}`;
    case "CSV_MAX_RECORD_SIZE":
      return `the row is longer than ${formatSize(MAX_RECORD_BYTES)}. Look for a quote that never closes.`;
    default:
      return `a quote in this row is out of place. ${rule}`;
  }
}
