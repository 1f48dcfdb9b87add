// Two loops share the work. The quick one takes the common elements with no branch on their kind, because
// mispredicting it would cost more than the copying does. It leaves anything unusual or wrong to the careful one.

import {
  COPY_1, COPY_2, COPY_4, DICTIONARY_REACH, LITERAL, LONGEST_COPY, LONGEST_SHORT_LITERAL, LONGEST_SHORT_REPEAT,
  REPEAT_BASE_1, REPEAT_BASE_2, REPEAT_BASE_3,
} from "./elements";

// What each tag means to the quick loop, in 16 bytes. An offset below the least would overlap its own output,
// or is 0; no offset is enough for a tag that the loop does not handle.
const TAGS = <u32>memory.data(256 * 16, 16);
const LEAST_OFFSET = TAGS;
const LAST_OFFSET_MASK = TAGS + 4;
const OFFSET_MASK = TAGS + 8;
const OFFSET_TOP = TAGS + 10;
const LENGTH = TAGS + 12;

for (let tag: u32 = 0; tag < 256; tag++) {
  const entry = tag << 4;
  const kind = tag & 3;
  const length: u32 = kind == COPY_1 ? 4 + ((tag >> 2) & 7) : (tag >> 2) + 1;
  const isUnusual = kind == COPY_4 || (kind == LITERAL && length > LONGEST_SHORT_LITERAL);
  const keepsLastOffset = kind == LITERAL || (kind == COPY_1 && length <= LONGEST_SHORT_REPEAT);
  store<u32>(entry, isUnusual ? u32.MAX_VALUE : kind == LITERAL ? 0 : length, LEAST_OFFSET);
  store<u32>(entry, keepsLastOffset ? u32.MAX_VALUE : 0, LAST_OFFSET_MASK);
  store<u16>(entry, kind == COPY_1 ? 0xff : kind == COPY_2 ? 0xffff : 0, OFFSET_MASK);
  store<u16>(entry, kind == COPY_1 ? (tag >> 5) << 8 : 0, OFFSET_TOP);
  store<u16>(entry, length, LENGTH);
}

// The next element's address, the next output byte's, and the offset that a repeat would use.
let at: u32;
let out: u32;
let lastOffset: u32;
// The dictionary counts as lying just before the output, wherever it is in memory.
let dictionaryEnd: u32;
let dictionarySize: u32;
// The output that `decodeRange` has stepped over, and which no copy may therefore read.
let skippedStart: u32;
let skippedSize: u32;

// What a pass over the elements does with them.
const CHECK = 0;
const WRITE = 1;
const WRITE_AFTER_SKIP = 2;

@inline function readsSkipped(from: u32, count: u32): bool {
  return from + count - 1 - skippedStart < skippedSize + count - 1;
}

/** Two steps of 16, so it also suits a source that lies only 16 bytes before its target. */
@inline function copy32(target: u32, source: u32): void {
  v128.store(target, v128.load(source));
  v128.store(target, v128.load(source, 16), 16);
}

/** Requires COPY_4 tags after the input. It may run one element past the input or the output: the caller checks. */
@inline function decodeCommonElements(start: u32, stop: u32, pass: i32, hasDictionary: bool): void {
  const size = dictionarySize;
  const gap = dictionaryEnd - start;
  let input = at;
  let output = out;
  let previous = lastOffset;
  while (output < stop) {
    const tag = <u32>load<u8>(input);
    const entry = tag << 4;
    const stated = (load<u32>(input, 1) & load<u16>(entry, OFFSET_MASK)) | load<u16>(entry, OFFSET_TOP);
    const offset = select<u32>(stated, previous & load<u32>(entry, LAST_OFFSET_MASK), stated);
    if (offset < load<u32>(entry, LEAST_OFFSET)) break;
    const count = <u32>load<u16>(entry, LENGTH);
    let shift: u32 = 0;
    if (hasDictionary) {
      // The source starts this far before the dictionary's end, and must neither start before it nor run out of it.
      const depth = <i32>(offset - (output - start));
      if (depth > <i32>size) break;
      if (<u32>(depth - 1) < count - 1) break;
      shift = gap & <u32>(-depth >> 31);
    } else if (offset > output - start) break;
    const kind = tag & 3;
    const from = select<u32>(output - offset + shift, input + 1, kind);
    if (pass == WRITE_AFTER_SKIP && readsSkipped(from, count)) break;
    input += 1 + select<u32>(kind, (tag >> 2) + 1, kind);
    if (pass != CHECK) {
      copy32(output, from);
      if (count > 32) copy32(output + 32, from + 32);
    }
    previous = offset;
    output += count;
  }
  at = input;
  out = output;
  lastOffset = previous;
}

@inline function lowBytes(address: u32, count: u32): u32 {
  return load<u32>(address) & (u32.MAX_VALUE >> (32 - 8 * count));
}

/** Copies forwards, so that a source which overlaps its target repeats. */
@inline function copyMatch(target: u32, offset: u32, length: u32): void {
  const from = target - offset;
  const end = target + length;
  // Each step doubles the pattern, until a whole vector fits between source and target.
  for (; target - from < 16 && target < end; target += target - from) v128.store(target, v128.load(from));
  for (const distance = target - from; target < end; target += 32) copy32(target, target - distance);
}

@inline function begin(source: u32, size: u32, start: u32, firstOffset: u32): void {
  at = source;
  out = start;
  lastOffset = firstOffset;
  memory.fill(source + size, <u8>COPY_4, LONGEST_COPY);
}

/** Goes on from where `begin`, or the last call, left off. */
@inline function run(source: u32, size: u32, start: u32, length: u32, wanted: u32, pass: i32, hasDictionary: bool): bool {
  const writes = pass != CHECK;
  const inputEnd = source + size;
  const end = start + length;
  const stop = start + wanted;

  while (true) {
    if (hasDictionary && out - start < DICTIONARY_REACH) {
      decodeCommonElements(start, min(stop, start + DICTIONARY_REACH), pass, true);
    } else {
      decodeCommonElements(start, stop, pass, false);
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
      if (at > inputEnd || lastOffset == 0 || count > end - out) return false;
      if (lastOffset <= out - start) {
        if (pass == WRITE_AFTER_SKIP && readsSkipped(out - lastOffset, count)) return false;
        if (writes) copyMatch(out, lastOffset, count);
      } else {
        const depth = lastOffset - (out - start);
        if (!hasDictionary || out - start >= DICTIONARY_REACH || depth > dictionarySize || count > depth) return false;
        if (writes) for (let done: u32 = 0; done < count; done += 32) copy32(out + done, dictionaryEnd - depth + done);
      }
    }
    out += count;
  }
  return wanted < length ? at <= inputEnd && out <= end : at == inputEnd && out == end;
}

/**
 * Decodes `size` bytes of elements that should come to `length`, and stops once `wanted` of those are written.
 * False if they are corrupt as far as they were read.
 */
export function decode(source: u32, size: u32, target: u32, length: u32, wanted: u32): bool {
  begin(source, size, target, 0);
  return run(source, size, target, length, wanted, WRITE, false);
}

/** Whether `decode` would succeed. Needs no room for the output. */
export function validate(source: u32, size: u32, length: u32): bool {
  begin(source, size, 0, 0);
  return run(source, size, 0, length, length, CHECK, false);
}

/** Prepares to decode against `contentSize` bytes of dictionary at `content`. */
export function beginWithDictionary(source: u32, size: u32, target: u32, content: u32, contentSize: u32, repeat: u32): void {
  dictionaryEnd = content + contentSize;
  dictionarySize = contentSize;
  begin(source, size, target, contentSize - repeat);
}

/** Like `decode`, after `beginWithDictionary`. It may be called again for more, if nothing else was decoded since. */
export function decodeWithDictionary(source: u32, size: u32, target: u32, length: u32, wanted: u32): bool {
  return run(source, size, target, length, wanted, WRITE, true);
}

/**
 * Decodes the output from `first` up to `last`, and steps over what lies between there and the part that is decoded
 * already. False if the range copies from those bytes, or anything is corrupt. Either way, `decodeWithDictionary` can
 * go on from where it was.
 */
export function decodeRange(source: u32, size: u32, target: u32, length: u32, first: u32, last: u32): bool {
  const savedAt = at;
  const savedOut = out;
  const savedOffset = lastOffset;
  if (target + first <= out + LONGEST_COPY) return decodeWithDictionary(source, size, target, length, last);
  // A pass ends after the element that reaches its goal, and only a rare element is longer than this margin.
  let isDecoded = run(source, size, target, length, first - LONGEST_COPY, CHECK, true) && out <= target + first;
  skippedStart = savedOut;
  skippedSize = out - savedOut;
  isDecoded = isDecoded && run(source, size, target, length, last, WRITE_AFTER_SKIP, true);
  at = savedAt;
  out = savedOut;
  lastOffset = savedOffset;
  return isDecoded;
}

/** Whether `decodeWithDictionary` would succeed. Needs neither room for the output nor the dictionary's content. */
export function validateWithDictionary(source: u32, size: u32, length: u32, contentSize: u32, repeat: u32): bool {
  dictionarySize = contentSize;
  begin(source, size, 0, contentSize - repeat);
  return run(source, size, 0, length, length, CHECK, true);
}
