// Decodes the bytes of an input file into text.

import { isUtf8 } from "node:buffer";
import { BadBytes, peekBytes } from "./source.js";

/** Decodes the next chunk, or with none the end. Bytes that are not valid come out as U+FFFD. */
type Decoder = (chunk?: Buffer) => { text: string; valid: boolean };

/** Decodes by the byte-order mark, or as `encoding`, or as UTF-8 or UTF-16. No byte is ever silently replaced. */
export async function* readText(bytes: AsyncIterable<Buffer>, encoding?: string): AsyncGenerator<string> {
  const [head, chunks] = await peekBytes(bytes);
  const name = markedEncoding(head) ?? encoding ?? unmarkedUtf16(head) ?? "utf-8";
  const decode = name === "utf-8" ? utf8Decoder() : otherDecoder(name);
  function* checked({ text, valid }: ReturnType<Decoder>): Generator<string> {
    yield valid ? text : text.slice(0, text.indexOf("\ufffd"));
    if (valid) return;
    const wayOut = "Save the file as UTF-8, or name its encoding, as in --encoding windows-1252.";
    throw new BadBytes(`the text is not valid ${name.toUpperCase()}. ${wayOut}`);
  }
  for await (const chunk of chunks) yield* checked(decode(chunk));
  yield* checked(decode());
}

function markedEncoding(head: Buffer): string | undefined {
  const mark = head.toString("hex", 0, 3);
  if (mark.startsWith("fffe")) return "utf-16le";
  if (mark.startsWith("feff")) return "utf-16be";
  return mark === "efbbbf" ? "utf-8" : undefined;
}

/** In UTF-16 the upper byte of a line end or a separator is zero, and always on the same side. */
function unmarkedUtf16(head: Buffer): string | undefined {
  const sample = head.subarray(0, 512);
  const zeros = [0, 0];
  for (const [at, byte] of sample.entries()) if (byte === 0) zeros[at % 2]++;
  if (Math.abs(zeros[0] - zeros[1]) < Math.max(2, sample.length / 8)) return undefined;
  return zeros[1] > zeros[0] ? "utf-16le" : "utf-16be";
}

// Several times faster than a streaming TextDecoder, and nearly all input comes this way.
function utf8Decoder(): Decoder {
  let carried: Buffer = Buffer.alloc(0);
  return (chunk) => {
    const bytes = chunk && carried.length > 0 ? Buffer.concat([carried, chunk]) : (chunk ?? carried);
    const whole = chunk ? bytes.subarray(0, startOfLastCharacter(bytes)) : bytes;
    carried = bytes.subarray(whole.length);
    return { text: whole.toString(), valid: isUtf8(whole) };
  };
}

/** Where a final character that may be incomplete begins; the end, after ASCII. */
function startOfLastCharacter(bytes: Buffer): number {
  for (let at = bytes.length - 1; at >= Math.max(0, bytes.length - 3) && bytes[at] >= 0x80; at--) {
    if (bytes[at] >= 0xc0) return at;
  }
  return bytes.length;
}

function otherDecoder(encoding: string): Decoder {
  // The strict one says whether a chunk is valid, and the lenient one how far.
  const strict = new TextDecoder(encoding, { fatal: true });
  const lenient = new TextDecoder(encoding);
  return (chunk) => {
    const options = { stream: chunk !== undefined };
    const text = lenient.decode(chunk, options);
    try {
      strict.decode(chunk, options);
      return { text, valid: true };
    } catch {
      return { text, valid: false };
    }
  };
}
