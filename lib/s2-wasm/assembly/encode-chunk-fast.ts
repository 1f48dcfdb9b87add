// Level 1 for a small chunk: take the first match that one table offers. Each chunk starts from a copy of the
// dictionary's index, so that one look-up serves both the dictionary and the input.

import { earliestStart, hashOf, latestEnd, slotFor, UNINDEXED_BYTES } from "./chunk-search";
import { emitLiteral, emitMatch } from "./emit";
import { END_MARGIN, matchEnd, REPLACE_SLACK, startAlike } from "./search";

const TABLE_BITS: u32 = 14;
const TABLE = <u32>memory.data(2 << TABLE_BITS, 16);
const INDEX = <u32>memory.data(2 << TABLE_BITS, 16);
const HASHED_BYTES: u32 = 6;
/** Indexing counts how often each run of this many bytes occurs, in one byte for each hash. */
const COUNTED_BYTES: u32 = 16;
const COUNT_BITS: u32 = 16;
const COUNTS = <u32>memory.data(1 << COUNT_BITS, 16);

@inline function slotAt(at: u32): u32 {
  return slotFor(hashOf(at, HASHED_BYTES), TABLE_BITS);
}

@inline function countAddress(at: u32): u32 {
  return COUNTS + <u32>(hashOf(at, COUNTED_BYTES) >> (64 - COUNT_BITS));
}

/** Of the positions that share a slot, keeps the one whose bytes are commonest, as the likeliest to match far. */
export function indexForFast(size: u32): void {
  memory.fill(INDEX, 0, 2 << TABLE_BITS);
  memory.fill(COUNTS, 0, 1 << COUNT_BITS);
  // The table is free until a chunk starts, so it holds the count of each slot's position.
  memory.fill(TABLE, 0, 2 << TABLE_BITS);
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    const address = countAddress(at);
    store<u8>(address, min<u32>(<u32>load<u8>(address) + 1, 255));
  }
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    const slot = slotAt(at);
    const count = <u32>load<u8>(countAddress(at));
    const held = <u32>load<u16>(slot, TABLE);
    store<u16>(slot, max(count, held), TABLE);
    store<u16>(slot, select<u32>(at, load<u16>(slot, INDEX), count >= held), INDEX);
  }
}

/**
 * Notes `at` in the table, and returns the position that it displaces.
 * If positions can pass 16 bits, that is the nearest one before `at` with the low bits that were stored.
 */
@inline function swap(at: u32, wraps: bool): u32 {
  const slot = slotAt(at);
  const stored = <u32>load<u16>(slot, TABLE);
  store<u16>(slot, at, TABLE);
  return wraps ? at - 1 - ((at - 1 - stored) & 0xffff) : stored;
}

@inline function search(base: u32, end: u32, out: u32, wraps: bool): u32 {
  const limit = end - END_MARGIN;
  // The first byte that no element covers yet.
  let pending = base;
  // How things stood before the last match was written, and how far back a match must reach to replace it.
  let outBefore = out;
  let pendingBefore = base;
  let replacesFrom: u32 = 0;

  for (let at = max<u32>(base, 1); at < limit; ) {
    // All four look-ups start before the first branch, so a misprediction does not delay them.
    let earlier = swap(at, wraps);
    const second = swap(at + 1, wraps);
    const third = swap(at + 2, wraps);
    const fourth = swap(at + 3, wraps);
    if (!startAlike(at, earlier)) {
      if (startAlike(at + 1, second)) {
        at += 1;
        earlier = second;
      } else if (startAlike(at + 2, third)) {
        at += 2;
        earlier = third;
      } else if (startAlike(at + 3, fourth)) {
        at += 3;
        earlier = fourth;
      } else {
        // The longer nothing matches, the longer the stride.
        at += 4 + ((at - pending) >> 5);
        continue;
      }
    }

    const next = matchEnd(at, earlier, latestEnd(at, earlier, base, end));
    let start = earliestStart(at, earlier, base);
    outBefore = select<u32>(outBefore, out, start <= replacesFrom);
    pendingBefore = select<u32>(pendingBefore, pending, start <= replacesFrom);
    start = max(start, pendingBefore);
    replacesFrom = start + REPLACE_SLACK;
    out = emitMatch(emitLiteral(outBefore, pendingBefore, start - pendingBefore), at - earlier, next - start);
    store<u16>(slotAt(next - 1), next - 1, TABLE);
    pending = at = next;
  }
  return emitLiteral(out, pending, end - pending);
}

export function encodeChunkFast(base: u32, end: u32, out: u32): u32 {
  memory.copy(TABLE, INDEX, 2 << TABLE_BITS);
  return end <= 0x10000 ? search(base, end, out, false) : search(base, end, out, true);
}
