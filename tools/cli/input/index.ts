// Input goes through stages, each in constant memory: bytes, text, lines, records.
import type { Job } from "../../../lib/index.js";
import { readJsonLines } from "./json-lines.js";
import { type Lines, readLines } from "./lines.js";
import { peek } from "./peek.js";
import { type InputOptions, type InputRecord, MAX_RECORD_BYTES } from "./record.js";
import { readBytes } from "./source.js";
import { readText } from "./text.js";

/** The records of a file, or of standard input for `-`, in groups. Every record before a bad one is given. */
export async function* readRecords(path: string, options: InputOptions, job?: Job): AsyncGenerator<InputRecord[]> {
  const text = readText(readBytes(path, job), options.encoding);
  const [head, lines] = await peek(
    readLines(text, MAX_RECORD_BYTES),
    (seen) => seen.length > 16 || firstText(seen) !== undefined,
  );
  const format = options.format ?? guessFormat(path, firstText(head) ?? "", options);
  if (format === "csv") yield* (await import("./csv.js")).readCsv(lines, options);
  else yield* (format === "jsonl" ? readJsonLines : readPlainLines)(lines, options);
}

function firstText(groups: Lines[]): string | undefined {
  return groups.flatMap(({ texts }) => texts).find((text) => text.trim() !== "");
}

function guessFormat(path: string, firstLine: string, options: InputOptions): InputOptions["format"] {
  if (options.delimiter || options.headerLine || options.columns) return "csv";
  const extension = /\.(\w+)$/.exec(path.toLowerCase().replace(/\.gz$/, ""))?.[1] ?? "";
  if (["csv", "tsv"].includes(extension)) return "csv";
  if (["jsonl", "ndjson", "json"].includes(extension)) return "jsonl";
  if (options.fields.length > 0) return /^\s*(\{|\[\s*(\{|$))/.test(firstLine) ? "jsonl" : "csv";
  return !["txt", "log"].includes(extension) && /^\s*\{\s*"/.test(firstLine) ? "jsonl" : "lines";
}

async function* readPlainLines(lines: AsyncIterable<Lines>, { literal }: InputOptions): AsyncGenerator<InputRecord[]> {
  const values: string[] = [];
  for await (const { first, texts } of lines) {
    const all = texts.map((payload, at) => ({ line: first + at, payload, values }));
    const records = literal ? all : all.filter(({ payload }) => payload.trim() !== "");
    if (records.length > 0) yield records;
  }
}
