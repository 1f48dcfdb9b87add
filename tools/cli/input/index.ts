// Chooses the format of an input, and reads it in stages, each in constant memory: bytes, text, lines, records.
import type { Job } from "../../../lib/index.js";
import { readJsonLines } from "./json-lines.js";
import { readLines } from "./lines.js";
import { peek } from "./peek.js";
import { readPlainLines } from "./plain-lines.js";
import { type InputOptions, type InputRecord, MAX_RECORD_BYTES } from "./record.js";
import { isPipe, peekBytes, readBytes } from "./source.js";
import { encodingOf, readText } from "./text.js";

type Format = NonNullable<InputOptions["format"]>;

const MAX_HEAD_BYTES = 64 * 1024;
/** A whole line that holds more than opening brackets is enough to tell the formats apart. */
const TELLING_LINE = /^[\s[{]*[^\s[{][^\r\n]*[\r\n]/;
const ARRAY_OF_OBJECTS = /^\s*\[\s*\{/;
/** The first line opens an array or an object, and breaks off where only pretty-printed JSON does. */
const SPREAD_OVER_LINES = /^\s*(\[|\{|\{[^\r\n]*([[{:]|[^}\s],)|\[\s*\{[^\r\n]*[^\]\s])[ \t]*[\r\n]/;

/** The records of a file, or of standard input for `-`, in groups. Every record before a bad one is given. */
export async function* readRecords(path: string, options: InputOptions, job?: Job): AsyncGenerator<InputRecord[]> {
  // A stage that fails while it looks ahead never reads on, and so cannot be relied on to close the file.
  const finished = new AbortController();
  const signal = AbortSignal.any(job?.signal ? [job.signal, finished.signal] : [finished.signal]);
  try {
    yield* recordsOf(path, readBytes(path, { ...job, signal }), options);
  } finally {
    finished.abort();
  }
}

async function* recordsOf(
  path: string,
  input: AsyncIterable<Buffer>,
  options: InputOptions,
): AsyncGenerator<InputRecord[]> {
  const [mark, chunks] = await peekBytes(input);
  const encoding = encodingOf(mark, options.encoding);
  const textOf = (seen: Buffer[]): string => new TextDecoder(encoding).decode(Buffer.concat(seen), { stream: true });
  const [head, bytes] = await peek(chunks, (seen) => {
    return Buffer.concat(seen).length >= MAX_HEAD_BYTES || TELLING_LINE.test(textOf(seen));
  });
  const format = options.format ?? guessFormat(path, textOf(head), options);
  if (format === "lines") return yield* readPlainLines(bytes, { ...options, encoding });
  const text = readText(bytes, encoding);
  if (format === "json") return yield* (await import("./json.js")).readJson(text, options);
  const lines = readLines(text, MAX_RECORD_BYTES);
  if (format === "jsonl") yield* readJsonLines(lines, options);
  else yield* (await import("./csv.js")).readCsv(lines, options, await isPipe(path));
}

function guessFormat(path: string, head: string, options: InputOptions): Format {
  if (options.delimiter || options.headerLine || options.columns || options.quotes !== undefined) return "csv";
  const extension = /\.(\w+)$/.exec(path.toLowerCase().replace(/\.gz$/, ""))?.[1] ?? "";
  if (["csv", "tsv"].includes(extension)) return "csv";
  if (extension === "json" && head.trim() === "[]" && !options.literal) return "json";
  const json = SPREAD_OVER_LINES.test(head) || (ARRAY_OF_OBJECTS.test(head) && !options.literal) ? "json" : "jsonl";
  if (["jsonl", "ndjson", "json"].includes(extension)) return json;
  if (options.fields.length > 0) return /^\s*(\{|\[\s*\{|\[[ \t]*[\r\n])/.test(head) ? json : "csv";
  if (["txt", "log"].includes(extension) || (options.literal && !/^\s*\{[ \t]*"/.test(head))) return "lines";
  return /^\s*(\[\s*)?\{\s*"/.test(head) ? json : "lines";
}
