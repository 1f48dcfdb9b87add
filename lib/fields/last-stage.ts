// Compresses a chunk's streams, which lie end to end, as one run of Brotli.
//
//   | plain length (varint) | Brotli |

import { promisify } from "node:util";
import { brotliDecompress, brotliDecompressSync } from "node:zlib";
import { brotli } from "../codec/brotli.js";
import { ByteReader, ByteWriter, malformed } from "../util/bytes.js";

/** More than this is decoded on the thread pool. */
const MOST_BYTES_AT_ONCE = 1024 * 1024;

export async function compressStreams(streams: Buffer, level: number | undefined): Promise<Buffer> {
  return Buffer.concat([new ByteWriter(8).varint(streams.length).finish(), await brotli.compress(streams, level)]);
}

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
