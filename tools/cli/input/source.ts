// Reads the bytes of an input file or of standard input.

import { open, stat } from "node:fs/promises";
import { addAbortSignal, pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import type { Job } from "../../../lib/index.js";
import { Failure, messageOf } from "../failure.js";
import { cannotUse } from "../files.js";
import { codeOf, quote } from "../internal.js";
import { peek } from "./peek.js";

/** The bytes of the input go wrong at the point reached. Whoever counts lines says where that is. */
export class BadBytes extends Failure {}

const GZIP = "1f8b";
const OTHER_FORMATS: readonly [magic: string, what: string][] = [
  ["504b0304", "a zip archive or a workbook: unpack it, or save the sheet as CSV"],
  ["d0cf11e0", "an Excel workbook: save the sheet as CSV"],
  ["28b52ffd", "compressed with zstd: pipe it in through zstd -dc"],
  ["fd377a58", "compressed with xz: pipe it in through xz -dc"],
  ["425a6839", "compressed with bzip2: pipe it in through bzip2 -dc"],
  ["04224d18", "compressed with lz4: pipe it in through lz4 -dc"],
  ["fffe0000", "UTF-32 text: save it as UTF-8"],
  ["0000feff", "UTF-32 text: save it as UTF-8"],
];

/** The bytes of a file, or of standard input for `-`, unpacked if they are gzip. Progress is in bytes read. */
export async function* readBytes(path: string, job: Job = {}): AsyncGenerator<Buffer> {
  const [head, chunks] = await peekBytes(rawBytes(path, job));
  const magic = head.toString("hex", 0, 4);
  const other = OTHER_FORMATS.find(([known]) => known === magic);
  if (other) throw new Failure(`The input is ${other[1]}.`);
  yield* magic.startsWith(GZIP) ? gunzip(chunks) : chunks;
}

/** Enough of the first bytes to hold a magic number, and all the chunks again. */
export async function peekBytes(chunks: AsyncIterable<Buffer>): Promise<[Buffer, AsyncIterable<Buffer>]> {
  const [head, all] = await peek(chunks, (seen) => {
    const bytes = Buffer.concat(seen);
    // No magic number holds a line end, and a pipe may not send its second line for a long time.
    return bytes.length >= 4 || bytes.includes("\n");
  });
  return [Buffer.concat(head), all];
}

/** Whether the input may fall silent without ending. */
export async function isPipe(path: string): Promise<boolean> {
  return path === "-" || !(await stat(path)).isFile();
}

async function* rawBytes(path: string, { signal, onProgress }: Job): AsyncGenerator<Buffer> {
  try {
    const file = path === "-" ? undefined : await open(path);
    const total = (await file?.stat())?.size ?? 0;
    const source = file?.createReadStream() ?? process.stdin;
    let done = 0;
    for await (const chunk of signal ? addAbortSignal(signal, source) : source) {
      done += chunk.length;
      onProgress?.(done, total);
      yield chunk;
    }
  } catch (error) {
    signal?.throwIfAborted();
    throw cannotUse(`read ${path === "-" ? "standard input" : quote(path)}`, error);
  }
}

async function* gunzip(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    // Whatever fails in the pipeline also fails its last stream, which is where we hear of it.
    yield* pipeline(Readable.from(chunks, { objectMode: false }), createGunzip({ chunkSize: 65_536 }), () => {});
  } catch (error) {
    if (!codeOf(error)?.startsWith("Z_")) throw error;
    throw new BadBytes(`the gzip data is cut short or damaged (${messageOf(error)}). Get a whole copy of the file.`);
  }
}
