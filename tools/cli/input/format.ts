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
  const [head, bytes] = await peekHead(chunks, encoding);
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
async function peekHead(chunks: AsyncIterable<Buffer>, encoding?: string): Promise<[string, AsyncIterable<Buffer>]> {
  let isObject = false;
  let hasBegun = false;
  const [head, bytes] = await peekText(chunks, encoding, (added, { length }) => {
    const text = hasBegun ? added : added.trimStart();
    if (!hasBegun) [hasBegun, isObject] = [text !== "", text.startsWith("{")];
    // An object on one line is one record, which would be held in memory anyway.
    return /[\r\n]/.test(text) || length >= (isObject ? MAX_RECORD_BYTES : MAX_HEAD_LENGTH);
  });
  const [first] = firstLineOf(head);
  const isSettled = !OPENS_JSON.test(first) || ARRAY_OF_OBJECTS.test(first) || (isObject && isJson(first));
  if (isSettled || !(await startsJson(first))) return [head, bytes];
  // Only what follows can tell whether an array is the whole input, or whether a line is the start of a record.
  return peekText(bytes, encoding, (_, text) => {
    if (text.length < head.length) return false;
    return text.length >= MAX_HEAD_LENGTH || /\S[ \t]*[\r\n]/.test(firstLineOf(text)[1] ?? "");
  });
}

/** The text up to the piece that is `enough`, and all the bytes again. */
async function peekText(
  chunks: AsyncIterable<Buffer>,
  encoding: string | undefined,
  enough: (added: string, text: string) => boolean,
): Promise<[string, AsyncIterable<Buffer>]> {
  const decoder = new TextDecoder(encoding);
  let text = "";
  const [, bytes] = await peek(chunks, (seen) => {
    const added = decoder.decode(seen.at(-1), { stream: true });
    text += added;
    return enough(added, text);
  });
  return [text, bytes];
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
