// Cuts the fields out of rows of CSV, or of their like with another delimiter.

import { byteAt, Char } from "../characters";
import { noteForEchoes } from "./echoes";
import { Draft, Syntax } from "./values";

const NEWLINE: u32 = 10;

export let delimiter: u32 = 0;

export function setDelimiter(byte: u32): void {
  delimiter = byte;
}

export function scanRow(draft: Draft, start: usize, end: usize): void {
  let place: u32 = 1;
  for (let from = start; from < end; ) {
    const opensQuote = byteAt(from) == Char.Quote;
    let at = from;
    for (let quoted = false; at < end; at++) {
      const byte = byteAt(at);
      if (byte == Char.Quote) quoted = opensQuote && !quoted;
      else if (!quoted && (byte == delimiter || byte == NEWLINE)) break;
    }
    // The quotes of a field that has them only at times stay with it, so that the row keeps one template.
    noteForEchoes(draft.cut(place, from, at, Syntax.Text));
    place = byteAt(at) == NEWLINE ? 1 : place + 1;
    from = at + 1;
  }
}
