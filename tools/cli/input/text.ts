// Names the encoding of an input file, and decodes its bytes into text.

import { isUtf8 } from "node:buffer";
import { codeOf } from "../internal.js";
import { BadBytes, peekBytes } from "./source.js";

/** The encoding that a byte-order mark names, or else the one `given`, or UTF-16. Otherwise it is not known. */
export function encodingOf(head: Buffer, given?: string): string | undefined {
  const mark = head.toString("hex", 0, 3);
  if (mark.startsWith("fffe")) return "utf-16le";
  if (mark.startsWith("feff")) return "utf-16be";
  return mark === "efbbbf" ? "utf-8" : (given ?? unmarkedUtf16(head));
}

/** Decodes the bytes, as UTF-8 if their encoding is not known. No byte is ever silently replaced. */
export async function* readText(bytes: AsyncIterable<Buffer>, encoding?: string): AsyncGenerator<string> {
  const [head, chunks] = await peekBytes(bytes);
  const decoder = new TextDecoder(encodingOf(head, encoding), { fatal: true });
  let text = "";
  try {
    for await (const chunk of chunks) {
      // A call that fails returns nothing, so one that may fail gets a single line, and the lines before it are kept.
      const pieces = decoder.encoding === "utf-8" && isUtf8(chunk) ? [chunk] : cutAfterLineEnds(chunk);
      for (const piece of pieces) text += decoder.decode(piece, { stream: true });
      yield text;
      text = "";
    }
    yield decoder.decode();
  } catch (error) {
    if (codeOf(error) !== "ERR_ENCODING_INVALID_ENCODED_DATA") throw error;
    yield text;
    const wayOut = "Save the file as UTF-8, or name its encoding, as in --encoding windows-1252.";
    throw new BadBytes(`the text is not valid ${decoder.encoding.toUpperCase()}. ${wayOut}`);
  }
}

/** Cuts bytes after each LF, or after each CR if they hold no LF. */
export function* cutAfterLineEnds(bytes: Buffer): Generator<Buffer> {
  const lineEnd = bytes.includes(0x0a) ? 0x0a : 0x0d;
  for (let start = 0; start < bytes.length; ) {
    const end = bytes.indexOf(lineEnd, start) + 1 || bytes.length;
    yield bytes.subarray(start, end);
    start = end;
  }
}

/** In UTF-16 the upper byte of a line end or a separator is zero, and always on the same side. */
function unmarkedUtf16(head: Buffer): string | undefined {
  const sample = head.subarray(0, 512);
  const zeros = [0, 0];
  for (const [at, byte] of sample.entries()) if (byte === 0) zeros[at % 2]++;
  if (Math.abs(zeros[0] - zeros[1]) < Math.max(2, sample.length / 8)) return undefined;
  return zeros[1] > zeros[0] ? "utf-16le" : "utf-16be";
}
