/** One codec, at work on one piece. A result may be a view of the codec's memory, good until its next call. */
export interface Compressor {
  /** Work that could take more than a few milliseconds happens off this thread. */
  compress(plain: Uint8Array, level: number | undefined): Uint8Array | Promise<Uint8Array>;
  /**
   * Bytes `start` to `end` of a piece that must come to `length`, never making room for more than that.
   * For a corrupt piece it throws or returns undefined.
   */
  decompress(piece: Uint8Array, length: number, start: number, end: number): Uint8Array | undefined;
}

/** `decompress` for a codec that can only decode a whole piece. */
export function wholePiece(
  decode: (piece: Uint8Array, length: number) => Uint8Array | undefined,
): Compressor["decompress"] {
  return (piece, length, start, end) => {
    const plain = decode(piece, length);
    return plain?.length === length ? plain.subarray(start, end) : undefined;
  };
}

/** The same bytes as a Buffer, not copied. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
