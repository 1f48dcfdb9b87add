// S2 elements and CRC-32C over raw memory. Nothing here allocates: the host lays its buffers out from
// `heapStart`, and leaves 128 spare bytes after each, since vector loads and stores run past their ends.

export { crc32c } from "./crc32c";
export { decode, validate } from "./decode";
import { emitLiteral, literalSize } from "./emit";
import { encodeBetter } from "./encode-better";
import { encodeFast } from "./encode-fast";

const SHORTEST_WORTH_SEARCHING: u32 = 16;

/** The first address that the host may use. */
export function heapStart(): u32 {
  return (<u32>__heap_base + 63) & ~63;
}

/** Writes the elements for `length` bytes and returns their size. `target` needs length + length / 32 + 8 bytes. */
export function encode(source: u32, length: u32, target: u32, level: i32): u32 {
  if (length == 0) return 0;
  if (length >= SHORTEST_WORTH_SEARCHING) {
    const end = level == 1 ? encodeFast(source, source + length, target) : encodeBetter(source, source + length, target);
    if (end - target < literalSize(length)) return end - target;
  }
  return emitLiteral(target, source, length) - target;
}
