// Reads a CSV file as records.

import { BadLine } from "../failure.js";
import { quote } from "../internal.js";
import { Header } from "./csv-header.js";
import { AMOUNT, filledCells, findLayout, MISSING, SAMPLE_LINES } from "./csv-layout.js";
import { parserOptions, type Row, readRows } from "./csv-rows.js";
import type { Lines } from "./lines.js";
import { collect, peek } from "./peek.js";
import { type InputOptions, type InputRecord, unlessBad } from "./record.js";

const MAX_SAMPLE_LINE = 1024 * 1024;
// How long a pipe may take over the lines from which the layout is worked out.
const SAMPLE_WAIT_MS = 700;
const MAX_NAMES_SHOWN = 30;
const TOTAL = /^(grand )?totals?:?$/i;
const UNIT = /^\D{1,12}$/;

/** Each row of a CSV file as a JSON object of strings. */
export async function* readCsv(
  input: AsyncIterable<Lines>,
  options: InputOptions,
  isPipe: boolean,
): AsyncGenerator<InputRecord[]> {
  const needed = (options.headerLine ?? 0) + SAMPLE_LINES;
  let deadline: number | undefined;
  const patienceMs = (seen: Lines[]): number | undefined => {
    const texts = seen.flatMap((group) => group.texts).slice((options.headerLine ?? 1) - 1);
    // Nothing can be stored before a header and a row have come, so until then there is no hurry.
    if (!isPipe || texts.filter((text) => text.trim() !== "").length < (options.header === false ? 1 : 2))
      return undefined;
    deadline ??= performance.now() + SAMPLE_WAIT_MS;
    return Math.max(0, deadline - performance.now());
  };
  const enough = (seen: Lines[]): boolean => {
    const { first, texts } = seen[seen.length - 1];
    // With very long lines, make do with fewer.
    return first + texts.length > needed || (first > needed - SAMPLE_LINES && texts[0].length > MAX_SAMPLE_LINE);
  };
  const [head, lines] = await peek(input, enough, patienceMs);
  if (head.length === 0) return;
  const sample = head.flatMap(({ texts }) => texts).slice(0, needed);
  if (sample.length < (options.headerLine ?? 0))
    throw new BadLine(sample.length, "the input ends before --header-line.");
  const { delimiter, start } = findLayout(sample, options);

  const table = new Table(delimiter, options);
  for await (const rows of readRows(lines, start, parserOptions(delimiter, options))) {
    yield* collect<InputRecord>((records) => {
      for (const row of rows) table.add(row, records);
    });
  }
  yield* collect<InputRecord>((records) => table.release(undefined, records));
}

/** Tells the rows of data from the others that spreadsheets put among them. */
class Table {
  readonly #options: InputOptions;
  readonly #delimiter: string;
  #header: Header | undefined;
  #isFirstRow = true;
  /** A row that may be no record. What follows it decides. */
  #held: { row: Row; suspected: "units" | "totals" } | undefined;

  constructor(delimiter: string, options: InputOptions) {
    this.#delimiter = delimiter;
    this.#options = options;
    if (options.header === false) this.#takeHeader({ line: 1, cells: options.columns ?? [] });
  }

  add(row: Row | BadLine, records: InputRecord[]): void {
    if (row instanceof BadLine) {
      if (!this.#header) throw row;
      this.release({ line: 0, cells: [] }, records);
      if (!this.#options.onBad) throw row;
      this.#options.onBad(row);
      return;
    }
    if (!row.cells.some(Boolean)) return;
    this.#checkQuotes(row);
    const header = this.#header;
    if (!header) this.#takeHeader(row);
    else if (this.#options.literal) this.#store(header, row, records);
    else {
      this.release(row, records);
      if (header.followRepeat(row)) {
        this.#options.onNotice(
          `Skipped line ${row.line}: it repeats the header, and gives the order of the columns below it.`,
        );
        return;
      }
      if (this.#isFirstRow ? mayBeUnits(row) : mayBeTotals(row)) {
        this.#held = { row, suspected: this.#isFirstRow ? "units" : "totals" };
      } else this.#store(header, row, records);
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
      const error = new BadLine(
        row.line,
        `this looks like a row of ${suspected}. Delete it, or pass --literal to store it.`,
      );
      if (!this.#options.onBad) throw error;
      this.#options.onBad(error);
    } else this.#store(this.#header, row, records);
  }

  #store(header: Header, row: Row, records: InputRecord[]): void {
    unlessBad(this.#options, () => records.push(header.toRecord(row)));
  }

  #takeHeader(row: Row): void {
    const { header, headerLine, onNotice } = this.#options;
    this.#header = new Header(row, this.#options);
    const { stored } = this.#header;
    const more = stored.length > MAX_NAMES_SHOWN ? ` and ${stored.length - MAX_NAMES_SHOWN} more` : "";
    const source = header === false ? "--columns" : `line ${row.line}`;
    const wayOut = header === false || headerLine ? "" : " If that is no header, pass --header-line or --no-header.";
    onNotice(
      `Took the columns ${stored.slice(0, MAX_NAMES_SHOWN).map(quote).join(", ")}${more} from ${source}.${wayOut}`,
    );
  }

  /** Spreadsheets quote the values of tab-separated files, but most other programs write a quote as text. */
  #checkQuotes({ line, cells }: Row): void {
    if (this.#delimiter !== "\t" || this.#options.quotes || !cells.some((cell) => cell.includes("\n"))) return;
    const lines = cells.join("\t").split("\n").filter(Boolean);
    if (lines.filter((text) => text.split("\t").length >= cells.length).length < 2) return;
    const problem = `a quote here joins ${lines.length} lines into one row, though they could be rows themselves`;
    throw new BadLine(
      line,
      `${problem}. Pass --no-quotes if quotes are only text, or --quotes if they enclose values.`,
    );
  }
}

function mayBeUnits(row: Row): boolean {
  const cells = filledCells(row);
  return cells.every((cell) => UNIT.test(cell)) && !cells.every((cell) => MISSING.test(cell));
}

function mayBeTotals(row: Row): boolean {
  if (!TOTAL.test(row.cells.find(Boolean) as string)) return false;
  const amounts = filledCells(row).slice(1);
  return amounts.length > 0 && amounts.every((cell) => AMOUNT.test(cell));
}
