// The interfaces through which compression libraries are used, and helpers for adapting a library to them.

/**
 * Compresses and decompresses single pieces with one codec. A result may be a view of the codec's own memory, which is
 * valid only until the codec's next call.
 */
export interface Compressor {
  /** Work that could take more than a few milliseconds happens off this thread. */
  compress(plain: Uint8Array, level: number | undefined): Uint8Array | Promise<Uint8Array>;
  /**
   * Returns bytes `start` up to `end` of a piece whose plain length must be `length`, and never allocates more than
   * that length. For a corrupt piece, it throws or returns undefined.
   */
  decompress(piece: Uint8Array, length: number, start: number, end: number): Uint8Array | undefined;
}

/** An implementation of zstd, which is either the one in node:zlib or the one in WebAssembly. */
export interface Zstd {
  compress(plain: Uint8Array, level: number): Uint8Array | Promise<Uint8Array>;
  decompress(frame: Uint8Array, length: number): Uint8Array;
}

/** Makes a `decompress` method for a codec that can only decode a whole piece. */
export function wholePiece(
  decode: (piece: Uint8Array, length: number) => Uint8Array | undefined,
): Compressor["decompress"] {
  return (piece, length, start, end) => {
    const plain = decode(piece, length);
    return plain?.length === length ? plain.subarray(start, end) : undefined;
  };
}

/** Returns a Buffer that is a view of the same bytes. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
