// Cuts the numbers, times, hex digits and echoes out of a word. In free text it cuts only the long ones.

import {
  ALPHANUMERIC,
  byteAt,
  Char,
  classAt,
  classesInRun,
  DIGIT,
  endOfRun,
  LETTER,
  LOWER_HEX_LETTER,
  UPPER_HEX_LETTER,
} from "../characters";
import { isSet } from "../memory";
import { MAX_HEX_DIGITS, parseDecimal, parseInteger, parseTime } from "../numbers";
import { echoAt } from "./echoes";
import { placeAfter } from "./text";
import { Draft, Syntax } from "./values";

const HEX_PREFIX: u16 = 0x7830;
const FEWEST_HEX_DIGITS: u32 = 7;
const UUID_BYTES: usize = 36;
// A number may have this many letters before and after it, as in `conn25` and `30ms`. More suggest a random token.
const MOST_LETTERS_BEFORE: usize = 8;
const MOST_LETTERS_AFTER: usize = 3;
// In free text the bytes before a slot say nothing, so slots are known by their kind.
const FREE_HEX_PLACE: u32 = 1;
const FREE_TIME_PLACE: u32 = 2;
const FREE_ECHO_PLACE: u32 = 3;

@inline function isHex(classes: u32): bool {
  return (classes & LETTER) == LOWER_HEX_LETTER || (classes & LETTER) == UPPER_HEX_LETTER;
}

function isUuid(start: usize, end: usize): bool {
  if (start + UUID_BYTES > end) return false;
  let classes: u32 = 0;
  for (let at: usize = 0; at < UUID_BYTES; at++) {
    const wantsDash = at == 8 || at == 13 || at == 18 || at == 23;
    if (wantsDash ? byteAt(start + at) != Char.Minus : (classAt(start + at) & ALPHANUMERIC) == 0) return false;
    classes |= classAt(start + at);
  }
  return isHex(classes);
}

/** Cuts runs of hex digits into numbers of 64 bits or less, and returns the place of the last. */
function cutHex(draft: Draft, place: u32, start: usize, end: usize): u32 {
  for (let at = start; at < end; ) {
    const after = endOfRun(at, min(end, at + MAX_HEX_DIGITS), ALPHANUMERIC);
    place = draft.column.isFree ? FREE_HEX_PLACE : placeAfter(draft, place, at);
    draft.cut(place, at, after, Syntax.Hex);
    at = byteAt(after) == Char.Minus ? after + 1 : after;
  }
  return place;
}

/** Finds the end of a number. Those between dots, as in an address or a version, have no fraction. */
function endOfNumber(at: usize, end: usize, followsDot: bool): usize {
  const after = parseDecimal(at, end);
  return followsDot || (after < end && byteAt(after) == Char.Dot) ? parseInteger(at, end) : after;
}

export function scanWord(draft: Draft, start: usize, end: usize): void {
  const isFree = draft.column.isFree;
  let place: u32 = 0;
  for (let at = start; at < end; ) {
    if ((classAt(at) & ALPHANUMERIC) == 0) {
      at++;
      continue;
    }
    const echo = echoAt(at, end);
    if (isSet(echo) && echo.length < end - start) {
      draft.cut((place = isFree ? FREE_ECHO_PLACE : ~placeAfter(draft, place, at)), at, at + echo.length, Syntax.Word);
      at += echo.length;
      continue;
    }
    let after = classAt(at) & DIGIT ? parseTime(at, end) : at;
    if (after > at) {
      draft.cut((place = isFree ? FREE_TIME_PLACE : placeAfter(draft, place, at)), at, after, Syntax.Word);
      at = after;
      continue;
    }
    if (at + 2 < end && load<u16>(at) == HEX_PREFIX) at += 2;
    after = endOfRun(at, end, ALPHANUMERIC);
    const classes = classesInRun;
    if (after - at == 8 && isUuid(at, end)) {
      after = at + UUID_BYTES;
      place = cutHex(draft, place, at, after);
    } else if (isHex(classes) && after - at >= (isFree ? MAX_HEX_DIGITS : FEWEST_HEX_DIGITS)) {
      place = cutHex(draft, place, at, after);
    } else if ((classes & DIGIT) != 0 && !isFree) {
      const first = endOfRun(at, after, LETTER);
      const last = endOfNumber(first, end, first > start && byteAt(first - 1) == Char.Dot);
      const hasFewLetters = last >= after || endOfRun(last, min(after, last + MOST_LETTERS_AFTER), LETTER) == after;
      if (first - at <= MOST_LETTERS_BEFORE && hasFewLetters) {
        draft.cut((place = placeAfter(draft, place, first)), first, last, Syntax.Word);
        after = last;
      }
    }
    at = after;
  }
}
