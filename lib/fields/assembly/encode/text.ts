// Cuts out of a line of text what is likely to vary: times, quotations, JSON, and words with digits or paths in them.

import { byteAt, Char, classAt, classesInRun, DIGIT, endOfRun, IN_WORD, JOINER, nextQuote } from "../characters";
import { parseTime } from "../numbers";
import { hashOf } from "./interner";
import { endOfJson } from "./json";
import { Draft, Syntax } from "./values";
import { scanWord } from "./word";

/** A slot is known by this many of the bytes before it, so that lines which differ elsewhere share its column. */
const CONTEXT_BYTES: usize = 8;
/** Fewer bytes than this say too little, so the slot is known by the slot before it as well. */
const TELLING_BYTES: usize = 4;

/** The place of a slot that starts at `at` and follows one with the place `previous`. */
export function placeAfter(draft: Draft, previous: u32, at: usize): u32 {
  const bytes = min(at - draft.rest, CONTEXT_BYTES);
  return hashOf(at - bytes, at, bytes < TELLING_BYTES ? previous : 0);
}

export function scanText(draft: Draft, start: usize, end: usize): void {
  if (draft.column.isFree || endOfRun(start, end, IN_WORD) == end) return scanWord(draft, start, end);
  let place: u32 = 0;
  for (let at = start; at < end; ) {
    const byte = byteAt(at);
    let after = at + 1;
    if (byte == Char.Backslash) {
      after++;
    } else if (byte == Char.Quote) {
      const close = nextQuote(after, end);
      draft.cut((place = placeAfter(draft, place, after)), after, close, Syntax.Text);
      after = close + 1;
    } else if (byte == Char.OpenBrace && byteAt(after) == Char.Quote) {
      after = endOfJson(at, end);
      draft.cut((place = placeAfter(draft, place, at)), at, after, Syntax.Json);
    } else if (classAt(at) & IN_WORD) {
      after = classAt(at) & DIGIT ? parseTime(at, end) : at;
      const isTime = after > at;
      if (!isTime) after = endOfRun(at, end, IN_WORD);
      if (isTime || (classesInRun & (DIGIT | JOINER)) != 0)
        draft.cut((place = placeAfter(draft, place, at)), at, after, Syntax.Word);
    }
    at = after;
  }
}
