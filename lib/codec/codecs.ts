// The codecs that a stream may use and the levels that they take. Those from packages are loaded on first use.

import { promisify } from "node:util";
import { isNativeError } from "node:util/types";
import type { Codec } from "../api/config.js";
import { printable, StoreError } from "../message/errors.js";
import { integer, type Rule } from "../message/options.js";
import { decodeElements, encodeElements } from "../s2-wasm/engine.js";
import { readVarint } from "../s2-wasm/varint.js";
import { loadPackage } from "../util/packages.js";
import { brotli } from "./brotli.js";
import { asBuffer, type Compressor, wholePiece } from "./compressor.js";

export const CODECS: readonly Codec[] = ["s2", "snappy", "lz4", "zstd", "gzip", "fields"];

const LEVELS: Partial<Record<Codec, Rule>> = {
  s2: integer(1, 2),
  zstd: integer(1, 22),
  gzip: integer(1, 9),
  fields: integer(1, 11),
};

/** Returns the rule for a codec's levels, or undefined if the codec has no levels. */
export function levelRule(codec: Codec): Rule | undefined {
  return LEVELS[codec];
}

const s2: Compressor = {
  compress: (plain, level) => encodeElements(plain, level === 2 ? 2 : 1),
  decompress: decodeElements,
};

/** The package behind each codec. Node has gzip built in, and zstd too from version 22.15. */
const PACKAGES = { snappy: "snappy", lz4: "lz4-napi", zstd: "@bokuweb/zstd-wasm", gzip: "node:zlib" };

// snappy and lz4 allocate as many bytes as a piece's own prefix claims, so the prefix is checked first.
const LOADERS: Record<Exclude<Codec, "s2" | "fields">, () => Promise<Compressor>> = {
  async snappy() {
    const { compressSync, uncompressSync } = loadPackage<typeof import("snappy")>(PACKAGES.snappy);
    return {
      compress: (plain) => compressSync(plain),
      decompress: wholePiece((piece, length) =>
        readVarint(piece, 0)?.value === length ? (uncompressSync(piece, { asBuffer: true }) as Buffer) : undefined,
      ),
    };
  },
  async lz4() {
    const { compressSync, uncompressSync } = loadPackage<typeof import("lz4-napi")>(PACKAGES.lz4);
    return {
      compress: (plain) => compressSync(asBuffer(plain)),
      decompress: wholePiece((piece, length) =>
        asBuffer(piece).readUInt32LE(0) === length ? uncompressSync(piece) : undefined,
      ),
    };
  },
  async gzip() {
    const { gzip, gunzipSync } = await import("node:zlib");
    const compress = promisify(gzip);
    return {
      compress: (plain, level) => compress(plain, { level, chunkSize: plain.length + 64 }),
      decompress: wholePiece((piece, length) => gunzipSync(piece, { maxOutputLength: length, chunkSize: length + 64 })),
    };
  },
  zstd: async () => (await import("./zstd.js")).loadZstd(),
};

const compressors = new Map<Codec, Compressor | Promise<Compressor>>();

/** Returns the codec's compressor, or a promise of it while it loads. The next call retries a failed load. */
export function compressorFor(codec: Codec): Compressor | Promise<Compressor> {
  if (codec === "s2") return s2;
  // Only a chunk's bodies are split into fields. Other bytes, such as a batch's frame, get just the last stage.
  if (codec === "fields") return brotli;
  let compressor = compressors.get(codec);
  if (!compressor) {
    compressor = load(codec);
    compressors.set(codec, compressor);
  }
  return compressor;
}

/** Rejects with `UNSUPPORTED` if a setting names a codec that cannot load. Other settings, such as "none", pass. */
export async function checkCodecLoads(compression: string): Promise<void> {
  const codec = CODECS.find((each) => each === compression);
  if (codec) await compressorFor(codec);
}

async function load(codec: keyof typeof LOADERS): Promise<Compressor> {
  try {
    const compressor = await LOADERS[codec]();
    compressors.set(codec, compressor);
    return compressor;
  } catch (cause) {
    compressors.delete(codec);
    const reason = printable(String(isNativeError(cause) ? cause.message : cause).split("\n")[0]);
    const wayOut = `Run "npm install ${PACKAGES[codec]}" on this machine, beside the program or its bundle.`;
    throw new StoreError("UNSUPPORTED", `The ${codec} codec could not load (${reason}). ${wayOut}`, { cause });
  }
}
