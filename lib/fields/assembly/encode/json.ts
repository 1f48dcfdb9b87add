// Cuts the members out of a JSON object or array. It checks no grammar: whatever it passes over stays in the template.

import { byteAt, Char, classAt, endOfRun, IN_SCALAR, maskOf, nextQuote } from "../characters";
import { SHARED_PLACE } from "./columns";
import { noteForEchoes } from "./echoes";
import { hashOf } from "./interner";
import { Draft, Syntax } from "./values";

/** A short array is often a tuple, so its first scalars have a column each. */
const TUPLE_PLACES: u32 = 4;

@inline export function opensJson(byte: u32): bool {
  return byte == Char.OpenBrace || byte == Char.OpenBracket;
}

/** Finds the end of the object or array that opens at `at`, or else `end`. */
export function endOfJson(at: usize, end: usize): usize {
  let open = 0;
  /** Its lowest bit says whether a string is open at `at`. */
  let quotesBefore: u32 = 0;
  while (at < end) {
    const bytes = v128.load(at);
    // A step ends at a backslash, and passes over the byte after it.
    const length = ctz(maskOf(bytes, Char.Backslash) | 0x10000);
    const within = (<u32>1 << length) - 1;
    const quotes = maskOf(bytes, Char.Quote) & within;
    // A square bracket differs from its brace in one bit.
    const folded = v128.or(bytes, i8x16.splat(<i8>(Char.OpenBrace - Char.OpenBracket)));
    const opening = maskOf(folded, Char.OpenBrace);
    for (let left = (opening | maskOf(folded, Char.CloseBrace)) & within; left != 0; left &= left - 1) {
      const bit = left & (0 - left);
      if ((quotesBefore + popcnt(quotes & (bit - 1))) & 1) continue;
      open += opening & bit ? 1 : -1;
      if (open == 0) return min(end, at + ctz(bit) + 1);
    }
    quotesBefore += popcnt(quotes);
    at += length;
    if (length < 16) at += 2;
  }
  return end;
}

export function scanJson(draft: Draft, start: usize, end: usize): void {
  const isObject = byteAt(start) == Char.OpenBrace;
  let awaitsKey = isObject;
  let place: u32 = 1;
  for (let at = start + 1; at < end; ) {
    const byte = byteAt(at);
    let after = at + 1;
    if (byte == Char.Quote) {
      const close = nextQuote(after, end);
      if (awaitsKey) place = hashOf(after, close, 0);
      else if (!isObject || draft.column.isCommon(place)) noteForEchoes(draft.cut(place, after, close, Syntax.Text));
      after = close + 1;
    } else if (opensJson(byte)) {
      after = endOfJson(at, end);
      draft.cut(isObject && draft.column.isCommon(place) ? place : SHARED_PLACE, at, after, Syntax.Json);
    } else if (byte == Char.Colon) {
      awaitsKey = false;
    } else if (byte == Char.Comma) {
      awaitsKey = isObject;
      if (!isObject && place < TUPLE_PLACES) place++;
    } else if (classAt(at) & IN_SCALAR) {
      after = endOfRun(at, end, IN_SCALAR);
      if (awaitsKey) place = hashOf(at, after, 0);
      else if (!isObject || draft.column.isCommon(place)) draft.cut(place, at, after, Syntax.Word);
    }
    at = after;
  }
}
