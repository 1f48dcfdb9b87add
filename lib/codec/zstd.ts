// zstd comes from node:zlib where Node has it (22.15 and later), and from WebAssembly elsewhere.
// Both write one frame that states its plain length, so each reads what the other wrote.

import { promisify } from "node:util";
import zlib from "node:zlib";
import { asBuffer, type Compressor, wholePiece, type Zstd } from "./compressor.js";

const DEFAULT_LEVEL = 3;
const MAGIC = 0xfd2fb528;

/** What node:zlib gained after the oldest Node that this package runs on. */
interface ZlibZstd {
  zstdCompress(plain: Uint8Array, options: object, done: (error: Error | null, frame: Buffer) => void): void;
  zstdDecompressSync(frame: Uint8Array, options: object): Buffer;
  constants: { ZSTD_c_compressionLevel: number };
}

export async function loadZstd(): Promise<Compressor> {
  const zstd = hasZstd(zlib) ? nativeZstd(zlib) : await (await import("./zstd-wasm.js")).loadWasmZstd();
  return {
    compress: (plain, level) => zstd.compress(plain, level ?? DEFAULT_LEVEL),
    decompress: wholePiece((frame, length) =>
      statedLength(asBuffer(frame)) === length ? zstd.decompress(frame, length) : undefined,
    ),
  };
}

function hasZstd(library: object): library is ZlibZstd {
  return "zstdCompress" in library;
}

function nativeZstd({ zstdCompress, zstdDecompressSync, constants }: ZlibZstd): Zstd {
  const compress = promisify(zstdCompress);
  return {
    compress: (plain, level) =>
      compress(plain, {
        params: { [constants.ZSTD_c_compressionLevel]: level },
        pledgedSrcSize: plain.length,
        chunkSize: plain.length + 64,
      }),
    decompress: (frame, length) => zstdDecompressSync(frame, { maxOutputLength: length, chunkSize: length + 64 }),
  };
}

/** Reads the Frame_Content_Size field of RFC 8878, for a frame under 4 GiB that has no dictionary. */
function statedLength(frame: Buffer): number | undefined {
  const descriptor = frame[4];
  if (frame.readUInt32LE(0) !== MAGIC || (descriptor & 0x03) !== 0) return undefined;
  const isSingleSegment = (descriptor & 0x20) !== 0;
  const at = isSingleSegment ? 5 : 6;
  switch (descriptor >> 6) {
    case 0:
      return isSingleSegment ? frame[at] : undefined;
    case 1:
      return frame.readUInt16LE(at) + 256;
    case 2:
      return frame.readUInt32LE(at);
    default:
      return undefined;
  }
}
