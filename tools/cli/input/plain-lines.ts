// Reads each line of a file as a record, without interpreting it.

import { readLines } from "./lines.js";
import { type InputOptions, type InputRecord, MAX_RECORD_BYTES } from "./record.js";
import { readText } from "./text.js";

const UTF8_MARK = "\xef\xbb\xbf";

/** The bytes of each line, as they are. Text whose `encoding` is known and is not UTF-8 is converted to UTF-8. */
export async function* readPlainLines(
  bytes: AsyncIterable<Buffer>,
  { encoding = "utf-8", literal }: InputOptions,
): AsyncGenerator<InputRecord[]> {
  const isConverted = encoding !== "utf-8";
  // ASCII is the same in Latin-1 and in UTF-8, so it can stay text.
  const payloadOf = (text: string): string | Buffer =>
    isConverted || !/[^\0-\x7f]/.test(text)
      ? text
      : Buffer.from(text.slice(text.startsWith(UTF8_MARK) ? 3 : 0), "latin1");
  const lines = readLines(isConverted ? readText(bytes, encoding) : asLatin1(bytes), MAX_RECORD_BYTES);
  const values: string[] = [];
  for await (const { first, texts } of lines) {
    const all = texts.map((text, at) => ({ line: first + at, payload: payloadOf(text), values }));
    const records = literal ? all : all.filter(({ payload }) => payload.toString().trim() !== "");
    if (records.length > 0) yield records;
  }
}

/** Latin-1 has one character for each byte, so any bytes can be split as text and then turned back unchanged. */
async function* asLatin1(bytes: AsyncIterable<Buffer>): AsyncGenerator<string> {
  for await (const chunk of bytes) yield chunk.toString("latin1");
}
