// Encodes and decodes the short units that a lookup reads: small chunks and index pages. Each is a single S2 block,
// which takes a few microseconds and needs no codec to be loaded, so none of this waits.
//
//   index page    | type | plain length | S2 elements |
//   large page    | type | plain length | Brotli, since a block of large chunks wants the smallest index |
//   small chunk   | type | plain length | length of the columns | S2 elements |
//
// A small chunk's plain bytes are its columns and then its bodies, compressed against the block's dictionary. In a
// seekable chunk, they copy only from the dictionary and from the chunk's head, so that a lookup decodes the head and
// its one message. Nothing marks such a chunk: a lookup always tries that first, and the decoder tells whether it could.

import { brotli, brotliNow } from "../../codec/brotli.js";
import { asBuffer } from "../../codec/compressor.js";
import { type Dictionary, decodeWith, encodeWith } from "../../s2-wasm/dictionary.js";
import { beginDecoding, type Decoding } from "../../s2-wasm/dictionary-decoder.js";
import { ByteReader, ByteWriter, malformed } from "../../util/bytes.js";
import { Chunk } from "../chunk.js";
import { Columns } from "../columns/reader.js";
import { SECTIONS } from "./footer.js";

/** A message that is larger goes into an ordinary chunk, so that a small chunk's size stays bounded. */
export const MAX_SMALL_MESSAGE_BYTES = 64 * 1024;
/** No small chunk or index page is longer. The longest is a page with one subject of a million scattered messages. */
const MAX_PLAIN_BYTES = 16 * 1024 * 1024;
// Against this, any copy from a dictionary fails, so a chunk whose dictionary is lost cannot decode to wrong bytes.
const NO_DICTIONARY = { content: new Uint8Array(0), repeat: 0 };

// A chunk's head is its columns and this many bytes of its bodies, which is enough to show what a message looks like.
const HEAD_BODY_BYTES = 256;

const lengths = new ByteWriter(16);

/** Returns the body of the envelope, in parts that are good until the next call of this or of the S2 codec. */
export function encodeSmallChunk(
  plain: Uint8Array,
  columnBytes: number,
  level: 1 | 2,
  dictionary: Dictionary | undefined,
  isSeekable = false,
): Uint8Array[] {
  lengths.clear();
  lengths.u8(SECTIONS.smallChunk).varint(plain.length).varint(columnBytes);
  const head = isSeekable ? columnBytes + HEAD_BODY_BYTES : 0;
  return [lengths.finish(), encodeWith(dictionary, plain, plain.length, level, head)];
}

/** The parts are good for as long as those of a small chunk. */
export function encodeIndexPage(plain: Uint8Array, isLarge = false): Uint8Array[] {
  lengths.clear();
  if (isLarge) return [lengths.u8(SECTIONS.largeIndexPage).varint(plain.length).finish(), brotliNow(plain)];
  return [lengths.u8(SECTIONS.indexPage).varint(plain.length).finish(), encodeWith(undefined, plain, plain.length, 1)];
}

/** The length that the body of either kind of envelope decodes to. It leaves `body` where it is. */
export function plainLengthOf({ buffer, position }: ByteReader): number {
  return readPlainLength(new ByteReader(buffer, position));
}

/** Decodes an index page into memory of its own. Here and below, `body` has read the envelope's type. */
export function decodeIndexPage(body: ByteReader): Buffer {
  const page = Buffer.allocUnsafeSlow(readPlainLength(body));
  if (!decodeWith(undefined, body.buffer, body.position, body.end, page, 0, page.length)) throw undecodable();
  return page;
}

export function decodeLargeIndexPage(body: ByteReader): Buffer {
  const length = readPlainLength(body);
  let page: Uint8Array | undefined;
  try {
    page = brotli.decompress(body.rest(), length, 0, length);
  } catch {
    // zlib throws for bytes that are not Brotli.
  }
  if (!page) throw undecodable();
  return asBuffer(page);
}

/** Decodes a whole small chunk into `memory` at `at`. The chunk is good for as long as that is not used again. */
export function decodeSmallChunk(
  body: ByteReader,
  memory: Buffer,
  at: number,
  dictionary: Dictionary | undefined,
): Chunk {
  const length = readPlainLength(body);
  const columnBytes = body.varint();
  if (at + length > memory.length || !decodeWith(dictionary, body.buffer, body.position, body.end, memory, at, length))
    throw undecodable();
  return chunkIn(new ByteReader(memory, at, at + length), columnBytes);
}

/**
 * Decodes a small chunk's head, and the other bodies only as they come to be asked for. It copies nothing out of
 * the codec's memory, so the chunk is good only while `decoding.isCurrent`. It is undefined for a chunk that is too large.
 */
export function openSmallChunk(
  body: ByteReader,
  dictionary: Dictionary | undefined,
): { chunk: Chunk; decoding: Decoding } | undefined {
  const length = readPlainLength(body);
  const columnBytes = body.varint();
  const { content, repeat } = dictionary ?? NO_DICTIONARY;
  const decoding = beginDecoding(content, repeat, body.buffer, body.position, length);
  if (!decoding) return undefined;
  const { memory, start, end } = decoding;
  if (!decoding.decodeTo(start + columnBytes + HEAD_BODY_BYTES)) throw undecodable();
  return { chunk: chunkIn(new ByteReader(memory, start, end), columnBytes, decoding), decoding };
}

function chunkIn(plain: ByteReader, columnBytes: number, decoding?: Decoding): Chunk {
  const columnsEnd = plain.position + columnBytes;
  const columns = new Columns(plain);
  if (plain.position !== columnsEnd) throw malformed("a small chunk's columns differ from their length");
  return new Chunk(columns, "s2", plain, undefined, decoding);
}

function readPlainLength(reader: ByteReader): number {
  const length = reader.varint();
  if (length > MAX_PLAIN_BYTES) throw malformed("a small chunk or an index page is too long");
  return length;
}

function undecodable(): Error {
  return malformed("a small chunk or an index page does not decode");
}
