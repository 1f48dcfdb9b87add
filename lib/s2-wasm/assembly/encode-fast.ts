// Level 1: take the first match that one table offers.

import { emitLiteral, emitMatch } from "./emit";
import { END_MARGIN, matchEnd, matchStart, REPLACE_SLACK, slotOf, startAlike } from "./search";

const TABLE_BITS: u32 = 14;
const TABLE = <u32>memory.data(4 << TABLE_BITS, 16);
const HASHED_BYTES: u32 = 7;

/** Notes `at` in the table, and returns the position that it displaces. */
@inline function swap(at: u32): u32 {
  const slot = slotOf(at, HASHED_BYTES, TABLE_BITS);
  const earlier = load<u32>(slot, TABLE);
  store<u32>(slot, at, TABLE);
  return earlier;
}

export function encodeFast(end: u32, out: u32): u32 {
  memory.fill(TABLE, 0, 4 << TABLE_BITS);
  const limit = end - END_MARGIN;
  // The first byte that no element covers yet.
  let pending: u32 = 0;
  // How things stood before the last match was written, and how far back a match must reach to replace it.
  let outBefore = out;
  let pendingBefore: u32 = 0;
  let replacesFrom: u32 = 0;

  for (let at: u32 = 1; at < limit; ) {
    // All four look-ups start before the first branch, so a misprediction does not delay them.
    let earlier = swap(at);
    const second = swap(at + 1);
    const third = swap(at + 2);
    const fourth = swap(at + 3);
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

    const next = matchEnd(at, earlier, end);
    let start = matchStart(at, earlier);
    outBefore = select<u32>(outBefore, out, start <= replacesFrom);
    pendingBefore = select<u32>(pendingBefore, pending, start <= replacesFrom);
    start = max(start, pendingBefore);
    replacesFrom = start + REPLACE_SLACK;
    out = emitMatch(emitLiteral(outBefore, pendingBefore, start - pendingBefore), at - earlier, next - start);
    pending = at = next;
  }
  return emitLiteral(out, pending, end - pending);
}
