// Level 1 for a small chunk: find the first position with a match, and take the longest that three tables offer there.

import { earliestStart, equalLength, hashOf, latestEnd, slotFor, UNINDEXED_BYTES } from "./chunk-search";
import { emitLiteral, emitMatch } from "./emit";
import { END_MARGIN, matchEnd, REPLACE_SLACK, startAlike } from "./search";

const INPUT_BITS: u32 = 12;
const SHORT_BITS: u32 = 15;
const LONG_BITS: u32 = 15;
const INPUT_TABLE = <u32>memory.data(2 << INPUT_BITS, 16);
const SHORT_TABLE = <u32>memory.data(2 << SHORT_BITS, 16);
const LONG_TABLE = <u32>memory.data(2 << LONG_BITS, 16);
const SHORT_BYTES: u32 = 6;
const LONG_BYTES: u32 = 16;

export function indexForFast(size: u32): void {
  memory.fill(SHORT_TABLE, 0, 2 << SHORT_BITS);
  memory.fill(LONG_TABLE, 0, 2 << LONG_BITS);
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    store<u16>(slotFor(hashOf(at, SHORT_BYTES), SHORT_BITS), at, SHORT_TABLE);
    store<u16>(slotFor(hashOf(at, LONG_BYTES), LONG_BITS), at, LONG_TABLE);
  }
}

/** Notes `at` in the input's table, and returns the position that it displaces. */
@inline function swap(at: u32, base: u32): u32 {
  const slot = slotFor(hashOf(at, SHORT_BYTES), INPUT_BITS);
  const earlier = base + load<u16>(slot, INPUT_TABLE);
  store<u16>(slot, at - base, INPUT_TABLE);
  return earlier;
}

@inline function shortCandidate(at: u32): u32 {
  return load<u16>(slotFor(hashOf(at, SHORT_BYTES), SHORT_BITS), SHORT_TABLE);
}

/** A match's length above its position, so that the greater of two is the longer, or else the nearer. */
@inline function ranked(at: u32, earlier: u32): u32 {
  return (equalLength(at, earlier) << 24) | earlier;
}

@inline function search(base: u32, end: u32, out: u32, hasDictionary: bool): u32 {
  memory.fill(INPUT_TABLE, 0, 2 << INPUT_BITS);
  const limit = end - END_MARGIN;
  // The first byte that no element covers yet.
  let pending = base;
  // How things stood before the last match was written, and how far back a match must reach to replace it.
  let outBefore = out;
  let pendingBefore = base;
  let replacesFrom: u32 = 0;

  for (let at = base + 1; at < limit; ) {
    let best = ranked(at, swap(at, base));
    if (hasDictionary) {
      best = max(best, ranked(at, shortCandidate(at)));
      best = max(best, ranked(at, load<u16>(slotFor(hashOf(at, LONG_BYTES), LONG_BITS), LONG_TABLE)));
    }
    if (best < 4 << 24) {
      at += 1 + ((at - pending) >> 5);
      continue;
    }
    const earlier = best & 0xffffff;
    const next = matchEnd(at, earlier, latestEnd(at, earlier, base, end));
    let start = earliestStart(at, earlier, base);
    outBefore = select<u32>(outBefore, out, start <= replacesFrom);
    pendingBefore = select<u32>(pendingBefore, pending, start <= replacesFrom);
    start = max(start, pendingBefore);
    replacesFrom = start + REPLACE_SLACK;
    out = emitMatch(emitLiteral(outBefore, pendingBefore, start - pendingBefore), at - earlier, next - start);
    pending = at = next;
  }
  return emitLiteral(out, pending, end - pending);
}

export function encodeChunkFast(base: u32, end: u32, out: u32): u32 {
  return base == 0 ? search(0, end, out, false) : search(base, end, out, true);
}
