// What the two encoders share. A hash table maps the bytes at a position to the last address that had them.

import { FARTHEST_COPY_2 } from "./elements";

/** Searching stops this far from the end, so that no byte past the input decides anything. */
export const END_MARGIN: u32 = 12;

/** Sizes a table for the input, points every entry at `start`, and returns the mask for `slotOf`. */
@inline export function resetTable(table: u32, mostBits: u32, start: u32, end: u32): u32 {
  const bytes = <u32>4 << min<u32>(mostBits, 33 - clz<u32>(<u32>(end - start - 1)));
  const entries = i32x4.splat(<i32>start);
  for (let at = table; at < table + bytes; at += 32) {
    v128.store(at, entries);
    v128.store(at, entries, 16);
  }
  return bytes - 4;
}

/** Where in a table the low `width` bytes of `word` belong. */
@inline export function slotOf(word: u64, width: u64, mask: u32): u32 {
  return <u32>((word * (<u64>0x9e3779b97f4a7c15 << (64 - 8 * width))) >> 45) & mask;
}

/** One bit for each of 16 bytes that differ. */
@inline export function differences(a: u32, b: u32): u32 {
  return i8x16.bitmask(i8x16.eq(v128.load(a), v128.load(b))) ^ 0xffff;
}

/** How many bytes from `at`, up to `end`, equal those from `earlier`. */
@inline export function matchLength(at: u32, earlier: u32, end: u32): u32 {
  let length: u32 = 0;
  let different: u32;
  do {
    different = differences(at + length, earlier + length) | (differences(at + length + 16, earlier + length + 16) << 16);
    length += ctz<u32>(different);
  } while (different == 0 && at + length < end);
  return min<u32>(length, <u32>(end - at));
}

/** How many bytes before `at`, up to `most`, equal those before `earlier`. */
@inline export function matchLengthBefore(at: u32, earlier: u32, most: u32): u32 {
  let length: u32 = 0;
  let different: u64;
  do {
    different = load<u64>(at - length - 8) ^ load<u64>(earlier - length - 8);
    length += <u32>clz<u64>(different) >> 3;
  } while (different == 0 && length < most);
  return min<u32>(length, most);
}

/** A far copy takes five bytes, and splitting a literal one more. */
@inline export function isTooFar(offset: u32, length: u32): bool {
  return offset > FARTHEST_COPY_2 && length < 7;
}
