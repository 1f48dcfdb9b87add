// S2 dictionaries, and the calls that encode and decode a small chunk with or without one.

import { StoreError } from "../message/errors.js";
import { CHUNK_BYTES, encodeChunk } from "./chunk-encoder.js";
import { beginDecoding, decodeAgainst } from "./dictionary-decoder.js";
import { decodeElements, encodeElements, type Level } from "./engine.js";
import { readVarint, varintSize, writeVarint } from "./varint.js";

export const LEAST_DICTIONARY_BYTES = 16;
export const MOST_DICTIONARY_BYTES = 65_536;

/** Bytes that a block can copy from as if they came just before its output. */
export class Dictionary {
  /** WebAssembly memory holds copies of this, so it must never change. */
  readonly content: Uint8Array;
  /** The position in the content from which a repeat reads if it opens a block. */
  readonly repeat: number;
  readonly size: number;

  /** It keeps `content`, which the caller must not change afterwards. */
  constructor(content: Uint8Array, repeat = 0) {
    if (!isValid(content.length, repeat)) {
      const wanted = `${LEAST_DICTIONARY_BYTES} to ${MOST_DICTIONARY_BYTES} bytes and a repeat position within them`;
      throw new StoreError(
        "INVALID_ARGUMENT",
        `Invalid S2 dictionary: pass ${wanted}, not ${content.length} bytes and position ${repeat}.`,
      );
    }
    this.content = content;
    this.repeat = repeat;
    this.size = content.length;
  }

  /** Reads S2's stored form, which is `repeat` as a varint and then the content. It keeps a view of it. Undefined if it is not one. */
  static parse(stored: Uint8Array): Dictionary | undefined {
    const repeat = readVarint(stored, 0);
    if (!repeat || !isValid(stored.length - repeat.end, repeat.value)) return undefined;
    return new Dictionary(stored.subarray(repeat.end), repeat.value);
  }

  toBytes(): Uint8Array {
    const stored = new Uint8Array(varintSize(this.repeat) + this.size);
    stored.set(this.content, writeVarint(stored, 0, this.repeat));
    return stored;
  }
}

function isValid(size: number, repeat: number): boolean {
  if (size < LEAST_DICTIONARY_BYTES || size > MOST_DICTIONARY_BYTES) return false;
  return Number.isInteger(repeat) && repeat >= 0 && repeat <= size;
}

/**
 * The elements for the first `length` bytes of `plain`, which depend only on those bytes and the dictionary.
 * They are at most eight bytes longer than the input, and are good only until the next call.
 *
 * At level 1, a `head` above 0 asks for a seekable block: one that copies only from the dictionary and from that many of
 * its own first bytes. It is ordinary S2, but any range of it can be decoded without the rest.
 */
export function encodeWith(
  dictionary: Dictionary | undefined,
  plain: Uint8Array,
  length: number,
  level: Level,
  head = 0,
): Uint8Array {
  if (length <= CHUNK_BYTES) return encodeChunk(dictionary?.content, part(plain, 0, length), level, head);
  if (!dictionary) return encodeElements(part(plain, 0, length), level);
  // The format lets only the first 64 KiB copy from the dictionary, so the rest is encoded alone.
  const first = encodeChunk(dictionary.content, part(plain, 0, CHUNK_BYTES), level, 0);
  return Buffer.concat([first, encodeElements(part(plain, CHUNK_BYTES, length), level)]);
}

/**
 * Decodes the elements from `start` to `end` of `source` into `target` at `targetAt`.
 * Returns false, and leaves the target alone, unless they come to exactly `length` bytes.
 */
export function decodeWith(
  dictionary: Dictionary | undefined,
  source: Uint8Array,
  start: number,
  end: number,
  target: Uint8Array,
  targetAt: number,
  length: number,
): boolean {
  // A scan does this for every small chunk, so the usual case makes no view of the input.
  const decoding =
    dictionary && beginDecoding(dictionary.content, dictionary.repeat, part(source, 0, end), start, length);
  const plain = decoding ? decoding.whole() : decodeToView(dictionary, part(source, start, end), length);
  if (plain) target.set(plain, targetAt);
  return plain !== undefined;
}

/** The `length` bytes that the elements hold, good only until the next call; undefined if they are corrupt. */
export function decodeToView(
  dictionary: Dictionary | undefined,
  elements: Uint8Array,
  length: number,
): Uint8Array | undefined {
  if (!dictionary) return decodeElements(elements, length);
  return decodeAgainst(dictionary.content, dictionary.repeat, elements, length);
}

function part(bytes: Uint8Array, start: number, end: number): Uint8Array {
  return start === 0 && end === bytes.length ? bytes : bytes.subarray(start, end);
}
