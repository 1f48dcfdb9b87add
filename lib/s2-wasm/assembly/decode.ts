// Two loops share the work. The quick one takes the common elements with no branch on their kind, because
// mispredicting it would cost more than the copying does. It leaves anything unusual or wrong to the careful one.

import {
  COPY_1, COPY_2, COPY_4, copy32, LITERAL, LONGEST_COPY, LONGEST_SHORT_LITERAL, LONGEST_SHORT_REPEAT,
  REPEAT_BASE_1, REPEAT_BASE_2, REPEAT_BASE_3,
} from "./elements";

// For each tag, 16 bytes: | length | mask for the bytes after it | offset bits in the tag | repeat allowed |
const TAGS = <u32>memory.data(256 * 16, 16);
const UNUSUAL: u32 = 0x7fffffff;

for (let tag: u32 = 0; tag < 256; tag++) {
  const entry = TAGS + (tag << 4);
  const kind = tag & 3;
  const length: u32 = kind == COPY_1 ? 4 + ((tag >> 2) & 7) : (tag >> 2) + 1;
  const isUnusual = kind == COPY_4 || (kind == LITERAL && length > LONGEST_SHORT_LITERAL);
  store<u32>(entry, isUnusual ? UNUSUAL : length);
  store<u32>(entry, kind == COPY_1 ? 0xff : kind == COPY_2 ? 0xffff : 0, 4);
  store<u32>(entry, kind == COPY_1 ? (tag >> 5) << 8 : 0, 8);
  store<u32>(entry, kind == LITERAL || (kind == COPY_1 && length <= LONGEST_SHORT_REPEAT) ? -1 : 0, 12);
}

@inline function lowBytes(at: u32, count: u32): u32 {
  return load<u32>(at) & (<u32>0xffffffff >> (32 - 8 * count));
}

/** Copies forwards, so that a source which overlaps its target repeats. */
@inline function copyMatch(out: u32, offset: u32, length: u32): void {
  const from = out - offset;
  const end = out + length;
  // Each step doubles the pattern, until a whole vector fits between source and target.
  for (; out - from < 16 && out < end; out += out - from) v128.store(out, v128.load(from));
  for (const distance = out - from; out < end; out += 32) copy32(out, out - distance);
}

@inline function run(at: u32, size: u32, start: u32, length: u32, wanted: u32, writes: bool): bool {
  const inputEnd = at + size;
  const end = start + length;
  const stop = start + wanted;
  const quickInputEnd = inputEnd - LONGEST_COPY;
  const quickEnd = min(stop, end - LONGEST_COPY);
  let out = start;
  let lastOffset: u32 = 0;

  while (true) {
    while (writes && at < quickInputEnd && out < quickEnd) {
      const tag = <u32>load<u8>(at);
      const entry = tag << 4;
      const kind = tag & 3;
      const count = load<u32>(entry, TAGS);
      const stated = (load<u32>(at, 1) & load<u32>(entry, TAGS + 4)) | load<u32>(entry, TAGS + 8);
      const offset = select<u32>(stated, lastOffset & load<u32>(entry, TAGS + 12), stated);
      if (select<u32>(offset, LONGEST_COPY, kind) < count || offset > out - start || count > LONGEST_COPY) break;
      const from = select<u32>(out - offset, at + 1, kind);
      copy32(out, from);
      if (count > 32) copy32(out + 32, from + 32);
      lastOffset = offset;
      out += count;
      at += 1 + select<u32>(kind, (tag >> 2) + 1, kind);
    }

    if (out >= stop) break;
    if (at >= inputEnd) return false;
    const tag = <u32>load<u8>(at++);
    const kind = tag & 3;
    let count = tag >> 2;

    if (kind == LITERAL) {
      if (count >= LONGEST_SHORT_LITERAL) {
        const extra = count - LONGEST_SHORT_LITERAL + 1;
        count = lowBytes(at, extra);
        at += extra;
      }
      // The count is still one short, so that it cannot have wrapped.
      if (at > inputEnd || count >= inputEnd - at || count >= end - out) return false;
      count++;
      if (writes) for (let done: u32 = 0; done < count; done += 32) copy32(out + done, at + done);
      at += count;
    } else {
      if (kind == COPY_1) {
        const stated = ((tag >> 5) << 8) | load<u8>(at++);
        count = 4 + (count & 7);
        if (stated != 0) {
          lastOffset = stated;
        } else if (count > LONGEST_SHORT_REPEAT) {
          const extra = count - LONGEST_SHORT_REPEAT;
          count = lowBytes(at, extra) + (extra == 1 ? REPEAT_BASE_1 : extra == 2 ? REPEAT_BASE_2 : REPEAT_BASE_3);
          at += extra;
        }
      } else {
        const extra: u32 = kind == COPY_2 ? 2 : 4;
        lastOffset = lowBytes(at, extra);
        at += extra;
        count++;
      }
      if (at > inputEnd || lastOffset == 0 || lastOffset > out - start || count > end - out) return false;
      if (writes) copyMatch(out, lastOffset, count);
    }
    out += count;
  }
  return wanted < length || at == inputEnd;
}

/**
 * Decodes `size` bytes of elements that should come to `length`, and stops once `wanted` of those are written.
 * False if they are corrupt as far as they were read.
 */
export function decode(source: u32, size: u32, target: u32, length: u32, wanted: u32): bool {
  return run(source, size, target, length, wanted, true);
}

/** Whether `decode` would succeed. Needs no room for the output. */
export function validate(source: u32, size: u32, length: u32): bool {
  return run(source, size, 0, length, length, false);
}
