// Turns the text of a number or a time into 64 bits and a form, and back.
//
// A time counts every month as 31 days, so it needs no calendar, and a date that never was comes back as it was written.

import { CLOCK, DECIMAL, Form, ISO_TIME, LOWER_HEX, NEGATIVE, SPACED_TIME, UPPER_HEX, UTC_TIME } from "./format";
import { byteAt, Char, isDigit } from "./characters";

export const MAX_DIGITS: u32 = 19;
export const MAX_HEX_DIGITS: u32 = 16;
const MAX_TIME_SCALE: u32 = 9;
/** This many years of nanoseconds fit in 64 bits. */
const YEARS: u32 = 500;
const FIRST_YEAR: u32 = 1900;
const DAY_SECONDS: u64 = 86400;

const POWERS = memory.data(8 * (MAX_DIGITS + 1), 8);
for (let exponent: u32 = 0, power: u64 = 1; exponent <= MAX_DIGITS; exponent++, power *= 10)
  store<u64>(POWERS + 8 * exponent, power);

@inline export function powerOfTen(exponent: u32): u64 {
  return load<u64>(POWERS + 8 * exponent);
}

@unmanaged class Parsed extends Form {
  bits: u64;
}

/** What the last parse found. Each parse returns where the number ends, which is `start` if there is none. */
export const parsed = changetype<Parsed>(memory.data(offsetof<Parsed>(), 8));

function begin(kind: u8, width: u32, bits: u64): void {
  parsed.kind = kind;
  parsed.width = <u8>width;
  parsed.scale = 0;
  parsed.bits = bits;
}

function parseDigits(start: usize, end: usize): usize {
  let at = start;
  let bits = parsed.bits;
  for (; at < end && isDigit(byteAt(at)); at++) bits = bits * 10 + byteAt(at) - Char.Zero;
  parsed.bits = bits;
  return at;
}

function parseFraction(start: usize, end: usize, mostDigits: u32): usize {
  if (start >= end || byteAt(start) != Char.Dot) return start;
  const after = parseDigits(start + 1, min(end, start + 1 + mostDigits));
  parsed.scale = <u8>(after - start - 1);
  return parsed.scale > 0 ? after : start;
}

export function parseInteger(start: usize, end: usize): usize {
  begin(DECIMAL, 1, 0);
  const after = parseDigits(start, min(end, start + MAX_DIGITS));
  if (byteAt(start) == Char.Zero) parsed.width = <u8>(after - start);
  return after;
}

export function parseDecimal(start: usize, end: usize): usize {
  const first = byteAt(start) == Char.Minus ? start + 1 : start;
  const point = parseInteger(first, end);
  if (point == first) return start;
  if (first > start) parsed.kind = NEGATIVE;
  return parseFraction(point, end, MAX_DIGITS - <u32>(point - first));
}

/** The caller has made sure that these are hex digits of one case, and few enough. */
export function parseHex(start: usize, end: usize): usize {
  begin(LOWER_HEX, <u32>(end - start), 0);
  for (let at = start; at < end; at++) {
    const byte = byteAt(at);
    if (byte - Char.UpperA < <u32>6) parsed.kind = UPPER_HEX;
    parsed.bits = (parsed.bits << 4) | ((byte & 15) + 9 * (byte >> 6));
  }
  return end;
}

/** Two digits as a number. Anything else is too large for any part of a time. */
@inline function pairAt(at: usize): u32 {
  return isDigit(byteAt(at)) && isDigit(byteAt(at + 1)) ? 10 * byteAt(at) + byteAt(at + 1) - 11 * Char.Zero : 9999;
}

function parseClock(start: usize, end: usize, kind: u8, days: u32): usize {
  if (start + 8 > end || byteAt(start + 2) != Char.Colon || byteAt(start + 5) != Char.Colon) return start;
  const hour = pairAt(start);
  const minute = pairAt(start + 3);
  const second = pairAt(start + 6);
  if (hour >= 24 || minute >= 60 || second >= 60) return start;
  begin(kind, 0, DAY_SECONDS * days + (hour * 60 + minute) * 60 + second);
  return parseFraction(start + 8, end, MAX_TIME_SCALE);
}

/** Parses a time of day, with or without a date before it. */
export function parseTime(start: usize, end: usize): usize {
  if (byteAt(start + 4) != Char.Minus || byteAt(start + 7) != Char.Minus) return parseClock(start, end, CLOCK, 0);
  const year: u32 = 100 * pairAt(start) + pairAt(start + 2) - FIRST_YEAR;
  const month = pairAt(start + 5) - 1;
  const day = pairAt(start + 8) - 1;
  const isIso = byteAt(start + 10) == Char.UpperT;
  if (year >= YEARS || month >= 12 || day >= 31 || !(isIso || byteAt(start + 10) == Char.Space)) return start;
  const after = parseClock(start + 11, end, isIso ? ISO_TIME : SPACED_TIME, (year * 12 + month) * 31 + day);
  if (after == start + 11) return start;
  if (!isIso || after == end || byteAt(after) != Char.UpperZ) return after;
  parsed.kind = UTC_TIME;
  return after + 1;
}

/** Writes the last `count` digits of `bits`, and returns the rest of it. */
@inline function printDigits(at: usize, count: u32, bits: u64): u64 {
  for (; count >= 2; count -= 2, bits /= 100) printPair(at + count - 2, <u32>(bits % 100));
  if (count == 0) return bits;
  store<u8>(at, Char.Zero + <u32>(bits % 10));
  return bits / 10;
}

@inline function printPair(at: usize, pair: u32): void {
  const tens = (pair * 103) >> 10;
  store<u16>(at, 0x3030 + tens + ((pair - 10 * tens) << 8));
}

/** Writes two digits and the byte after them. */
@inline function printPart(at: usize, pair: u32, next: u32): usize {
  printPair(at, pair);
  store<u8>(at, next, 2);
  return at + 3;
}

@inline function digitsOf(bits: u64): u32 {
  const estimate = (<u32>(64 - clz(bits)) * 1233) >> 12;
  return estimate + <u32>(bits >= powerOfTen(estimate));
}

/** Writes a number, and returns where it ends. */
export function print(at: usize, form: Form, bits: u64): usize {
  if (form.isHex) return printHex(at, form, bits);
  if (form.kind >= CLOCK) return printTime(at, form, bits);
  if (form.kind == NEGATIVE) store<u8>(at++, Char.Minus);
  const scale = <u32>form.scale;
  const width = <u32>max<i32>(form.width, digitsOf(bits) - scale);
  store<u8>(at + width, Char.Dot);
  printDigits(at, width, printDigits(at + width + 1, scale, bits));
  return at + width + scale + <u32>(scale > 0);
}

function printHex(at: usize, form: Form, bits: u64): usize {
  const bytes = i64x2.splat(bswap(bits << (64 - 4 * <u64>form.width)));
  const high = i8x16.shr_u(bytes, 4);
  const low = v128.and(bytes, i8x16.splat(15));
  const digits = i8x16.shuffle(high, low, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const toLetter = i8x16.splat(<i8>((form.kind == LOWER_HEX ? Char.LowerA : Char.UpperA) - Char.Zero - 10));
  const letters = v128.and(i8x16.gt_s(digits, i8x16.splat(9)), toLetter);
  v128.store(at, i8x16.add(i8x16.add(digits, i8x16.splat(<i8>Char.Zero)), letters));
  return at + form.width;
}

function printTime(at: usize, form: Form, bits: u64): usize {
  const scale = <u32>form.scale;
  const seconds = printDigits(at + (form.kind == CLOCK ? 9 : 20), scale, bits);
  if (form.kind != CLOCK) {
    const days = <u32>(seconds / DAY_SECONDS % (YEARS * 372));
    const year = FIRST_YEAR + days / 372;
    printPair(at, year / 100);
    at = printPart(at + 2, year % 100, Char.Minus);
    at = printPart(at, ((days / 31) % 12) + 1, Char.Minus);
    at = printPart(at, (days % 31) + 1, form.kind == SPACED_TIME ? Char.Space : Char.UpperT);
  }
  const second = <u32>(seconds % DAY_SECONDS);
  at = printPart(at, second / 3600, Char.Colon);
  at = printPart(at, (second / 60) % 60, Char.Colon);
  at = printPart(at, second % 60, Char.Dot);
  at = scale > 0 ? at + scale : at - 1;
  if (form.kind == UTC_TIME) store<u8>(at++, Char.UpperZ);
  return at;
}
