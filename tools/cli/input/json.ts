// Reads JSON arrays and pretty-printed JSON as records, holding only one record at a time.

import { type ParsedTokenInfo, Tokenizer, TokenParser, TokenType } from "@streamparser/json";
import { BadLine, messageOf } from "../failure.js";
import { formatSize } from "../units.js";
import { valuesOf } from "./json-lines.js";
import { withoutSpace } from "./json-text.js";
import { collect } from "./peek.js";
import { type InputOptions, type InputRecord, MAX_RECORD_BYTES, unlessBad } from "./record.js";
import { BadBytes } from "./source.js";
import { cutAfterLineEnds } from "./text.js";

// The parser's time for each value grows with its depth.
const MAX_DEPTH = 1000;

/**
 * Each object at the top of the input, and each element of an array there, without the space between its tokens.
 * With `isLoneArray`, nothing may follow the first array.
 */
export async function* readJson(
  text: AsyncIterable<string>,
  options: InputOptions,
  isLoneArray = false,
): AsyncGenerator<InputRecord[]> {
  const splitter = new Splitter(isLoneArray);
  const recordsOf = (feed: () => void): Generator<InputRecord[]> =>
    collect<InputRecord>((records) => {
      try {
        feed();
      } finally {
        for (const { line, source } of splitter.found.splice(0)) {
          const payload = withoutSpace(source);
          const record = options.fields.length > 0 ? JSON.parse(payload) : undefined;
          unlessBad(options, () => records.push({ line, payload, values: valuesOf(record, payload, line, options) }));
        }
      }
    });
  try {
    for await (const chunk of text) yield* recordsOf(() => splitter.write(Buffer.from(chunk)));
  } catch (error) {
    throw error instanceof BadBytes ? new BadLine(splitter.line, error.message) : error;
  }
  yield* recordsOf(() => splitter.end());
}

/** Whether the text is valid JSON as far as it goes. */
export function startsJson(text: string): boolean {
  try {
    new Splitter(false).write(Buffer.from(text));
    return true;
  } catch (error) {
    if (error instanceof BadLine) return false;
    throw error;
  }
}

/** Cuts the text of each record out of the input. Parsed values would lose the digits of long numbers. */
class Splitter {
  readonly found: { line: number; source: string }[] = [];
  line = 1;
  readonly #tokenizer = new Tokenizer();
  /** The parser only checks the grammar: with no paths, it keeps no value. */
  readonly #parser = new TokenParser({ paths: [], keepStack: false, separator: "" });
  /** The bytes since the last cut, which lie between these two offsets of the input. */
  #pending: Buffer[] = [];
  #start = 0;
  #end = 0;
  #depth = 0;
  #inArray = false;
  readonly #isLoneArray: boolean;
  /** The line on which the record being read began. */
  #recordLine: number | undefined;

  constructor(isLoneArray: boolean) {
    this.#isLoneArray = isLoneArray;
    this.#tokenizer.onToken = (token) => this.#take(token);
    this.#tokenizer.onError = (error) => {
      if (error instanceof BadLine) throw error;
      const wayOut = "Correct it, or pass --format jsonl if each line is meant to be a record.";
      // The parser's positions and states mean nothing to the reader, who is given the line.
      const cause = messageOf(error).replace(/ (at (chunk )?position|in state) .*/s, "");
      throw new BadLine(this.line, `it is not valid JSON (${cause}). ${wayOut}`);
    };
  }

  write(chunk: Buffer): void {
    for (const piece of cutAfterLineEnds(chunk)) {
      this.#pending.push(piece);
      this.#end += piece.length;
      this.#tokenizer.write(piece);
      if (this.#end - this.#start > MAX_RECORD_BYTES) {
        const wayOut = "If it wraps an array of records, take the array out, as jq -c '.items[]' does.";
        throw new BadLine(
          this.#recordLine ?? this.line,
          `the record is longer than ${formatSize(MAX_RECORD_BYTES)}. ${wayOut}`,
        );
      }
      if (piece.at(-1) === 0x0a) this.line++;
    }
  }

  end(): void {
    if (this.#depth > 0) {
      throw new BadLine(this.#recordLine ?? this.line, "the JSON is cut short. Get a whole copy of the file.");
    }
    this.#tokenizer.end();
  }

  #take(info: ParsedTokenInfo): void {
    this.#parser.write(info);
    const { token, offset } = info;
    const opens = token === TokenType.LEFT_BRACE || token === TokenType.LEFT_BRACKET;
    const closes = token === TokenType.RIGHT_BRACE || token === TokenType.RIGHT_BRACKET;
    if (this.#depth === 0) {
      if (this.#inArray && this.#isLoneArray) {
        const wayOut = "Pass --format jsonl if each line is a record, or --format json if each element is.";
        throw new BadLine(this.line, `more follows the array whose elements were taken as the records. ${wayOut}`);
      }
      if (!opens)
        throw new BadLine(this.line, "this value is in no object or array. Delete it, or pass --format jsonl.");
      this.#inArray = token === TokenType.LEFT_BRACKET;
    }
    const recordDepth = this.#inArray ? 1 : 0;
    const isBetweenRecords =
      this.#depth < recordDepth || (this.#depth === recordDepth && (closes || token === TokenType.COMMA));
    if (opens && ++this.#depth > MAX_DEPTH) {
      throw new BadLine(this.line, `the JSON is nested more than ${MAX_DEPTH} deep. Write one record a line instead.`);
    }
    if (closes) this.#depth--;
    if (isBetweenRecords) {
      // An element that is neither an object nor an array ends only here.
      this.#cut(offset, 1);
    } else {
      this.#recordLine ??= this.line;
      if (closes && this.#depth === recordDepth) this.#cut(offset + 1, 0);
    }
  }

  /** Ends the record being read, if there is one, at an offset of the input, and drops `skipped` bytes after it. */
  #cut(offset: number, skipped: number): void {
    const bytes = this.#pending.length === 1 ? this.#pending[0] : Buffer.concat(this.#pending);
    const length = offset - this.#start;
    if (this.#recordLine) this.found.push({ line: this.#recordLine, source: bytes.toString("utf8", 0, length) });
    this.#recordLine = undefined;
    this.#pending = [bytes.subarray(length + skipped)];
    this.#start = offset + skipped;
  }
}
