// Each function writes elements at `out` and returns the address after them.

import {
  COPY_1, COPY_2, COPY_4, copy32, FARTHEST_COPY_1, FARTHEST_COPY_2, LONGEST_COPY, LONGEST_COPY_1,
  LONGEST_SHORT_LITERAL, LONGEST_SHORT_REPEAT, REPEAT_BASE_1, REPEAT_BASE_2, REPEAT_BASE_3,
} from "./elements";

const LONGEST_REPEAT: u32 = REPEAT_BASE_3 + 0xffffff;

/** How many bytes follow a literal's tag to give its length. */
@inline function lengthBytes(length: u32): u32 {
  return length <= LONGEST_SHORT_LITERAL ? 0 : (39 - clz<u32>(length - 1)) >> 3;
}

export function literalSize(length: u32): u32 {
  return 1 + lengthBytes(<u32>length) + length;
}

/** Writes nothing for a length of 0. */
@inline export function emitLiteral(out: u32, from: u32, length: u32): u32 {
  if (length <= 32) {
    store<u8>(out, (length - 1) << 2);
    copy32(out + 1, from);
    return out + length + u32(length != 0);
  }
  const extra = lengthBytes(<u32>length);
  store<u8>(out, (extra ? LONGEST_SHORT_LITERAL - 1 + extra : <u32>length - 1) << 2);
  store<u32>(out, length - 1, 1);
  out += 1 + extra;
  for (let done: u32 = 0; done < length; done += 32) copy32(out + done, from + done);
  return out + length;
}

@inline function emitRepeat(out: u32, length: u32): u32 {
  while (length > LONGEST_REPEAT) {
    // Leaves at least the 4 bytes that the shortest repeat needs.
    store<u64>(out, (<u64>(LONGEST_REPEAT - 4 - REPEAT_BASE_3) << 16) | (7 << 2) | COPY_1);
    out += 5;
    length -= LONGEST_REPEAT - 4;
  }
  if (length <= LONGEST_SHORT_REPEAT) {
    store<u16>(out, ((length - 4) << 2) | COPY_1);
    return out + 2;
  }
  const extra: u32 = length < REPEAT_BASE_1 + 256 ? 1 : length < REPEAT_BASE_2 + 65536 ? 2 : 3;
  store<u16>(out, ((4 + extra) << 2) | COPY_1);
  store<u32>(out, length - (extra == 1 ? REPEAT_BASE_1 : extra == 2 ? REPEAT_BASE_2 : REPEAT_BASE_3), 2);
  return out + 2 + extra;
}

/** Picks the shortest form without a branch: the choice is as good as random, so it could not be predicted. */
@inline function emitNearCopy(out: u32, offset: u32, length: u32, lastOffset: u32): u32 {
  const shortOffset = select<u32>(0, offset, u32(offset == lastOffset) & u32(length <= LONGEST_SHORT_REPEAT));
  const isShort = u32(shortOffset <= FARTHEST_COPY_1) & u32(length <= LONGEST_COPY_1);
  const short = (shortOffset << 8) | ((shortOffset >> 8) << 5) | ((length - 4) << 2) | COPY_1;
  const long = (offset << 8) | ((length - 1) << 2) | COPY_2;
  store<u32>(out, select<u32>(short, long, isShort));
  return out + 3 - isShort;
}

/** A match of 4 bytes or more. `lastOffset` is that of the match before it, or 0. */
@inline export function emitMatch(out: u32, offset: u32, length: u32, lastOffset: u32): u32 {
  if (length <= LONGEST_COPY && offset <= FARTHEST_COPY_2) return emitNearCopy(out, offset, length, lastOffset);
  if (offset == lastOffset) return emitRepeat(out, length);
  // The rest goes in a repeat. A head of 8 lets a close offset take the two-byte form.
  const head = length <= LONGEST_COPY ? length : offset <= FARTHEST_COPY_1 ? 8 : min<u32>(length - 4, LONGEST_COPY);
  if (offset <= FARTHEST_COPY_2) {
    out = emitNearCopy(out, offset, head, 0);
  } else {
    store<u8>(out, ((head - 1) << 2) | COPY_4);
    store<u32>(out, offset, 1);
    out += 5;
  }
  return length == head ? out : emitRepeat(out, length - head);
}
