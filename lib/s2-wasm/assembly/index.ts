// S2 elements and CRC-32C over raw memory. Nothing here allocates. The host puts the input at SOURCE and the
// output after it, and leaves 128 spare bytes after each, since vector loads and stores run past their ends.

import { emitLiteral, literalSize } from "./emit";
import { encodeBetter } from "./encode-better";
import { encodeFast } from "./encode-fast";
import { END_MARGIN, SOURCE } from "./search";

export { crc32c } from "./crc32c";
export { decode, validate } from "./decode";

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
