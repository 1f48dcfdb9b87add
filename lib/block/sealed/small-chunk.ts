// Encodes and decodes the short units that a lookup reads: small chunks and index pages. Each is a single S2 block,
// which takes a few microseconds and needs no codec to be loaded, so none of this waits.
//
//   | type | plain length | S2 elements |
//
// A small chunk's plain bytes are its columns and then its bodies, compressed against the block's dictionary.

import { type Dictionary, decodeWith, encodeWith } from "../../s2-wasm/dictionary.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { Chunk } from "../chunk.js";
import { Columns } from "../columns/reader.js";

/** A message that is larger goes into an ordinary chunk, whose columns can be read without its payload. */
export const MAX_SMALL_MESSAGE_BYTES = 64 * 1024;
/** No small chunk or index page is longer. The longest is a page with one subject of a million scattered messages. */
const MAX_PLAIN_BYTES = 16 * 1024 * 1024;

const head = new ByteWriter(16);

/** Returns the body of the envelope, in parts that are good until the next call of this or of the S2 codec. */
export function encodeSmall(type: number, plain: Uint8Array, level: 1 | 2, dictionary?: Dictionary): Uint8Array[] {
  head.clear();
  return [head.u8(type).varint(plain.length).finish(), encodeWith(dictionary, plain, plain.length, level)];
}

/** The length that the body of an envelope decodes to. */
export function plainLengthOf(body: Buffer): number {
  const length = new ByteReader(body, 1).varint();
  if (length > MAX_PLAIN_BYTES) throw malformed("a small chunk or an index page is too long");
  return length;
}

/** Decodes the body of an envelope into `memory` at `at`, which must have room, and returns a view of the result. */
export function decodeSmall(body: Buffer, memory: Buffer, at: number, dictionary?: Dictionary): Buffer {
  const reader = new ByteReader(body, 1);
  const length = reader.varint();
  if (at + length > memory.length || !decodeWith(dictionary, body, reader.position, body.length, memory, at, length))
    throw malformed("a small chunk or an index page does not decode");
  return memory.subarray(at, at + length);
}

/** The chunk is good for as long as `memory` is not used again. */
export function decodeSmallChunk(body: Buffer, memory: Buffer, at: number, dictionary: Dictionary | undefined): Chunk {
  const reader = new ByteReader(decodeSmall(body, memory, at, dictionary));
  return new Chunk(new Columns(reader), "s2", reader.rest(), false);
}
