// How a block records its compression: the setting that it is sealed with, and the codecs that its messages use.

import type { StreamCompression } from "../api/config.js";
import { COMPRESSIONS, type Compression } from "../codec/index.js";
import { type ByteReader, type ByteWriter, malformed } from "../util/bytes.js";

/** How a block is compressed when it is sealed. */
export interface CompressionSetting {
  compression: StreamCompression;
  level?: number;
}

// The stored code for the "producer" setting. It is high so that later codecs can take the next low numbers.
const PRODUCER = 255;

export function sameSetting(a: CompressionSetting, b: CompressionSetting): boolean {
  return a.compression === b.compression && a.level === b.level;
}

export function writeSetting(writer: ByteWriter, { compression, level }: CompressionSetting): void {
  // A stored 0 means the default level. Negative levels, which zstd has, become even numbers, and the rest odd ones.
  writer
    .u8(compression === "producer" ? PRODUCER : COMPRESSIONS.indexOf(compression))
    .varint(level === undefined ? 0 : level < 0 ? -2 * level : 2 * level + 1);
}

export function readSetting(reader: ByteReader): CompressionSetting {
  const [code, folded] = [reader.u8(), reader.varint()];
  const compression = code === PRODUCER ? "producer" : COMPRESSIONS[code];
  if (!compression) throw malformed("a block names no known compression");
  return { compression, level: folded === 0 ? undefined : folded % 2 === 0 ? -folded / 2 : (folded - 1) / 2 };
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
