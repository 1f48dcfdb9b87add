// Level 2: weigh the matches that two tables and the last offset offer, here and one byte on.

import { FARTHEST_COPY_1, FARTHEST_COPY_2, LONGEST_COPY, LONGEST_COPY_1, LONGEST_SHORT_REPEAT } from "./elements";
import { emitLiteral, emitMatch, emitRepeat } from "./emit";
import { END_MARGIN, matchEnd, matchStart, REPLACE_SLACK, slotOf, startAlike } from "./search";

const LONG_BITS: u32 = 16;
const SHORT_BITS: u32 = 14;
const LONG_TABLE = <u32>memory.data(4 << LONG_BITS, 16);
const SHORT_TABLE = <u32>memory.data(4 << SHORT_BITS, 16);
const LONG_BYTES: u32 = 8;
const SHORT_BYTES: u32 = 4;
/** How many positions at each end of a match go into the tables. */
const NOTED_BYTES: u32 = 4;

// The first byte that no element covers yet, and the offset of the match that ends there.
let pending: u32;
let lastOffset: u32;
// The best match so far. Its score is the bytes that it saves.
let bestScore: i32;
let bestStart: u32;
let bestEnd: u32;
let bestOffset: u32;
// How far back a match must reach to replace the one before it.
let replacesFrom: u32;

@inline function isRepeat(offset: u32, length: u32): bool {
  return offset == lastOffset && (length <= LONGEST_SHORT_REPEAT || length > LONGEST_COPY || offset > FARTHEST_COPY_2);
}

@inline function costOf(offset: u32, length: u32): u32 {
  if (offset == lastOffset) return length <= LONGEST_SHORT_REPEAT ? 2 : 3;
  if (offset > FARTHEST_COPY_2) return 5;
  return offset <= FARTHEST_COPY_1 && length <= LONGEST_COPY_1 ? 2 : 3;
}

@inline function consider(at: u32, earlier: u32, end: u32): void {
  if (!startAlike(at, earlier)) return;
  const start = matchStart(at, earlier);
  const stop = matchEnd(at, earlier, end);
  const length = stop - max(start, pending);
  // Replacing saves an element, and a literal before the match costs a tag.
  const bonus = start <= replacesFrom ? 3 : start <= pending ? 1 : 0;
  const score = <i32>(length - costOf(at - earlier, length)) + bonus;
  if (score <= bestScore) return;
  bestScore = score;
  bestStart = start;
  bestEnd = stop;
  bestOffset = at - earlier;
}

@inline function considerTables(at: u32, end: u32): void {
  const long = load<u32>(slotOf(at, LONG_BYTES, LONG_BITS), LONG_TABLE);
  const short = load<u32>(slotOf(at, SHORT_BYTES, SHORT_BITS), SHORT_TABLE);
  note(at);
  consider(at, long, end);
  if (short != long) consider(at, short, end);
}

@inline function note(at: u32): void {
  store<u32>(slotOf(at, LONG_BYTES, LONG_BITS), at, LONG_TABLE);
  store<u32>(slotOf(at, SHORT_BYTES, SHORT_BITS), at, SHORT_TABLE);
}

export function encodeBetter(end: u32, out: u32): u32 {
  memory.fill(LONG_TABLE, 0, 4 << LONG_BITS);
  memory.fill(SHORT_TABLE, 0, 4 << SHORT_BITS);
  const limit = end - END_MARGIN;
  pending = lastOffset = replacesFrom = 0;
  // How things stood before the last match was written.
  let outBefore = out;
  let pendingBefore: u32 = 0;
  let offsetBefore: u32 = 0;

  for (let at: u32 = 1; at < limit; ) {
    bestScore = 0;
    considerTables(at, end);
    if (lastOffset != 0) consider(at, at - lastOffset, end);
    if (bestScore == 0) {
      at += 1 + ((at - pending) >> 7);
      continue;
    }
    considerTables(++at, end);

    if (bestStart <= replacesFrom) {
      out = outBefore;
      pending = pendingBefore;
      lastOffset = offsetBefore;
    }
    outBefore = out;
    pendingBefore = pending;
    offsetBefore = lastOffset;
    const start = max(bestStart, pending);
    const length = bestEnd - start;
    out = emitLiteral(out, pending, start - pending);
    out = isRepeat(bestOffset, length) ? emitRepeat(out, length) : emitMatch(out, bestOffset, length);
    replacesFrom = start + REPLACE_SLACK;
    lastOffset = bestOffset;
    pending = bestEnd;

    if (bestEnd >= limit) break;
    const head = min(at + 1 + NOTED_BYTES, bestEnd);
    for (at++; at < head; at++) note(at);
    for (at = max(at, bestEnd - NOTED_BYTES); at < bestEnd; at++) note(at);
  }
  return emitLiteral(out, pending, end - pending);
}
