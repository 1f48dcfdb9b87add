// Reads a JSON Lines file as records.

import { BadLine, messageOf } from "../failure.js";
import { quote } from "../internal.js";
import type { Lines } from "./lines.js";
import { collect } from "./peek.js";
import { type InputOptions, type InputRecord, matchNames, unlessBad } from "./record.js";

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d[\d.eE+-]*)/g;

/** What a line that is not JSON most likely is. */
const MISTAKES: readonly [looksLike: RegExp, problem: string][] = [
  [/^```/, "this is a Markdown code fence. Delete it."],
  [/^(\/\/|#|\/\*)/, "this is a comment, which JSON does not allow. Delete it."],
  [/,\s*[}\]]*$/, "it ends in a comma, which JSON does not allow. Delete the comma, or finish the record."],
];

/** Each line that is not blank, checked to be JSON and otherwise as written. */
export async function* readJsonLines(
  lines: AsyncIterable<Lines>,
  options: InputOptions,
): AsyncGenerator<InputRecord[]> {
  let isFirst = true;
  for await (const { first, texts } of lines) {
    yield* collect<InputRecord>((records) => {
      for (const [at, text] of texts.entries()) {
        const payload = text.trim();
        if (payload === "") continue;
        const line = first + at;
        if (isFirst && !options.literal && /^\[\s*\{/.test(payload)) {
          throw new BadLine(
            line,
            `a JSON array starts here. Pass --format json, or --literal if the array is one record.`,
          );
        }
        isFirst = false;
        unlessBad(options, () => records.push(toJsonRecord(options.literal ? text : payload, line, options)));
      }
    });
  }
}

/** Checks that the payload is JSON, and finds the fields in it. */
export function toJsonRecord(payload: string, line: number, { fields }: InputOptions): InputRecord {
  const source = payload.trim();
  const record = parseJsonLine(source, line, "To read it so, pass --format json.");
  return { line, payload, values: fields.map((field) => fieldText(record, field, source, line)) };
}

/** `ifSpread` is the way out for JSON that takes several lines. */
export function parseJsonLine(text: string, line: number, ifSpread: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (/^(\{|\[|\[\s*\{.*)$/.test(text)) throw new BadLine(line, `the JSON is spread over several lines. ${ifSpread}`);
    const known = MISTAKES.find(([looksLike]) => looksLike.test(text));
    throw new BadLine(line, known?.[1] ?? `it is not valid JSON (${messageOf(error)}).`);
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function fieldText(record: unknown, field: string, source: string, line: number): string {
  const value = lookUp(record, field, line);
  if (typeof value === "string" && value !== "") return value;
  if (typeof value === "boolean" || Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") {
    // A 64-bit id does not survive as a JavaScript number, so take its digits as written.
    const quoted = source.replace(STRING_OR_NUMBER, (token, digits) => (digits ? `"${digits}"` : token));
    return lookUp(JSON.parse(quoted), field, line) as string;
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
