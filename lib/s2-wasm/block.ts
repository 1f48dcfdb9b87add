// A block is its plain length as a varint, then elements.

import { StoreError } from "../message/errors.js";
import { type Dictionary, decodeToView, encodeWith } from "./dictionary.js";
import { encodeElements, type Level } from "./engine.js";
import { readVarint, varintSize, writeVarint } from "./varint.js";

/** The most plain bytes that one call takes or gives: input and output share a 32-bit address space. */
export const MOST_PLAIN_BYTES = 2 ** 30;
const MOST_BLOCK_BYTES = 2 ** 31;

export function corrupt(why: string): StoreError {
  return new StoreError("CORRUPT", `The S2 data is damaged: ${why}. Check its source, or use another copy.`);
}

export function encodeBlock(plain: Uint8Array, level: Level, dictionary?: Dictionary): Uint8Array {
  const elements = dictionary ? encodeWith(dictionary, plain, plain.length, level) : encodeElements(plain, level);
  const block = new Uint8Array(varintSize(plain.length) + elements.length);
  block.set(elements, writeVarint(block, 0, plain.length));
  return block;
}

/** The length that a block claims, and its elements. */
export function openBlock(block: Uint8Array): { length: number; elements: Uint8Array } {
  const length = readVarint(block, 0);
  if (!length) throw corrupt("a block does not start with its length");
  if (block.length > MOST_BLOCK_BYTES) throw corrupt("a block is longer than 2 GiB");
  return { length: length.value, elements: block.subarray(length.end) };
}

export function decodeBlock(block: Uint8Array, dictionary?: Dictionary): Uint8Array {
  const { length, elements } = openBlock(block);
  const plain = decodeToView(dictionary, elements, length);
  if (!plain)
    throw corrupt(
      `a block does not decode to the ${length} bytes that it states${dictionary ? ", or needs another dictionary" : ""}`,
    );
  return plain.slice();
}

export function checkPlainLength(length: number, maxBytes: number): void {
  if (length <= Math.min(maxBytes, MOST_PLAIN_BYTES)) return;
  const limit =
    length > MOST_PLAIN_BYTES
      ? "the 1 GiB that one call can handle. Split it into smaller parts"
      : `maxBytes (${maxBytes}). Raise maxBytes if you trust its source`;
  throw new StoreError("MESSAGE_TOO_LARGE", `The plain data would be ${length} bytes or more, which is over ${limit}.`);
}
