// Reads an input in stages, each in constant memory: bytes, text, lines, records.
import type { Job } from "../../../lib/index.js";
import { chooseFormat } from "./format.js";
import { readJsonLines } from "./json-lines.js";
import { readLines } from "./lines.js";
import { readPlainLines } from "./plain-lines.js";
import { type InputOptions, type InputRecord, MAX_RECORD_BYTES } from "./record.js";
import { isPipe, peekBytes, readBytes } from "./source.js";
import { encodingOf, readText } from "./text.js";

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
  const { format, bytes, isAssumed } = await chooseFormat(path, chunks, encoding, options);
  if (format === "lines") return yield* readPlainLines(bytes, { ...options, encoding });
  const text = readText(bytes, encoding);
  if (format === "json" || format === "array")
    return yield* (await import("./json.js")).readJson(text, options, format === "array");
  const lines = readLines(text, MAX_RECORD_BYTES);
  // Nobody said that every line is JSON, so one that is not is no mistake.
  if (format === "jsonl") yield* readJsonLines(lines, options, options.keepsBad || (isAssumed && !options.onBad));
  else yield* (await import("./csv.js")).readCsv(lines, options, await isPipe(path));
}
