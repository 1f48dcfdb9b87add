// Level 1 for a small chunk: take the first match that one table offers. Each chunk starts from a copy of the
// dictionary's index, so that one look-up serves both the dictionary and the input.
//
// A seekable chunk enters only its head in the table, so everything after the head copies from the head or from the
// dictionary, and can be decoded without what lies between. To make up for the matches that this loses, it has a
// larger table. That one is mended after each chunk, because copying it would take too long.

import { earliestStart, hashOf, latestEnd, slotFor, UNINDEXED_BYTES } from "./chunk-search";
import { emitLiteral, emitMatch } from "./emit";
import { END_MARGIN, matchEnd, REPLACE_SLACK, startAlike } from "./search";

const TABLE_BITS: u32 = 14;
const TABLE = <u32>memory.data(2 << TABLE_BITS, 16);
const INDEX = <u32>memory.data(2 << TABLE_BITS, 16);
const HASHED_BYTES: u32 = 6;
const SEEKABLE_TABLE_BITS: u32 = 16;
const SEEKABLE_TABLE = <u32>memory.data(2 << SEEKABLE_TABLE_BITS, 16);
/** For each position of the head, what its slot held before. Indexing uses the same memory while it works. */
const SAVED = <u32>memory.data(2 << SEEKABLE_TABLE_BITS, 16);
const SEEKABLE_HASHED_BYTES: u32 = 5;
/** Indexing counts how often each run of this many bytes occurs, in one byte for each hash. */
const COUNTED_BYTES: u32 = 16;
const COUNT_BITS: u32 = 16;
const COUNTS = <u32>memory.data(1 << COUNT_BITS, 16);

// How a search uses its table. In the second case, positions can pass 16 bits.
const ORDINARY = 0;
const WRAPPING = 1;
const SEEKABLE = 2;

@inline function slotAt(at: u32, mode: i32): u32 {
  return mode == SEEKABLE
    ? slotFor(hashOf(at, SEEKABLE_HASHED_BYTES), SEEKABLE_TABLE_BITS)
    : slotFor(hashOf(at, HASHED_BYTES), TABLE_BITS);
}

@inline function countAddress(at: u32): u32 {
  return COUNTS + <u32>(hashOf(at, COUNTED_BYTES) >> (64 - COUNT_BITS));
}

/** Of the positions that share a slot, keeps the one whose bytes are commonest, as the likeliest to match far. */
@inline function fillIndex(index: u32, table: u32, bytes: u32, size: u32, mode: i32): void {
  memory.fill(index, 0, bytes);
  // The table is free until a chunk starts, so it holds the count of each slot's position.
  memory.fill(table, 0, bytes);
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    const slot = slotAt(at, mode);
    const count = <u32>load<u8>(countAddress(at));
    const held = <u32>load<u16>(table + slot);
    store<u16>(table + slot, max(count, held));
    store<u16>(index + slot, select<u32>(at, load<u16>(index + slot), count >= held));
  }
  memory.copy(table, index, bytes);
}

export function indexForFast(size: u32): void {
  memory.fill(COUNTS, 0, 1 << COUNT_BITS);
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    const address = countAddress(at);
    store<u8>(address, min<u32>(<u32>load<u8>(address) + 1, 255));
  }
  fillIndex(INDEX, TABLE, 2 << TABLE_BITS, size, ORDINARY);
  fillIndex(SAVED, SEEKABLE_TABLE, 2 << SEEKABLE_TABLE_BITS, size, SEEKABLE);
}

/** Enters a position in the table. A seekable search takes only those before `entersBefore`. */
@inline function enter(slot: u32, at: u32, entersBefore: u32, mode: i32): void {
  if (mode != SEEKABLE) store<u16>(slot, at, TABLE);
  else if (at < entersBefore) store<u16>(slot, at, SEEKABLE_TABLE);
}

/**
 * Enters `at` in the table, and returns the position that was there.
 * If positions can pass 16 bits, that is the nearest one before `at` with the low bits that were stored.
 */
@inline function swap(at: u32, entersBefore: u32, mode: i32): u32 {
  const slot = slotAt(at, mode);
  const stored = <u32>(mode == SEEKABLE ? load<u16>(slot, SEEKABLE_TABLE) : load<u16>(slot, TABLE));
  enter(slot, at, entersBefore, mode);
  return mode == WRAPPING ? at - 1 - ((at - 1 - stored) & 0xffff) : stored;
}

@inline function search(base: u32, headEnd: u32, end: u32, out: u32, mode: i32): u32 {
  // The shortest match, of four bytes, must lie within the head.
  const entersBefore = max<u32>(headEnd, 4) - 4;
  const limit = end - END_MARGIN;
  // The first byte that no element covers yet.
  let pending = base;
  // How things stood before the last match was written, and how far back a match must reach to replace it.
  let outBefore = out;
  let pendingBefore = base;
  let replacesFrom: u32 = 0;

  for (let at = max<u32>(base, 1); at < limit; ) {
    // All four look-ups start before the first branch, so a misprediction does not delay them.
    let earlier = swap(at, entersBefore, mode);
    const second = swap(at + 1, entersBefore, mode);
    const third = swap(at + 2, entersBefore, mode);
    const fourth = swap(at + 3, entersBefore, mode);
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

    const sourceEnd = mode == SEEKABLE ? select<u32>(base, headEnd, earlier < base) : base;
    const next = matchEnd(at, earlier, latestEnd(at, earlier, sourceEnd, end));
    let start = earliestStart(at, earlier, base);
    outBefore = select<u32>(outBefore, out, start <= replacesFrom);
    pendingBefore = select<u32>(pendingBefore, pending, start <= replacesFrom);
    start = max(start, pendingBefore);
    replacesFrom = start + REPLACE_SLACK;
    out = emitMatch(emitLiteral(outBefore, pendingBefore, start - pendingBefore), at - earlier, next - start);
    enter(slotAt(next - 1, mode), next - 1, entersBefore, mode);
    pending = at = next;
  }
  return emitLiteral(out, pending, end - pending);
}

export function encodeChunkFast(base: u32, end: u32, out: u32): u32 {
  memory.copy(TABLE, INDEX, 2 << TABLE_BITS);
  return end <= 0x10000 ? search(base, end, end, out, ORDINARY) : search(base, end, end, out, WRAPPING);
}

/** Positions must fit in 16 bits. */
export function encodeChunkSeekable(base: u32, headEnd: u32, end: u32, out: u32): u32 {
  const headBytes = min(headEnd, end) - base;
  for (let i: u32 = 0; i < headBytes; i++) store<u16>(2 * i, load<u16>(slotAt(base + i, SEEKABLE), SEEKABLE_TABLE), SAVED);
  const after = search(base, headEnd, end, out, SEEKABLE);
  for (let i: u32 = 0; i < headBytes; i++) store<u16>(slotAt(base + i, SEEKABLE), load<u16>(2 * i, SAVED), SEEKABLE_TABLE);
  return after;
}
