// Reads a JSON Lines file as records.

import { BadLine, messageOf } from "../failure.js";
import { quote } from "../internal.js";
import { withNumbersQuoted } from "./json-text.js";
import type { Lines } from "./lines.js";
import { collect } from "./peek.js";
import { type InputOptions, type InputRecord, isOptional, matchNames } from "./record.js";

const IF_SPREAD = "To read it so, pass --format json.";
const IF_TEXT = " To store such lines as text, pass --keep-bad.";

/** What a line that is not JSON most likely is. */
const MISTAKES: readonly [looksLike: RegExp, problem: string][] = [
  [/^```/, "this is a Markdown code fence. Delete it."],
  [/^(\/\/|#|\/\*)/, "this is a comment, which JSON does not allow. Delete it."],
  [/,\s*[}\]]*$/, "it ends in a comma, which JSON does not allow. Delete the comma, or finish the record."],
];

/** Each line that is not blank, checked to be JSON and otherwise as written. A bad one that is kept stays indented. */
export async function* readJsonLines(
  lines: AsyncIterable<Lines>,
  options: InputOptions,
  keepsBad = false,
): AsyncGenerator<InputRecord[]> {
  const { literal, onBad } = options;
  let isFirst = true;
  for await (const { first, texts } of lines) {
    yield* collect<InputRecord>((records) => {
      for (let at = 0; at < texts.length; at++) {
        const source = texts[at].trim();
        if (source === "") continue;
        const line = first + at;
        if (isFirst && !literal && /^\[\s*\{/.test(source)) {
          throw new BadLine(
            line,
            `a JSON array starts here. Pass --format json, or --literal if the array is one record.`,
          );
        }
        isFirst = false;
        try {
          const record = parseJsonLine(source, line, IF_SPREAD, keepsBad || onBad ? "" : IF_TEXT);
          records.push({
            line,
            payload: literal ? texts[at] : source,
            values: valuesOf(record, source, line, options),
          });
        } catch (error) {
          if (!(error instanceof BadLine) || !(keepsBad || onBad)) throw error;
          if (keepsBad) records.push({ line, payload: texts[at], values: [], fault: error });
          else onBad?.(error);
        }
      }
    });
  }
}

/** The text of each field that the options name, in a record that was parsed from `source`. */
export function valuesOf(record: unknown, source: string, line: number, options: InputOptions): string[] {
  return options.fields.map((field, position) => {
    const value = lookUp(record, field, line);
    if (typeof value === "string" && (value !== "" || options.allowsEmpty)) return value;
    return (value ?? "") === "" && isOptional(options, position) ? "" : fieldText(value, record, field, source, line);
  });
}

/** `ifSpread` is the way out for JSON that takes several lines, and `ifText` for what is no JSON at all. */
export function parseJsonLine(text: string, line: number, ifSpread: string, ifText = ""): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (/^\[\s*\{|^\[$|^(?=\{).*[[{]$/.test(text))
      throw new BadLine(line, `the JSON is spread over several lines. ${ifSpread}`);
    const known = MISTAKES.find(([looksLike]) => looksLike.test(text));
    throw new BadLine(line, known?.[1] ?? `it is not valid JSON (${messageOf(error)}).${ifText}`);
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function fieldText(value: unknown, record: unknown, field: string, source: string, line: number): string {
  if (typeof value === "boolean" || Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") {
    // A 64-bit id does not survive as a JavaScript number, so take its digits as written.
    return lookUp(JSON.parse(withNumbersQuoted(source)), field, line) as string;
  }
  if (value !== undefined) {
    throw new BadLine(line, `the field ${quote(field)} must hold text or a number, not ${quote(value)}.`);
  }
  const names = isObject(record) ? Object.keys(record) : [];
  const found = names.length > 0 ? `Its fields are ${names.slice(0, 20).map(quote).join(", ")}` : "It has none";
  throw new BadLine(line, `the record has no field ${quote(field)}. ${found}.`);
}

/** A field by its name in any letter case, or by a path such as `user.id`. */
function lookUp(record: unknown, field: string, line: number): unknown {
  if (typeof record !== "object" || record === null) return undefined;
  const fields = record as Record<string, unknown>;
  if (Object.hasOwn(fields, field)) return fields[field];
  const matches = matchNames(field, Object.keys(fields));
  if (matches.length > 1) {
    throw new BadLine(line, `${quote(field)} could mean ${matches.map(quote).join(" or ")}. Give the exact spelling.`);
  }
  if (matches.length === 1) return fields[matches[0]];
  const dot = field.indexOf(".");
  return dot < 0 ? undefined : lookUp(lookUp(record, field.slice(0, dot), line), field.slice(dot + 1), line);
}
