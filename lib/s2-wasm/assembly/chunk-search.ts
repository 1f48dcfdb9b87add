// What the two encoders of small chunks share. The dictionary lies at SOURCE and the input straight after it, from the
// position `base`. Tables hold 16 bits a position.

import { equalBits, SOURCE } from "./search";

const MULTIPLIER: u64 = 0x9e3779b97f4a7c15;
const SECOND_MULTIPLIER: u64 = 0xc2b2ae3d27d4eb4f;

/** The dictionary's last positions are not indexed, since their hashes would take in the input. */
export const UNINDEXED_BYTES: u32 = 16;

/** A hash of the `width` bytes at `at`, for a width of up to 16. Its top bits are the best. */
@inline export function hashOf(at: u32, width: u64): u64 {
  if (width <= 8) return load<u64>(at, SOURCE) * (MULTIPLIER << (64 - 8 * width));
  return load<u64>(at, SOURCE) * MULTIPLIER + load<u64>(at, SOURCE + 8) * (SECOND_MULTIPLIER << (128 - 8 * width));
}

/** The offset for a hash in a table of 2 ** `bits` positions. */
@inline export function slotFor(hash: u64, bits: u64): u32 {
  return <u32>(hash >> (64 - bits)) << 1;
}

/** Where a match must end at the latest, since no copy may run from the dictionary into the input. */
@inline export function latestEnd(at: u32, earlier: u32, base: u32, end: u32): u32 {
  // For a source in the input, the subtraction wraps round to a number that is too large to matter.
  return at + 1 + min<u32>(end - at - 1, base - earlier - 1);
}

/** Where a match starts, looking back up to 32 bytes, and never from the input into the dictionary. */
@inline export function earliestStart(at: u32, earlier: u32, base: u32): u32 {
  const low = equalBits(v128.load(at, SOURCE - 32), v128.load(earlier, SOURCE - 32));
  const high = equalBits(v128.load(at, SOURCE - 16), v128.load(earlier, SOURCE - 16));
  return at - min<u32>(clz<u32>(~(low | (high << 16))), min<u32>(earlier, earlier - base));
}
