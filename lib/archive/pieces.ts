// A piece is a range of a store's file, as an object holds it: compressed if that helps, and under a hash.

import { createHash, subtle } from "node:crypto";
import { promisify } from "node:util";
import { brotliCompress, brotliCompressSync, brotliDecompress, brotliDecompressSync, constants } from "node:zlib";
import { quote, StoreError } from "../message/errors.js";

/** Larger pieces are compressed lightly, so that a busy store keeps most of the processor. */
const MAX_THOROUGH_BYTES = 1024 * 1024;
const THOROUGH = { [constants.BROTLI_PARAM_QUALITY]: 4 };
/** This quality looks back no further than 256 KiB, and a larger window would only take memory. */
const LIGHT = { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_LGWIN]: 18 };
/** Larger pieces are hashed and compressed in the thread pool, where they keep no append waiting. */
const MAX_INLINE_BYTES = 32 * 1024;
/** Each chunk of output costs a trip to the thread pool, and the unused part of the last is wasted. */
const CHUNK_BYTES = 512 * 1024;

export interface Piece {
  object: string;
  offset: number;
  /** Its size in the object, which is below `length` if it is compressed. */
  stored: number;
  length: number;
  /** Of the bytes as they are in the file. */
  hash: string;
  /** If the object is a pack of small pieces, this is how many it holds. */
  of?: number;
}

/** An object is missing, or is not as it was written. */
export class DamagedObject extends StoreError {
  constructor(name: string, bytes: Buffer | undefined) {
    super("CORRUPT", `The archive's object ${quote(name)} is ${bytes ? "damaged" : "missing"}.`);
  }
}

export function lengthOf(pieces: readonly Piece[]): number {
  return pieces.reduce((sum, { length }) => sum + length, 0);
}

/** Returns 16 characters. */
export async function hashOf(bytes: Buffer): Promise<string> {
  if (bytes.length <= MAX_INLINE_BYTES) return createHash("sha256").update(bytes).digest().toString("base64url", 0, 12);
  return Buffer.from(await subtle.digest("SHA-256", bytes), 0, 12).toString("base64url");
}

export async function compress(bytes: Buffer): Promise<Buffer> {
  const effort = bytes.length > MAX_THOROUGH_BYTES ? LIGHT : THOROUGH;
  const params = { ...effort, [constants.BROTLI_PARAM_SIZE_HINT]: bytes.length };
  const run = bytes.length <= MAX_INLINE_BYTES ? brotliCompressSync : promisify(brotliCompress);
  return run(bytes, { params, chunkSize: Math.min(bytes.length + 64, CHUNK_BYTES) });
}

/** Returns undefined if the bytes are damaged. */
export async function decompress(bytes: Buffer, length?: number): Promise<Buffer | undefined> {
  const options = length ? { maxOutputLength: length, chunkSize: length + 64 } : {};
  const run = (length ?? bytes.length) <= MAX_INLINE_BYTES ? brotliDecompressSync : promisify(brotliDecompress);
  try {
    return await run(bytes, options);
  } catch {
    return undefined;
  }
}

/** Takes a piece out of its object, and checks it. */
export async function readPiece(piece: Piece, object: Buffer | undefined): Promise<Buffer> {
  const stored = object?.subarray(piece.offset, piece.offset + piece.stored);
  const bytes = stored && piece.stored < piece.length ? await decompress(stored, piece.length) : stored;
  if (bytes && (await hashOf(bytes)) === piece.hash) return bytes;
  throw new DamagedObject(piece.object, object);
}
