import { emitLiteral, emitMatch } from "./emit";
import { END_MARGIN, isTooFar, matchLength, matchLengthBefore, resetTable, slotOf } from "./search";

const TABLE_BITS: u32 = 17;
const TABLE = <u32>memory.data(4 << TABLE_BITS, 16);
const WIDTH: u64 = 6;

export function encodeBetter(start: u32, end: u32, out: u32): u32 {
  const mask = resetTable(TABLE, TABLE_BITS, start, end);
  const limit = end - END_MARGIN;
  let pending = start;
  let at = start + 1;
  let lastOffset: u32 = 0;
  while (at < limit) {
    const word = load<u64>(at);
    const slot = slotOf(word, WIDTH, mask);
    let earlier = load<u32>(slot, TABLE);
    store<u32>(slot, at, TABLE);
    if (load<u32>(earlier) != <u32>word) {
      at += 1 + ((at - pending) >> 5);
      continue;
    }
    const offset = <u32>(at - earlier);
    const back = matchLengthBefore(at, earlier, <u32>min(at - pending, earlier - start));
    const length = matchLength(at, earlier, end) + back;
    if (isTooFar(offset, length)) {
      at++;
      continue;
    }
    at -= back;
    out = emitLiteral(out, pending, at - pending);
    out = emitMatch(out, offset, length, lastOffset);
    lastOffset = offset;
    pending = at += length;
    store<u32>(slotOf(load<u64>(at - 2), WIDTH, mask), at - 2, TABLE);
  }
  return emitLiteral(out, pending, end - pending);
}
