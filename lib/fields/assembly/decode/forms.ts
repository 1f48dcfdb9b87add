// Reads the description of a form from a column's text.

import { nextMarker } from "../characters";
import { CLOCK, END, ESCAPE, Form, SUBJECT_COLUMN, TEMPLATE, TEXT } from "../format";
import { allocate, check, create, isSet } from "../memory";
import { MAX_DIGITS, MAX_HEX_DIGITS } from "../numbers";
import { Column, columnAt } from "./columns";

/** A run of a template's text, and the column of the slot after it, if there is one. */
@unmanaged export class Piece {
  start: usize;
  length: usize;
  column: Column;

  @inline get next(): Piece {
    return changetype<Piece>(changetype<usize>(this) + offsetof<Piece>());
  }
}

/** Its pieces follow it in memory. */
@unmanaged export class Template extends Form {
  slots: u32;
  /** The address of the slots' columns, in order. */
  columns: usize;
  last: Piece;

  @inline get first(): Piece {
    return changetype<Piece>(changetype<usize>(this) + offsetof<Template>());
  }
}

export function readNumberForm(column: Column): Form {
  const text = column.stream(TEXT);
  const form = create<Form>();
  form.kind = <u8>text.byte();
  form.width = <u8>text.byte();
  form.scale = <u8>text.byte();
  check(form.kind < TEMPLATE && <u32>form.scale <= MAX_DIGITS && (form.width == 0) == form.kind >= CLOCK);
  check(<u32>form.width <= (form.isHex ? MAX_HEX_DIGITS : MAX_DIGITS));
  column.forms.push(form);
  return form;
}

export function readTemplate(column: Column): Template {
  const text = column.stream(TEXT);
  const template = create<Template>();
  template.kind = TEMPLATE;
  for (let marker = <u32>TEMPLATE; marker != END; ) {
    const piece = (template.last = create<Piece>());
    piece.start = text.at;
    text.at = nextMarker(marker == ESCAPE ? text.at + 1 : text.at, text.end);
    piece.length = text.at - piece.start;
    marker = text.byte();
    if (marker == END || marker == ESCAPE) continue;
    const id = text.varint();
    check(id != SUBJECT_COLUMN);
    piece.column = columnAt(id);
    template.slots++;
  }
  if (template.slots == 0) return template;
  column.forms.push(template);
  template.columns = allocate(4 * template.slots);
  for (let piece = template.first, at = template.columns; piece != template.last; piece = piece.next) {
    if (!isSet(piece.column)) continue;
    store<Column>(at, piece.column);
    at += 4;
  }
  return template;
}
