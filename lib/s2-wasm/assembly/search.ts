// What the two encoders share. They count positions from SOURCE, which is a constant so that it costs no register.
// A hash table maps the bytes at a position to the last position that had them.

/** Where the host puts the input: past every table. */
export const SOURCE: u32 = 1024 * 1024;

/** Searching stops this far from the end, so that no byte past the input decides anything. */
export const END_MARGIN: u32 = 12;

/** A match replaces the one before it if it reaches back to within this many bytes of that one's start. */
export const REPLACE_SLACK: u32 = 2;

/** The offset, in a table of 2 ** `bits` positions, for the `width` bytes at `at`. */
@inline export function slotOf(at: u32, width: u64, bits: u64): u32 {
  const hash = load<u64>(at, SOURCE) * (<u64>0x9e3779b97f4a7c15 << (64 - 8 * width));
  return <u32>(hash >> (64 - bits)) << 2;
}

@inline export function startAlike(a: u32, b: u32): bool {
  return load<u32>(a, SOURCE) == load<u32>(b, SOURCE);
}

/** One bit for each pair of equal bytes. */
@inline export function equalBits(a: v128, b: v128): u32 {
  return i8x16.bitmask(i8x16.eq(a, b));
}

/** How many of the 32 bytes after the first four are equal. */
@inline function equalRun(a: u32, b: u32): u32 {
  const low = equalBits(v128.load(a, SOURCE + 4), v128.load(b, SOURCE + 4));
  const high = equalBits(v128.load(a, SOURCE + 20), v128.load(b, SOURCE + 20));
  return ctz<u32>(~(low | (high << 16)));
}

/** Where a match ends, for positions that `startAlike`. */
@inline export function matchEnd(at: u32, earlier: u32, end: u32): u32 {
  let next = at + 4 + equalRun(at, earlier);
  // One branch covers both rare cases, which keeps the clamp out of the search's critical path.
  if (next < min<u32>(at + 36, end)) return next;
  while (next == at + 36 && next < end) {
    at += 32;
    earlier += 32;
    next += equalRun(at, earlier);
  }
  return min<u32>(next, end);
}

/** Where a match starts, looking back up to 16 bytes. */
@inline export function matchStart(at: u32, earlier: u32): u32 {
  const equal = equalBits(v128.load(at, SOURCE - 16), v128.load(earlier, SOURCE - 16));
  return at - min<u32>(clz<u32>(~(equal << 16)), earlier);
}
