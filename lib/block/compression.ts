import type { StreamCompression } from "../api/config.js";
import { COMPRESSIONS, type Compression } from "../codec/index.js";
import { type ByteReader, type ByteWriter, malformed } from "../util/bytes.js";

/** How a block is compressed when it is sealed. */
export interface CompressionSetting {
  compression: StreamCompression;
  level?: number;
}

// Clear of the numbers that later codecs will take.
const PRODUCER = 255;

export function sameSetting(a: CompressionSetting, b: CompressionSetting): boolean {
  return a.compression === b.compression && a.level === b.level;
}

export function writeSetting(writer: ByteWriter, { compression, level }: CompressionSetting): void {
  // 0 is the default level; others are folded onto the rest, since zstd has negative ones.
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

/** Adds to a block's codecs, a set of bits: the low byte for each asked for, the high for each that shrank something. */
export function withCodec(codecs: number, codec: Compression, shrank: boolean): number {
  return codecs | ((shrank ? 0x101 : 1) << COMPRESSIONS.indexOf(codec));
}

/** A codec that shrank nothing counts as "none". */
export function codecNames(codecs: number): Compression[] {
  const names = COMPRESSIONS.flatMap((name, bit) =>
    codecs & (1 << bit) ? [codecs & (0x100 << bit) ? name : "none"] : [],
  );
  return [...new Set(names)];
}
