// blkstore/s2: the S2 compression format, byte-compatible with github.com/klauspost/compress/s2.

import { isUint8Array } from "node:util/types";
import { StoreError } from "../message/errors.js";
import { checkOptions, checkValue, integer, oneOf, type Rules, rule } from "../message/options.js";
import { checkPlainLength, decodeBlock, encodeBlock, MOST_PLAIN_BYTES, openBlock } from "./block.js";
import { Dictionary, LEAST_DICTIONARY_BYTES, MOST_DICTIONARY_BYTES } from "./dictionary.js";
import { decodeFramed, encodeFramed } from "./framed.js";

export interface EncodeOptions {
  /** 1, the default, is fast; 2 is smaller. */
  level?: 1 | 2 | undefined;
}

export interface DecodeOptions {
  /** Longer output is refused with `MESSAGE_TOO_LARGE` before any is made. Default 256 MiB; never over 1 GiB. */
  maxBytes?: number | undefined;
}

/** Bytes that blocks can copy from. `makeDictionary` and `loadDictionary` give one. */
export interface S2Dictionary {
  /** The length of its content. */
  readonly size: number;
  /** S2's stored form, which `loadDictionary` and the reference's `NewDict` read. */
  toBytes(): Uint8Array;
}

export interface BlockEncodeOptions extends EncodeOptions {
  /** The block does not record it, so decoding must be given the same one. */
  dictionary?: S2Dictionary | undefined;
}

export interface BlockDecodeOptions extends DecodeOptions {
  /** The one that the block was encoded with. Another can give wrong bytes and no error. */
  dictionary?: S2Dictionary | undefined;
}

const DEFAULT_MAX_BYTES = 256 * 2 ** 20;
const BYTES = rule("a Uint8Array or Buffer", isUint8Array);
const ENCODE_RULES: Rules<EncodeOptions> = { level: oneOf(1, 2) };
const DECODE_RULES: Rules<DecodeOptions> = { maxBytes: integer(0) };
const DICTIONARY = rule("a result of makeDictionary or loadDictionary", (value) => value instanceof Dictionary);
const BLOCK_ENCODE_RULES: Rules<BlockEncodeOptions> = { ...ENCODE_RULES, dictionary: DICTIONARY };
const BLOCK_DECODE_RULES: Rules<BlockDecodeOptions> = { ...DECODE_RULES, dictionary: DICTIONARY };

/** Makes a dictionary from a copy of 16 to 65,536 bytes that resemble the inputs, such as samples joined end to end. */
export function makeDictionary(content: Uint8Array): S2Dictionary {
  checkValue(content, BYTES, "dictionary content");
  return new Dictionary(new Uint8Array(content));
}

/** Reads what `toBytes` or the reference's `Dict.Bytes` gave. Throws `CORRUPT` if it is not a stored dictionary. */
export function loadDictionary(stored: Uint8Array): S2Dictionary {
  checkValue(stored, BYTES, "stored dictionary");
  const dictionary = Dictionary.parse(new Uint8Array(stored));
  if (dictionary) return dictionary;
  const form = `a position and then ${LEAST_DICTIONARY_BYTES} to ${MOST_DICTIONARY_BYTES} bytes that include it`;
  throw new StoreError(
    "CORRUPT",
    `This is not a stored S2 dictionary, which is ${form}. Use another copy, or pass plain content to makeDictionary.`,
  );
}

/** Compresses up to 1 GiB into one S2 block. A block has no checksum. */
export function encode(input: Uint8Array, options?: BlockEncodeOptions): Uint8Array {
  checkEncoding(input, options, BLOCK_ENCODE_RULES);
  return encodeBlock(input, options?.level ?? 1, dictionaryIn(options));
}

/** Decompresses one S2 or Snappy block. Throws `CORRUPT` if it is not one. */
export function decode(block: Uint8Array, options?: BlockDecodeOptions): Uint8Array {
  checkDecoding(block, options, BLOCK_DECODE_RULES);
  checkPlainLength(openBlock(block).length, options?.maxBytes ?? DEFAULT_MAX_BYTES);
  return decodeBlock(block, dictionaryIn(options));
}

/** Compresses up to 1 GiB into the framed format of `.s2` files: blocks of 1 MiB, each with a checksum. */
export function encodeStream(input: Uint8Array, options?: EncodeOptions): Uint8Array {
  checkEncoding(input, options, ENCODE_RULES);
  return encodeFramed(input, options?.level ?? 1);
}

/** Decompresses framed S2 or Snappy, joined streams included. Throws `CORRUPT` at any damage. */
export function decodeStream(framed: Uint8Array, options?: DecodeOptions): Uint8Array {
  checkDecoding(framed, options, DECODE_RULES);
  return decodeFramed(framed, options?.maxBytes ?? DEFAULT_MAX_BYTES);
}

function dictionaryIn(options?: BlockEncodeOptions): Dictionary | undefined {
  return options?.dictionary instanceof Dictionary ? options.dictionary : undefined;
}

function checkEncoding(input: Uint8Array, options: unknown, rules: Rules<EncodeOptions>): void {
  checkValue(input, BYTES, "input to encode");
  checkOptions(options, rules, "the encoding options");
  checkPlainLength(input.length, MOST_PLAIN_BYTES);
}

function checkDecoding(input: Uint8Array, options: unknown, rules: Rules<DecodeOptions>): void {
  checkValue(input, BYTES, "input to decode");
  checkOptions(options, rules, "the decoding options");
}
