// Reads a CSV file as records.

import { BadLine } from "../failure.js";
import { Header } from "./csv-header.js";
import { filledCells, findLayout, SAMPLE_LINES } from "./csv-layout.js";
import { parserOptions, type Row, readRows } from "./csv-rows.js";
import type { Lines } from "./lines.js";
import { collect, peek } from "./peek.js";
import type { InputOptions, InputRecord } from "./record.js";

const MAX_SAMPLE_LINE = 1024 * 1024;
const TOTAL = /^(grand )?totals?:?$/i;
const AMOUNT = /^[-+(\p{Sc}\s]*\d[\d\s.,'%)\p{Sc}]*$/u;
const UNIT = /^\D{1,12}$/;

/** Each row of a CSV file as a JSON object of strings. */
export async function* readCsv(input: AsyncIterable<Lines>, options: InputOptions): AsyncGenerator<InputRecord[]> {
  const needed = (options.headerLine ?? 0) + SAMPLE_LINES;
  const [head, lines] = await peek(input, (seen) => {
    const { first, texts } = seen[seen.length - 1];
    // With very long lines, make do with fewer.
    return first + texts.length > needed || (first > needed - SAMPLE_LINES && texts[0].length > MAX_SAMPLE_LINE);
  });
  if (head.length === 0) return;
  const sample = head.flatMap(({ texts }) => texts).slice(0, needed);
  if (sample.length < (options.headerLine ?? 0))
    throw new BadLine(sample.length, "the input ends before --header-line.");
  const { delimiter, start } = findLayout(sample, options);

  const table = new Table(options);
  for await (const rows of readRows(lines, start, parserOptions(delimiter, options.literal))) {
    yield* collect<InputRecord>((records) => {
      for (const row of rows) table.add(row, records);
    });
  }
  yield* collect<InputRecord>((records) => table.release(undefined, records));
}

/** Tells the rows of data from the others that spreadsheets put among them. */
class Table {
  readonly #options: InputOptions;
  #header: Header | undefined;
  #isFirstRow = true;
  /** A row that may be no record. What follows it decides. */
  #held: { row: Row; suspected: "units" | "totals" } | undefined;

  constructor(options: InputOptions) {
    this.#options = options;
    if (options.header === false) this.#header = new Header({ line: 1, cells: options.columns ?? [] }, options);
  }

  add(row: Row, records: InputRecord[]): void {
    if (!row.cells.some(Boolean)) return;
    const { literal, onNotice } = this.#options;
    if (!this.#header) this.#header = new Header(row, this.#options);
    else if (literal) records.push(this.#header.toRecord(row));
    else if (this.#header.isRepeatedBy(row)) onNotice(`Skipped line ${row.line}: it repeats the header.`);
    else {
      this.release(row, records);
      if (this.#isFirstRow ? mayBeUnits(row) : mayBeTotals(row)) {
        this.#held = { row, suspected: this.#isFirstRow ? "units" : "totals" };
      } else records.push(this.#header.toRecord(row));
      this.#isFirstRow = false;
    }
  }

  /** Decides on the row held, now that the `next` is known, or that there is none. */
  release(next: Row | undefined, records: InputRecord[]): void {
    if (!this.#held || !this.#header) return;
    const { row, suspected } = this.#held;
    this.#held = undefined;
    const standsOverAmounts = next && row.cells.every((cell, at) => cell === "" || AMOUNT.test(next.cells[at] ?? ""));
    if (suspected === "units" ? standsOverAmounts : !next) {
      throw new BadLine(row.line, `this looks like a row of ${suspected}. Delete it, or pass --literal to store it.`);
    }
    records.push(this.#header.toRecord(row));
  }
}

function mayBeUnits(row: Row): boolean {
  return filledCells(row).every((cell) => UNIT.test(cell));
}

function mayBeTotals(row: Row): boolean {
  if (!TOTAL.test(row.cells.find(Boolean) as string)) return false;
  const amounts = filledCells(row).slice(1);
  return amounts.length > 0 && amounts.every((cell) => AMOUNT.test(cell));
}
