// Compresses a chunk's streams as one run of Brotli, so that one call decodes them all.
//
//   | plain length (varint) | Brotli |

import { promisify } from "node:util";
import { brotliDecompress, brotliDecompressSync, constants, createBrotliCompress } from "node:zlib";
import { ByteReader, ByteWriter, malformed } from "../util/bytes.js";

const DEFAULT_QUALITY = 5;
/** A flush gives the bytes after it Huffman codes of their own, which pays only for a stream of some length. */
const FEWEST_FLUSHED_BYTES = 512;
/** More than this is decoded on the thread pool. */
const MOST_BYTES_AT_ONCE = 1024 * 1024;

export async function compressStreams(streams: Buffer[], quality = DEFAULT_QUALITY): Promise<Buffer> {
  const length = streams.reduce((sum, stream) => sum + stream.length, 0);
  const brotli = createBrotliCompress({
    chunkSize: 64 * 1024,
    params: { [constants.BROTLI_PARAM_QUALITY]: quality, [constants.BROTLI_PARAM_SIZE_HINT]: length },
    flush: constants.BROTLI_OPERATION_FLUSH,
  });
  const parts = [new ByteWriter(8).varint(length).finish()];
  for (const group of groupsOf(streams)) brotli.write(Buffer.concat(group));
  for await (const part of brotli.end()) parts.push(part);
  return Buffer.concat(parts);
}

function groupsOf(streams: Buffer[]): Buffer[][] {
  const groups: Buffer[][] = [];
  let bytes = Number.POSITIVE_INFINITY;
  let lastWasLong = false;
  for (const stream of streams) {
    const isLong = stream.length >= FEWEST_FLUSHED_BYTES;
    if (((isLong || lastWasLong) && bytes >= FEWEST_FLUSHED_BYTES / 4) || groups.length === 0) {
      groups.push([]);
      bytes = 0;
    }
    groups[groups.length - 1].push(stream);
    bytes += stream.length;
    lastWasLong = isLong;
  }
  return groups;
}

/** Returns the streams end to end. */
export async function decompressStreams(packed: Uint8Array, maxBytes: number): Promise<Buffer> {
  const reader = new ByteReader(packed);
  const length = reader.varint();
  if (length === 0 || length > maxBytes) throw malformed("a chunk's fields claim an impossible length");
  const options = { maxOutputLength: length, chunkSize: Math.min(length, MOST_BYTES_AT_ONCE) + 64 };
  const decompress = length > MOST_BYTES_AT_ONCE ? promisify(brotliDecompress) : brotliDecompressSync;
  try {
    const streams = await decompress(reader.rest(), options);
    if (streams.length === length) return streams;
  } catch {
    // Whatever Brotli objects to, the bytes are not what was written.
  }
  throw malformed("a chunk's fields do not decompress");
}
