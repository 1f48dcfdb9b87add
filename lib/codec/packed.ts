// Packs bytes with a codec, and unpacks all or part of them. Packed bytes name their own codec and length:
//
//   | codec | plain length (varint) | size (varint) | piece | size (varint) | piece | ... | last piece |
//
// Each piece holds PIECE_BYTES of the plain bytes, the last one the rest, and is compressed alone, so that no
// step holds the event loop for long. A piece as long as its plain bytes is those bytes. With the codec
// "none" there are no sizes: the plain bytes follow their length. The top bit of the first byte marks large pieces.

import { isPromise } from "node:util/types";
import type { Codec } from "../api/config.js";
import type { Clock } from "../disk/clock.js";
import { StoreError } from "../message/errors.js";
import { checkValue, rule } from "../message/options.js";
import { readVarint, varintSize, writeVarint } from "../s2-wasm/varint.js";
import { compressorFor, levelRule } from "./codecs.js";
import type { Compressor } from "./compressor.js";

export type Compression = Codec | "none";

/** A codec's position in this list is its stored code. Stored data depends on this order and on PIECE_BYTES. */
export const COMPRESSIONS: readonly Compression[] = ["none", "s2", "snappy", "lz4", "zstd", "gzip", "fields"];
const PIECE_BYTES = 256 * 1024;
export const LARGE_PIECE_BYTES = 1024 * 1024;
const LARGE_PIECES = 0x80;
/** How much is copied between turns of the event loop. */
const COPY_BYTES = 4 * PIECE_BYTES;
const NO_LEVEL = rule("no level", () => false);

interface Layout {
  codec: Compression;
  length: number;
  pieceBytes: number;
  pieces: Uint8Array[];
}

/** Compresses into a new buffer that the caller owns. Bytes that would not shrink are packed with the codec "none". */
export async function pack(
  plain: Uint8Array,
  codec: Compression,
  level: number | undefined,
  clock: Clock,
  inLargePieces = false,
): Promise<Uint8Array> {
  if (codec === "none") return join("none", plain.length, [plain], clock);
  if (level !== undefined) checkValue(level, levelRule(codec) ?? NO_LEVEL, `level for ${codec}`, "INVALID_CONFIG");
  const compressor = await compressorFor(codec);
  const parts: Uint8Array[] = [];
  const pieceBytes = inLargePieces ? LARGE_PIECE_BYTES : PIECE_BYTES;
  const marks = inLargePieces ? LARGE_PIECES : 0;
  for (let at = 0; at < plain.length; at += pieceBytes) {
    if (at > 0) await clock.nextTurn();
    const source = plain.subarray(at, at + pieceBytes);
    // A result that is not a promise may be the codec's own memory, so nothing may be awaited until it is copied.
    const result = compressor.compress(source, level);
    const compressed = isPromise(result) ? await result : result;
    const shrank = compressed.length < source.length;
    if (shrank && source.length === plain.length) return join(codec, plain.length, [compressed], clock, marks);
    const piece = shrank ? new Uint8Array(compressed) : source;
    if (at + pieceBytes < plain.length) parts.push(varint(piece.length));
    parts.push(piece);
  }
  return sizeOf(parts) < plain.length
    ? join(codec, plain.length, parts, clock, marks)
    : join("none", plain.length, [plain], clock);
}

/** Returns the plain bytes in a new buffer. Packed bytes that claim more than `maxBytes` count as corrupt. */
export async function unpack(packed: Uint8Array, maxBytes: number, clock: Clock): Promise<Buffer> {
  const layout = readLayout(packed, maxBytes);
  return extract(layout, 0, layout.length, clock);
}

/** Returns plain bytes `start` up to `end` in a new buffer. Damage outside that range may go unnoticed. */
export async function unpackRange(
  packed: Uint8Array,
  start: number,
  end: number,
  maxBytes: number,
  clock: Clock,
): Promise<Buffer> {
  const layout = readLayout(packed, maxBytes);
  if (!(start >= 0 && start <= end && end <= layout.length)) {
    throw corrupt(`it holds ${layout.length} bytes, but bytes ${start} to ${end} are expected in it`);
  }
  return extract(layout, start, end, clock);
}

export function codecOf(packed: Uint8Array): Compression {
  const codec = COMPRESSIONS[packed[0] & ~LARGE_PIECES];
  if (!codec) throw corrupt("it names no known codec");
  return codec;
}

function varint(value: number): Uint8Array {
  const bytes = new Uint8Array(varintSize(value));
  writeVarint(bytes, 0, value);
  return bytes;
}

function sizeOf(parts: Uint8Array[]): number {
  return parts.reduce((sum, part) => sum + part.length, 0);
}

/** Joins parts into packed bytes. It copies the first COPY_BYTES before any await, which `pack` relies on. */
async function join(
  codec: Compression,
  length: number,
  parts: Uint8Array[],
  clock: Clock,
  marks = 0,
): Promise<Uint8Array> {
  const packed = Buffer.allocUnsafeSlow(1 + varintSize(length) + sizeOf(parts));
  packed[0] = COMPRESSIONS.indexOf(codec) | marks;
  let at = writeVarint(packed, 1, length);
  let lastTurnAt = at;
  for (const part of parts) {
    for (let from = 0; from < part.length; from += COPY_BYTES) {
      if (at - lastTurnAt >= COPY_BYTES) {
        await clock.nextTurn();
        lastTurnAt = at;
      }
      const slice = part.subarray(from, from + COPY_BYTES);
      packed.set(slice, at);
      at += slice.length;
    }
  }
  return packed;
}

/** Locates and checks every piece, before any memory is allocated for the plain bytes. */
function readLayout(packed: Uint8Array, maxBytes: number): Layout {
  const codec = codecOf(packed);
  const head = readVarint(packed, 1);
  if (!head) throw corrupt("its length is unreadable");
  const length = head.value;
  if (length > maxBytes) throw corrupt(`it claims ${length} bytes where at most ${maxBytes} can be`);
  if (codec === "none" && packed.length - head.end !== length) throw corrupt("it is not as long as it claims");

  const pieceBytes = packed[0] & LARGE_PIECES ? LARGE_PIECE_BYTES : PIECE_BYTES;
  const pieces: Uint8Array[] = [];
  let at = head.end;
  for (let left = length; left > 0; left -= pieceBytes) {
    let size = Math.min(packed.length - at, pieceBytes);
    if (codec !== "none" && left > pieceBytes) {
      const stated = readVarint(packed, at);
      size = stated?.value ?? 0;
      at = stated?.end ?? at;
    }
    if (size <= 0 || size > Math.min(left, pieceBytes)) throw corrupt("a piece has an impossible size");
    pieces.push(packed.subarray(at, at + size));
    at += size;
  }
  if (at !== packed.length) throw corrupt("it does not end with its last piece");
  return { codec, length, pieceBytes, pieces };
}

async function extract(
  { codec, length, pieceBytes, pieces }: Layout,
  start: number,
  end: number,
  clock: Clock,
): Promise<Buffer> {
  const loading = codec === "none" ? undefined : compressorFor(codec);
  const compressor = isPromise(loading) ? await loading : loading;
  const plain = Buffer.allocUnsafeSlow(end - start);
  for (let at = start; at < end; ) {
    if (at > start) await clock.nextTurn();
    const index = Math.floor(at / pieceBytes);
    const base = index * pieceBytes;
    const pieceLength = Math.min(length - base, pieceBytes);
    const bytes = readPiece(compressor, pieces[index], pieceLength, at - base, Math.min(end - base, pieceLength));
    plain.set(bytes, at - start);
    at += bytes.length;
  }
  return plain;
}

function readPiece(
  compressor: Compressor | undefined,
  piece: Uint8Array,
  length: number,
  start: number,
  end: number,
): Uint8Array {
  if (piece.length === length) return piece.subarray(start, end);
  let cause: unknown;
  try {
    const bytes = compressor?.decompress(piece, length, start, end);
    if (bytes) return bytes;
  } catch (error) {
    if (error instanceof StoreError) throw error;
    cause = error;
  }
  throw corrupt(`a piece does not decode to its ${length} bytes`, cause);
}

function corrupt(why: string, cause?: unknown): StoreError {
  return new StoreError("CORRUPT", `Compressed data is damaged: ${why}. Run verify to see what is affected.`, {
    cause,
  });
}
