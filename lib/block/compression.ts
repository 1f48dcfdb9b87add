// How a block records its compression: the setting that it is sealed with, and the codecs that its messages use.

import type { StreamCompression } from "../api/config.js";
import { COMPRESSIONS, type Compression } from "../codec/index.js";
import { type ByteReader, type ByteWriter, malformed } from "../util/bytes.js";

/** How a block is compressed when it is sealed. */
export interface CompressionSetting {
  compression: StreamCompression;
  level?: number;
  /** The block is laid out for size rather than for lookups. With the fields codec, every block is, so it is not set. */
  isCold?: true;
}

// The stored code for the "producer" setting. It is high so that later codecs can take the next low numbers.
const PRODUCER = 255;
const COLD = 64;

/** Whether the block has large chunks, and an index that points only to chunks. */
export function hasLargeChunks({ compression, isCold }: CompressionSetting): boolean {
  return isCold ?? compression === "fields";
}

export function sameSetting(a: CompressionSetting, b: CompressionSetting): boolean {
  return a.compression === b.compression && a.level === b.level && a.isCold === b.isCold;
}

export function writeSetting(writer: ByteWriter, { compression, level, isCold }: CompressionSetting): void {
  // A stored 0 means the default level. Negative levels, which zstd has, become even numbers, and the rest odd ones.
  writer
    .u8(compression === "producer" ? PRODUCER : COMPRESSIONS.indexOf(compression) + (isCold ? COLD : 0))
    .varint(level === undefined ? 0 : level < 0 ? -2 * level : 2 * level + 1);
}

export function readSetting(reader: ByteReader): CompressionSetting {
  const [code, folded] = [reader.u8(), reader.varint()];
  const isCold = code !== PRODUCER && code >= COLD;
  const compression = code === PRODUCER ? "producer" : COMPRESSIONS[isCold ? code - COLD : code];
  if (!compression) throw malformed("a block names no known compression");
  const level = folded === 0 ? undefined : folded % 2 === 0 ? -folded / 2 : (folded - 1) / 2;
  return isCold ? { compression, level, isCold } : { compression, level };
}

/**
 * Adds a codec to a block's set of codecs, which is a bit mask. The low byte has a bit for each codec that was asked
 * for, and the high byte has a bit for each codec that made something smaller.
 */
export function withCodec(codecs: number, codec: Compression, shrank: boolean): number {
  return codecs | ((shrank ? 0x101 : 1) << COMPRESSIONS.indexOf(codec));
}

/** Lists the codecs in a mask made by `withCodec`. A codec that made nothing smaller is listed as "none". */
export function codecNames(codecs: number): Compression[] {
  const names = COMPRESSIONS.flatMap((name, bit) =>
    codecs & (1 << bit) ? [codecs & (0x100 << bit) ? name : "none"] : [],
  );
  return [...new Set(names)];
}
