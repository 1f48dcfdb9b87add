// S2 elements and CRC-32C over raw memory. Nothing here allocates. The host puts the input at SOURCE and the
// output after it, and leaves 128 spare bytes after each, since vector loads and stores run past their ends.

import { emitLiteral, literalSize } from "./emit";
import { encodeBetter } from "./encode-better";
import { encodeChunkBetter } from "./encode-chunk-better";
import { encodeChunkFast, encodeChunkSeekable } from "./encode-chunk-fast";
import { encodeFast } from "./encode-fast";
import { END_MARGIN, SOURCE } from "./search";

export { crc32c } from "./crc32c";
export { beginWithDictionary, decode, decodeRange, decodeWithDictionary, validate, validateWithDictionary } from "./decode";
export { indexForBetter } from "./encode-chunk-better";
export { indexForFast } from "./encode-chunk-fast";

export function sourceAddress(): u32 {
  if (<u32>__heap_base > SOURCE) unreachable();
  return SOURCE;
}

/** Writes the elements for `length` bytes of input and returns their size. `target` needs 1.5 times `length`. */
export function encode(length: u32, target: u32, level: i32): u32 {
  if (length == 0) return 0;
  if (length > END_MARGIN) {
    const size = (level == 1 ? encodeFast(length, target) : encodeBetter(length, target)) - target;
    if (size < literalSize(length)) return size;
  }
  return emitLiteral(target, 0, length) - target;
}

/**
 * Like `encode`, for 65,536 bytes at most. The input follows `dictionarySize` bytes of dictionary at SOURCE, which
 * must have been indexed for this level. A size of 0 means that there is no dictionary. At level 1, a `head` above 0
 * asks for a seekable block, in which no copy reads the input past that many bytes.
 */
export function encodeChunk(dictionarySize: u32, length: u32, target: u32, level: i32, head: u32): u32 {
  if (length == 0) return 0;
  if (length > END_MARGIN) {
    const end = dictionarySize + length;
    // The search looks past the input's end, where an earlier input must not sway it.
    memory.fill(SOURCE + end, 0, 64);
    let after: u32;
    if (level == 2) after = encodeChunkBetter(dictionarySize, end, target);
    else if (head > 0 && end <= 0x10000) after = encodeChunkSeekable(dictionarySize, dictionarySize + head, end, target);
    else after = encodeChunkFast(dictionarySize, end, target);
    if (after - target < literalSize(length)) return after - target;
  }
  return emitLiteral(target, dictionarySize, length) - target;
}
