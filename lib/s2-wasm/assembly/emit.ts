// Each function writes elements at the address `out` and returns the address after them.

import {
  COPY_1, COPY_2, COPY_4, FARTHEST_COPY_1, FARTHEST_COPY_2, LONGEST_COPY, LONGEST_SHORT_LITERAL,
  LONGEST_SHORT_REPEAT, REPEAT_BASE_1, REPEAT_BASE_2, REPEAT_BASE_3,
} from "./elements";
import { SOURCE } from "./search";

const LONGEST_REPEAT: u32 = REPEAT_BASE_3 + 0xffffff;

/** How many bytes follow a literal's tag to give its length. */
@inline function lengthBytes(length: u32): u32 {
  return length <= LONGEST_SHORT_LITERAL ? 0 : (39 - clz<u32>(length - 1)) >> 3;
}

export function literalSize(length: u32): u32 {
  return 1 + lengthBytes(length) + length;
}

@inline function copyInput32(out: u32, from: u32): void {
  v128.store(out, v128.load(from, SOURCE));
  v128.store(out, v128.load(from, SOURCE + 16), 16);
}

/** Writes nothing for a length of 0. */
@inline export function emitLiteral(out: u32, from: u32, length: u32): u32 {
  if (length <= 32) {
    store<u8>(out, (length - 1) << 2);
    copyInput32(out + 1, from);
    return out + length + ((length + 31) >> 5);
  }
  const extra = lengthBytes(length);
  store<u8>(out, (extra ? LONGEST_SHORT_LITERAL - 1 + extra : length - 1) << 2);
  store<u32>(out, length - 1, 1);
  out += 1 + extra;
  for (let done: u32 = 0; done < length; done += 32) copyInput32(out + done, from + done);
  return out + length;
}

/** A match of 4 bytes or more, at the offset of the match before it. */
export function emitRepeat(out: u32, length: u32): u32 {
  while (length > LONGEST_REPEAT) {
    // Leaves at least the 4 bytes that the shortest repeat needs.
    out = emitRepeat(out, LONGEST_REPEAT - 4);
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

/** Picks COPY_1 or COPY_2 without a branch, which could not be predicted. Each word's top byte is its size. */
@inline function emitNearCopy(out: u32, offset: u32, length: u32): u32 {
  const short = ((offset >> 8) << 5) + ((2 << 24) - (4 << 2) + COPY_1);
  const long = (3 << 24) - (1 << 2) + COPY_2;
  const word = select<u32>(long, short, (offset >> 11) | ((length - 4) >> 3)) + (offset << 8) + (length << 2);
  store<u32>(out, word);
  return out + (word >> 24);
}

/** A match of 4 bytes or more. */
@inline export function emitMatch(out: u32, offset: u32, length: u32): u32 {
  return ((length - 1) >> 6) | (offset >> 16) ? emitLongOrFarMatch(out, offset, length) : emitNearCopy(out, offset, length);
}

@inline function emitLongOrFarMatch(out: u32, offset: u32, length: u32): u32 {
  if (offset > FARTHEST_COPY_2) {
    const head = length <= LONGEST_COPY ? length : min<u32>(length - 4, LONGEST_COPY);
    store<u8>(out, ((head - 1) << 2) | COPY_4);
    store<u32>(out, offset, 1);
    return length == head ? out + 5 : emitRepeat(out + 5, length - head);
  }
  // A head or tail of 8 bytes can take a two-byte form.
  const head = offset <= FARTHEST_COPY_1 ? 8 : min<u32>(length - 8, LONGEST_COPY);
  out = emitNearCopy(out, offset, head);
  const tail = length - head;
  // A second copy is no larger than a long repeat, and quicker to decode.
  return tail > LONGEST_SHORT_REPEAT && tail <= LONGEST_COPY ? emitNearCopy(out, offset, tail) : emitRepeat(out, tail);
}
