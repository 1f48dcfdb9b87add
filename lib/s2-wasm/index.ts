// blkstore/s2: the S2 compression format, byte-compatible with github.com/klauspost/compress/s2.

import { isUint8Array } from "node:util/types";
import { checkOptions, checkValue, integer, oneOf, type Rules, rule } from "../message/options.js";
import { checkPlainLength, decodeBlock, encodeBlock, MOST_PLAIN_BYTES, openBlock } from "./block.js";
import { decodeFramed, encodeFramed } from "./framed.js";

export interface EncodeOptions {
  /** 1, the default, is fast; 2 is smaller. */
  level?: 1 | 2;
}

export interface DecodeOptions {
  /** Longer output is refused with `MESSAGE_TOO_LARGE` before any is made. Default 256 MiB; never over 1 GiB. */
  maxBytes?: number;
}

const DEFAULT_MAX_BYTES = 256 * 2 ** 20;
const BYTES = rule("a Uint8Array or Buffer", isUint8Array);
const ENCODE_RULES: Rules<EncodeOptions> = { level: oneOf(1, 2) };
const DECODE_RULES: Rules<DecodeOptions> = { maxBytes: integer(0) };

/** Compresses up to 1 GiB into one S2 block. A block has no checksum. */
export function encode(input: Uint8Array, options?: EncodeOptions): Uint8Array {
  checkEncoding(input, options);
  return encodeBlock(input, options?.level ?? 1);
}

/** Decompresses one S2 or Snappy block. Throws `CORRUPT` if it is not one. */
export function decode(block: Uint8Array, options?: DecodeOptions): Uint8Array {
  checkDecoding(block, options);
  checkPlainLength(openBlock(block).length, options?.maxBytes ?? DEFAULT_MAX_BYTES);
  return decodeBlock(block);
}

/** Compresses up to 1 GiB into the framed format of `.s2` files: blocks of 1 MiB, each with a checksum. */
export function encodeStream(input: Uint8Array, options?: EncodeOptions): Uint8Array {
  checkEncoding(input, options);
  return encodeFramed(input, options?.level ?? 1);
}

/** Decompresses framed S2 or Snappy, joined streams included. Throws `CORRUPT` at any damage. */
export function decodeStream(framed: Uint8Array, options?: DecodeOptions): Uint8Array {
  checkDecoding(framed, options);
  return decodeFramed(framed, options?.maxBytes ?? DEFAULT_MAX_BYTES);
}

function checkEncoding(input: Uint8Array, options: unknown): void {
  checkValue(input, BYTES, "input to encode");
  checkOptions(options, ENCODE_RULES, "the encoding options");
  checkPlainLength(input.length, MOST_PLAIN_BYTES);
}

function checkDecoding(input: Uint8Array, options: unknown): void {
  checkValue(input, BYTES, "input to decode");
  checkOptions(options, DECODE_RULES, "the decoding options");
}
