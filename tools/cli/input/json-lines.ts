// Reads a JSON Lines file as records.

import { BadLine, messageOf } from "../failure.js";
import { quote } from "../internal.js";
import type { Lines } from "./lines.js";
import { collect } from "./peek.js";
import { type InputOptions, type InputRecord, matchNames } from "./record.js";

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d[\d.eE+-]*)/g;
const ONE_A_LINE = "Write one record a line, as jq -c does";

/** What a line that is not JSON most likely is. */
const MISTAKES: readonly [looksLike: RegExp, problem: string][] = [
  [/^\[\s*(\{.*)?$/, `a JSON array starts here. ${ONE_A_LINE}: jq -c '.[]'.`],
  [/^\{$/, `a record is spread over several lines. ${ONE_A_LINE}.`],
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
        const record = parseJsonLine(payload, line);
        if (isFirst && !options.literal && Array.isArray(record) && isObject(record[0])) {
          throw new BadLine(line, `${MISTAKES[0][1]} If the array is one record, pass --literal.`);
        }
        isFirst = false;
        const values = options.fields.map((field) => fieldText(record, field, payload, line));
        records.push({ line, payload: options.literal ? text : payload, values });
      }
    });
  }
}

export function parseJsonLine(text: string, line: number): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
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
