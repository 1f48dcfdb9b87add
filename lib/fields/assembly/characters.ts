// The classes of bytes that the scanners tell apart, and searches for them.

import { ESCAPE } from "./format";

export const enum Char {
  Space = 32,
  Quote = 34,
  Comma = 44,
  Minus = 45,
  Dot = 46,
  Zero = 48,
  Colon = 58,
  UpperA = 65,
  UpperT = 84,
  UpperZ = 90,
  OpenBracket = 91,
  Backslash = 92,
  LowerA = 97,
  OpenBrace = 123,
  CloseBrace = 125,
}

export const DIGIT: u32 = 1;
export const LOWER_HEX_LETTER: u32 = 2;
export const UPPER_HEX_LETTER: u32 = 4;
const OTHER_LETTER: u32 = 8;
/** A byte that joins the parts of a path, a host or an address. */
export const JOINER: u32 = 16;
const OTHER_IN_WORD: u32 = 32;
/** A byte of a JSON number, or of `true`, `false` or `null`. */
export const IN_SCALAR: u32 = 64;
export const LETTER: u32 = LOWER_HEX_LETTER | UPPER_HEX_LETTER | OTHER_LETTER;
export const ALPHANUMERIC: u32 = DIGIT | LETTER;
export const IN_WORD: u32 = ALPHANUMERIC | JOINER | OTHER_IN_WORD;

const CLASSES = memory.data(256);

function classify(members: string, flags: u32): void {
  for (let at = 0; at < members.length; at++) store<u8>(CLASSES + members.charCodeAt(at), flags);
}

classify("0123456789", DIGIT | IN_SCALAR);
classify("abcdef", LOWER_HEX_LETTER | IN_SCALAR);
classify("ABCDEF", UPPER_HEX_LETTER | IN_SCALAR);
classify("ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ", OTHER_LETTER | IN_SCALAR);
classify("/@", JOINER);
classify(".-+", OTHER_IN_WORD | IN_SCALAR);
classify("_:?&%#~$*^!", OTHER_IN_WORD);
memory.fill(CLASSES + 128, <u8>OTHER_LETTER, 128);

@inline export function byteAt(at: usize): u32 {
  return load<u8>(at);
}

@inline export function isDigit(byte: u32): bool {
  return byte - Char.Zero < <u32>10;
}

@inline export function classAt(at: usize): u32 {
  return load<u8>(CLASSES + byteAt(at));
}

/** All the classes of the bytes that `endOfRun` last passed. */
export let classesInRun: u32 = 0;

@inline export function endOfRun(at: usize, end: usize, classes: u32): usize {
  let seen: u32 = 0;
  for (; at < end && (classAt(at) & classes) != 0; at++) seen |= classAt(at);
  classesInRun = seen;
  return at;
}

/** Finds the next byte that has a meaning in a template, or else `end`. */
@inline export function nextMarker(at: usize, end: usize): usize {
  for (; at < end; at += 16) {
    const found = i8x16.bitmask(i8x16.le_u(v128.load(at), i8x16.splat(ESCAPE)));
    if (found != 0) return min(end, at + ctz(found));
  }
  return end;
}

/** A bit for each of the 16 bytes that is `char`. */
@inline export function maskOf(bytes: v128, char: u32): u32 {
  return i8x16.bitmask(i8x16.eq(bytes, i8x16.splat(<i8>char)));
}

/** Finds the next quote that no backslash escapes, or else `end`. */
@inline export function nextQuote(at: usize, end: usize): usize {
  while (at < end) {
    const bytes = v128.load(at);
    const found = maskOf(bytes, Char.Quote) | maskOf(bytes, Char.Backslash);
    at += found == 0 ? 16 : ctz(found);
    if (found == 0) continue;
    if (byteAt(at) == Char.Quote) break;
    at += 2;
  }
  return min(at, end);
}
