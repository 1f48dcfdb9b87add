// Brotli from node:zlib. It packs whatever the fields codec does not split, and the index pages of cold blocks.

import { promisify } from "node:util";
import { type BrotliOptions, brotliCompress, brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import { type Compressor, wholePiece } from "./compressor.js";

const DEFAULT_LEVEL = 5;

const compress = promisify(brotliCompress);

export const brotli: Compressor = {
  compress: (plain, level) => compress(plain, optionsFor(plain, level)),
  decompress: wholePiece((piece, length) =>
    brotliDecompressSync(piece, { maxOutputLength: length, chunkSize: length + 64 }),
  ),
};

/** Compresses on this thread, so it is only for a few kilobytes. */
export function brotliNow(plain: Uint8Array): Buffer {
  return brotliCompressSync(plain, optionsFor(plain));
}

function optionsFor({ length }: Uint8Array, level = DEFAULT_LEVEL): BrotliOptions {
  const params = { [constants.BROTLI_PARAM_QUALITY]: level, [constants.BROTLI_PARAM_SIZE_HINT]: length };
  return { params, chunkSize: length + 64 };
}
