// Level 2 for a small chunk: weigh the matches that tables of three widths and the last offset offer, here and one
// byte on. The dictionary and the input each have their own three tables, and the input's count from `base`.

import { earliestStart, hashOf, latestEnd, slotFor, UNINDEXED_BYTES } from "./chunk-search";
import { FARTHEST_COPY_1, FARTHEST_COPY_2, LONGEST_COPY, LONGEST_COPY_1, LONGEST_SHORT_REPEAT } from "./elements";
import { emitLiteral, emitMatch, emitRepeat } from "./emit";
import { END_MARGIN, matchEnd, REPLACE_SLACK, startAlike } from "./search";

const DICTIONARY_BITS: u32 = 15;
const INPUT_BITS: u32 = 12;
const DICTIONARY_TABLES = <u32>memory.data(3 * (2 << DICTIONARY_BITS), 16);
const INPUT_TABLES = <u32>memory.data(3 * (2 << INPUT_BITS), 16);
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

/** Tables 0, 1 and 2 hash 4, 8 and 16 bytes. */
@inline function slotIn(table: u32, at: u32, bits: u32): u32 {
  return table * (2 << bits) + slotFor(hashOf(at, 4 << table), bits);
}

export function indexForBetter(size: u32): void {
  memory.fill(DICTIONARY_TABLES, 0, 3 * (2 << DICTIONARY_BITS));
  for (let at: u32 = 0; at + UNINDEXED_BYTES <= size; at++) {
    store<u16>(slotIn(0, at, DICTIONARY_BITS), at, DICTIONARY_TABLES);
    store<u16>(slotIn(1, at, DICTIONARY_BITS), at, DICTIONARY_TABLES);
    store<u16>(slotIn(2, at, DICTIONARY_BITS), at, DICTIONARY_TABLES);
  }
}

@inline function note(at: u32, base: u32): void {
  store<u16>(slotIn(0, at, INPUT_BITS), at - base, INPUT_TABLES);
  store<u16>(slotIn(1, at, INPUT_BITS), at - base, INPUT_TABLES);
  store<u16>(slotIn(2, at, INPUT_BITS), at - base, INPUT_TABLES);
}

@inline function isRepeat(offset: u32, length: u32): bool {
  return offset == lastOffset && (length <= LONGEST_SHORT_REPEAT || length > LONGEST_COPY || offset > FARTHEST_COPY_2);
}

@inline function costOf(offset: u32, length: u32): u32 {
  if (offset == lastOffset) return length <= LONGEST_SHORT_REPEAT ? 2 : 3;
  if (offset > FARTHEST_COPY_2) return 5;
  return offset <= FARTHEST_COPY_1 && length <= LONGEST_COPY_1 ? 2 : 3;
}

@inline function consider(at: u32, earlier: u32, base: u32, end: u32): void {
  if (!startAlike(at, earlier)) return;
  const start = earliestStart(at, earlier, base);
  const stop = matchEnd(at, earlier, latestEnd(at, earlier, base, end));
  const length = stop - max(start, pending);
  // Replacing saves an element, and a literal before the match costs a tag.
  const bonus = start <= replacesFrom ? 3 : start <= pending ? 1 : 0;
  const score = <i32>(length - costOf(at - earlier, length)) + bonus;
  // The dictionary's end can cut a match at the last offset too short to be written.
  if (score <= bestScore || stop - at < 4) return;
  bestScore = score;
  bestStart = start;
  bestEnd = stop;
  bestOffset = at - earlier;
}

@inline function considerTable(table: u32, at: u32, base: u32, end: u32): void {
  consider(at, base + load<u16>(slotIn(table, at, INPUT_BITS), INPUT_TABLES), base, end);
  if (base != 0) consider(at, load<u16>(slotIn(table, at, DICTIONARY_BITS), DICTIONARY_TABLES), base, end);
}

function considerTables(at: u32, base: u32, end: u32): void {
  considerTable(2, at, base, end);
  considerTable(1, at, base, end);
  considerTable(0, at, base, end);
  note(at, base);
}

export function encodeChunkBetter(base: u32, end: u32, out: u32): u32 {
  memory.fill(INPUT_TABLES, 0, 3 * (2 << INPUT_BITS));
  const limit = end - END_MARGIN;
  pending = base;
  lastOffset = replacesFrom = 0;
  // How things stood before the last match was written.
  let outBefore = out;
  let pendingBefore = base;
  let offsetBefore: u32 = 0;

  for (let at = base + 1; at < limit; ) {
    bestScore = 0;
    considerTables(at, base, end);
    if (lastOffset != 0) consider(at, at - lastOffset, base, end);
    if (bestScore == 0) {
      at += 1 + ((at - pending) >> 7);
      continue;
    }
    considerTables(++at, base, end);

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
    for (at++; at < head; at++) note(at, base);
    for (at = max(at, bestEnd - NOTED_BYTES); at < bestEnd; at++) note(at, base);
  }
  return emitLiteral(out, pending, end - pending);
}
