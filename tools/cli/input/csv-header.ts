// Reads the column names of a CSV file, and applies them to its rows.

import { BadLine } from "../failure.js";
import { quote } from "../internal.js";
import { counted } from "../units.js";
import type { Row } from "./csv-rows.js";
import { foldName, type InputOptions, type InputRecord, isOptional, matchNames } from "./record.js";

/** A column to store. */
interface Column {
  at: number;
  /** Its name in JSON, with the colon. */
  prefix: string;
  /** False for a column with no heading, which is stored only where it has a value. */
  named: boolean;
}

/** The names of a table's columns, which turn each row into a record. */
export class Header {
  /** The names under which the columns are stored. */
  readonly stored: string[];
  readonly #line: number;
  readonly #names: string[];
  readonly #columns: Column[];
  readonly #fields: { at: number; mayBeEmpty: boolean }[];
  /** A row may leave out the unnamed columns at the end. */
  readonly #minCells: number;
  /** Where each column now is, after a later header has put them in another order. */
  #order: number[] | undefined;

  constructor({ line, cells }: Row, options: InputOptions) {
    this.#line = line;
    this.#names = options.literal ? cells : cells.map((name) => name.trim());
    this.#minCells = this.#names.findLastIndex((name) => name !== "") + 1;
    this.#fields = options.fields.map((field, position) => ({
      at: this.#find(field),
      mayBeEmpty: options.allowsEmpty || isOptional(options, position),
    }));
    const spellings = options.columns ?? this.#inCaseOfFields(options);
    const stored = distinct(spellings.map((name, at) => name || `column${at + 1}`));
    this.stored = stored.filter((_, at) => spellings[at] !== "" || at < this.#minCells);
    this.#columns = spellings.map((name, at) => ({
      at: options.columns && options.header !== false ? this.#find(name) : at,
      prefix: `${JSON.stringify(stored[at])}:`,
      named: name !== "",
    }));
  }

  /** Whether the row is this header again, as where files have been joined. Later rows follow its order. */
  followRepeat({ cells }: Row): boolean {
    if (this.#minCells < 2 || !this.#names.includes(cells[0])) return false;
    const order: number[] = [];
    const unused: (string | undefined)[] = this.#names.map((_, at) => cells[at] ?? "");
    for (const name of this.#names) {
      const at = unused.indexOf(name);
      if (at < 0) return false;
      unused[at] = undefined;
      order.push(at);
    }
    this.#order = order.some((at, position) => at !== position) ? order : undefined;
    return true;
  }

  toRecord({ line, cells }: Row): InputRecord {
    const expected = this.#names.length;
    if (cells.length < this.#minCells || (cells.length > expected && cells.slice(expected).some(Boolean))) {
      const wayOut =
        cells.length > expected ? "Put quotes around a value that holds the delimiter" : "Finish or delete it";
      const found = `the row starting ${quote(cells[0])} has ${counted(cells.length, "cell")}`;
      throw new BadLine(line, `${found}, but the table has ${counted(expected, "column")}. ${wayOut}.`);
    }
    if (this.#order) cells = this.#order.map((at) => cells[at] ?? "");
    // Written out by hand, since an object would put names such as "2024" first.
    let members = "";
    for (const { at, prefix, named } of this.#columns) {
      if (named || cells[at]) members += `,${prefix}${JSON.stringify(cells[at])}`;
    }
    const values = this.#fields.map(({ at, mayBeEmpty }) => {
      if (!cells[at] && !mayBeEmpty)
        throw new BadLine(line, `the column ${quote(this.#names[at])} is empty. Fill it in, or delete the row.`);
      return cells[at] ?? "";
    });
    return { line, payload: `{${members.slice(1)}}`, values };
  }

  #find(wanted: string): number {
    const matches = matchNames(wanted, this.#names);
    const at = this.#names.indexOf(matches[0]);
    if (matches.length === 1 && at === this.#names.lastIndexOf(matches[0])) return at;
    const problem = matches.length === 0 ? "no column is named" : "several columns are named";
    const names = this.#names.slice(0, 30).map(quote).join(", ");
    throw new BadLine(this.#line, `${problem} ${quote(wanted)}. The columns are ${names}.`);
  }

  /** Whoever asks for "subject" and has "SUBJECT" expects the other names in lower case too. */
  #inCaseOfFields({ fields, literal, onNotice }: InputOptions): string[] {
    const recased = fields.find((field) => field === foldName(field) && !this.#names.includes(field));
    if (recased === undefined || literal) return this.#names;
    onNotice(`The header spells ${quote(recased)} with capitals, so every column name is stored in lower case.`);
    return this.#names.map(foldName);
  }
}

/** Numbers each name that came before, as in `School_2`, so that no value hides another. */
function distinct(names: readonly string[]): string[] {
  const taken = new Set(names);
  const counts = new Map<string, number>();
  return names.map((name) => {
    let count = (counts.get(name) ?? 0) + 1;
    while (count > 1 && taken.has(`${name}_${count}`)) count++;
    counts.set(name, count);
    return count > 1 ? `${name}_${count}` : name;
  });
}
