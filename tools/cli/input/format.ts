// Chooses the format of an input from the options, the file's name and its start.

import { UsageError } from "../failure.js";
import { peek } from "./peek.js";
import { type InputOptions, MAX_RECORD_BYTES } from "./record.js";

/** `array` is `json` for an input that must end where its first array does. */
export type Format = NonNullable<InputOptions["format"]> | "array";

const MAX_HEAD_LENGTH = 64 * 1024;
const OPENS_JSON = /^\s*[[{]/;
const ARRAY_OF_OBJECTS = /^\s*\[\s*\{/;
/** The first line opens an array or an object, and breaks off where only pretty-printed JSON does. */
const SPREAD_OVER_LINES = /^\s*(\[|\{|\{[^\r\n]*([[{:]|[^}\s],)|\[\s*\{[^\r\n]*[^\]\s])[ \t]*[\r\n]/;

/** The format, and all the bytes again. `isAssumed` says that nothing but the first line speaks for JSON Lines. */
export async function chooseFormat(
  path: string,
  chunks: AsyncIterable<Buffer>,
  encoding: string | undefined,
  options: InputOptions,
): Promise<{ format: Format; bytes: AsyncIterable<Buffer>; isAssumed?: boolean }> {
  const extension = /\.(\w+)$/.exec(path.toLowerCase().replace(/\.gz$/, ""))?.[1] ?? "";
  const named = namedFormat(extension, options);
  if (named) return { format: named, bytes: chunks };
  const [head, bytes] = await peekText(chunks, encoding);
  const spread = await jsonLayout(head, extension, options);
  if (["jsonl", "ndjson", "json"].includes(extension)) return { format: spread ?? "jsonl", bytes };
  if (options.fields.length > 0) return { format: spread ?? (/^\s*(\{|\[\s*\{)/.test(head) ? "jsonl" : "csv"), bytes };
  if (["txt", "log"].includes(extension) || (options.literal && !/^\s*\{[ \t]*"/.test(head)))
    return { format: "lines", bytes };
  if (/^\s*(\[\s*)?\{\s*"/.test(head)) return { format: spread ?? "jsonl", bytes, isAssumed: true };
  return { format: spread && (await startsJson(head)) ? spread : "lines", bytes };
}

/** The format that the options or the extension settle. Options that belong to another format are refused. */
function namedFormat(extension: string, options: InputOptions): Format | undefined {
  const { format, delimiter, headerLine, columns, quotes, keepsBad } = options;
  const hasCsvOptions = Boolean(delimiter || headerLine || columns) || quotes !== undefined;
  const named = format ?? (hasCsvOptions || ["csv", "tsv"].includes(extension) ? "csv" : undefined);
  if (hasCsvOptions && named !== "csv")
    throw new UsageError(`The options for CSV do nothing with --format ${named}. Leave them out.`);
  if (!keepsBad) return named;
  if ((named ?? (extension === "json" ? "json" : "jsonl")) === "jsonl") return "jsonl";
  throw new UsageError("--keep-bad is for JSON Lines. Leave it out, or pass --format jsonl.");
}

/** Reads until the start of the text tells the formats apart. A pipe is never kept waiting for more than that. */
async function peekText(chunks: AsyncIterable<Buffer>, encoding?: string): Promise<[string, AsyncIterable<Buffer>]> {
  const decoder = new TextDecoder(encoding);
  let head = "";
  let isInObject = false;
  const [, bytes] = await peek(chunks, (seen) => {
    const text = decoder.decode(seen.at(-1), { stream: true });
    head += text;
    // An object on one line is one record, which would be held in memory anyway.
    if (isInObject && !/[\r\n]/.test(text)) return head.length > MAX_RECORD_BYTES;
    const [first, rest] = firstLineOf(head);
    isInObject = rest === undefined && first.startsWith("{");
    if (isInObject || head.length >= MAX_HEAD_LENGTH) return !isInObject;
    if (rest === undefined) return false;
    if (!OPENS_JSON.test(first) || /[^\s[{][^\r\n]*[\r\n]/.test(rest)) return true;
    // Only what follows can tell whether an array is the whole input, or whether a line is the start of a record.
    return isJson(first) ? first.startsWith("{") || ARRAY_OF_OBJECTS.test(first) : !mayGoOn(first);
  });
  return [head, bytes];
}

/** The format for JSON whose records are not its lines. Whether the text is valid decides, and not its spacing. */
async function jsonLayout(head: string, extension: string, { literal }: InputOptions): Promise<Format | undefined> {
  if (!OPENS_JSON.test(head)) return undefined;
  if (ARRAY_OF_OBJECTS.test(head) && !literal) return "json";
  const [first, rest] = firstLineOf(head);
  if (rest !== undefined && !isJson(first))
    return SPREAD_OVER_LINES.test(head.slice(0, MAX_HEAD_LENGTH)) || (await startsJson(head)) ? "json" : undefined;
  const isLoneArray = first.startsWith("[") && !rest?.trim() && !literal && !["jsonl", "ndjson"].includes(extension);
  return isLoneArray && (await startsJson(head)) ? "array" : undefined;
}

/** The first line that is not blank, and what follows it if it has ended. */
function firstLineOf(head: string): [first: string, rest?: string] {
  const text = head.trimStart();
  const end = text.search(/[\r\n]/);
  return end < 0 ? [text] : [text.slice(0, end), text.slice(end)];
}

/** False for a line of a log such as `[INFO] ready` or `[12:00] ready`, which no later line could make JSON. */
function mayGoOn(line: string): boolean {
  return /^[\s[]*($|[{"\]]|(true|false|null|-?\d[\d.eE+-]*)\s*($|,|\]\s*($|[,\]])))/.test(line);
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

async function startsJson(head: string): Promise<boolean> {
  return (await import("./json.js")).startsJson(head);
}
