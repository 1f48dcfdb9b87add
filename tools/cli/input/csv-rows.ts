// Parses the lines of a CSV file into rows.

import { type Options, Parser } from "csv-parse";
import { BadLine } from "../failure.js";
import { codeOf } from "../internal.js";
import { formatSize } from "../units.js";
import type { Lines } from "./lines.js";
import { type InputOptions, MAX_RECORD_BYTES } from "./record.js";

// A row that is still unfinished at this length is parsed again only when it has doubled.
const LONG_ROW = 256 * 1024;

/** One row of a table, and the line on which it begins. */
export interface Row {
  line: number;
  cells: string[];
}

export function parserOptions(delimiter: string, { literal, quotes }: Partial<InputOptions>): Options {
  return {
    delimiter,
    quote: quotes === false ? false : '"',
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

/** Hands over each row as it is made, because a stream that fails drops the rows still in its buffer. */
class RowParser extends Parser {
  readonly rows: string[][] = [];

  override push(cells: string[] | null): boolean {
    if (cells === null) return super.push(null);
    this.rows.push(cells);
    return true;
  }
}

/**
 * The rows from line `start` on, blank ones included, with an error in the place of each row that cannot be parsed.
 * Each group of lines gets a parser of its own, since a parser holds back its last row until its input ends.
 */
export async function* readRows(
  lines: AsyncIterable<Lines>,
  start: number,
  options: Options,
): AsyncGenerator<(Row | BadLine)[]> {
  let line = start;
  let pending: string[] = [];
  let length = 0;
  let unfinishedLength = 0;
  async function* parsePending(isLast: boolean): AsyncGenerator<(Row | BadLine)[]> {
    unfinishedLength = 0;
    while (pending.length > 0 && unfinishedLength === 0) {
      const parser = new RowParser(options).on("error", () => {});
      const error = await new Promise((done) => parser.end(`${pending.join("\n")}\n`, () => done(parser.errored)));
      const first = line;
      const rows: (Row | BadLine)[] = [];
      for (const cells of parser.rows) {
        rows.push({ line, cells });
        line += heightOf(cells);
      }
      const isUnfinished = !isLast && codeOf(error) === "CSV_QUOTE_NOT_CLOSED";
      if (error && !isUnfinished) rows.push(new BadLine(line++, problemOf(error)));
      pending = error ? pending.slice(line - first) : [];
      length = lengthOf(pending);
      if (isUnfinished) unfinishedLength = length;
      yield rows;
    }
  }

  try {
    for await (const { first, texts } of lines) {
      const added = texts.slice(Math.max(0, start - first));
      pending = pending.concat(added);
      length += lengthOf(added);
      if (unfinishedLength < LONG_ROW || length >= 2 * unfinishedLength) yield* parsePending(false);
    }
  } catch (error) {
    yield* parsePending(false);
    throw error;
  }
  yield* parsePending(true);
}

function lengthOf(lines: readonly string[]): number {
  return lines.reduce((sum, text) => sum + text.length + 1, 0);
}

function problemOf(error: unknown): string {
  const rule =
    'Put the whole value in quotes, and write each quote within it twice (""). If quotes are only text in this file, pass --no-quotes.';
  switch (codeOf(error)) {
    case "CSV_QUOTE_NOT_CLOSED":
      return `a quote opens in this row and never closes. ${rule}`;
    case "CSV_MAX_RECORD_SIZE":
      return `the row is longer than ${formatSize(MAX_RECORD_BYTES)}. Look for a quote that never closes.`;
    default:
      return `a quote in this row is out of place. ${rule}`;
  }
}
