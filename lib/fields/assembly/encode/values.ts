// Turns a range of bytes into a value of a column: one that was met before, a number, or a template and what fills it.

import { nextMarker } from "../characters";
import { END, ESCAPE, MAX_DEPTH, SLOT, TEMPLATE } from "../format";
import { allocate, create, isSet, List, pushVarint } from "../memory";
import { parseDecimal, parsed, parseHex, parseTime } from "../numbers";
import { Column, ScannedValue, SpelledForm, timeline } from "./columns";
import { MOST_NOTES, noteAgain, notes } from "./echoes";
import { hashOf, Interner } from "./interner";
import { scanJson } from "./json";
import { scanRow } from "./row";
import { scanText } from "./text";
import { scanWord } from "./word";

export const enum Syntax {
  Json,
  Row,
  Text,
  Word,
  Hex,
  /** Bytes that are not to be cut up. */
  Opaque,
}

// A column turns to free text when most values of a window need a template of their own, and later gets another try.
const WINDOW: u32 = 64;
const MOST_NEW_TEMPLATES: u32 = 44;
const FREE_VALUES: u32 = 32 * WINDOW;

let values = changetype<Interner<ScannedValue>>(0);
let forms = changetype<Interner<SpelledForm>>(0);
/** The templates that are being written, the innermost last. */
let drafts = changetype<List<u8>>(0);
/** The moment at which each value with a template first occurred. */
export let births = changetype<List<u32>>(0);
/** The bytes of all distinct templates. */
export let templateBytes: u32 = 0;

export function beginValues(bytes: u32): void {
  values = Interner.sized<ScannedValue>(bytes >> 4);
  forms = Interner.sized<SpelledForm>(bytes >> 4);
  drafts = create<List<u8>>();
  births = create<List<u32>>();
  templateBytes = 0;
}

/** A value that is being cut up. A scanner names the ranges that are slots, and the rest becomes the template. */
@unmanaged export class Draft {
  column: Column;
  depth: u32;
  height: u32;
  /** Where the bytes start that are neither in the template yet nor in a slot. */
  rest: usize;

  cut(place: u32, start: usize, end: usize, syntax: Syntax): ScannedValue {
    const column = this.column.child(place);
    this.keepUpTo(start);
    drafts.push(SLOT);
    pushVarint(drafts, column.id);
    this.rest = end;
    const value = addValue(column, start, end, syntax, this.depth + 1);
    this.height = max(this.height, <u32>value.height + 1);
    return value;
  }

  keepUpTo(end: usize): void {
    for (let at = this.rest; at < end; ) {
      const marker = nextMarker(at, end);
      if (marker > at) drafts.append(at, <u32>(marker - at));
      if (marker == end) break;
      drafts.push(ESCAPE);
      drafts.push(load<u8>(marker));
      at = marker + 1;
    }
  }
}

const DRAFTS = memory.data((MAX_DEPTH + 1) * offsetof<Draft>(), 4);

export function addValue(column: Column, start: usize, end: usize, syntax: Syntax, depth: u32): ScannedValue {
  // The seed keeps hex digits apart from the word that consists of them, which other columns can refer to.
  const hash = hashOf(start, end, <u32>(syntax == Syntax.Hex));
  let value = values.find(hash, start, end - start);
  if (isSet(value) && depth + value.height <= MAX_DEPTH) {
    column.add(value);
    if (syntax == Syntax.Json) noteAgain(value);
  } else {
    value = create<ScannedValue>();
    value.born = timeline.length;
    column.add(value);
    if (isNumber(start, end, syntax)) {
      value.bits = parsed.bits;
      value.form = formOf(changetype<usize>(parsed), 3, parsed.kind);
      value.form.width = parsed.width;
      value.form.scale = parsed.scale;
    } else {
      value.bits = births.length;
      births.push(value.born);
      value.firstNote = notes.length;
      cutUp(value, column, start, end, syntax, depth);
      value.notes = <u16>min(notes.length - value.firstNote, MOST_NOTES);
    }
    values.add(value, hash, start, end - start);
  }
  if (value.isNumber) column.numbers++;
  return value;
}

@inline function isNumber(start: usize, end: usize, syntax: Syntax): bool {
  if (syntax == Syntax.Hex) return parseHex(start, end) == end;
  return start < end && (parseDecimal(start, end) == end || parseTime(start, end) == end);
}

function cutUp(value: ScannedValue, column: Column, start: usize, end: usize, syntax: Syntax, depth: u32): void {
  const draft = changetype<Draft>(DRAFTS + depth * offsetof<Draft>());
  draft.column = column;
  draft.depth = depth;
  draft.height = 0;
  draft.rest = start;
  const from = drafts.length;
  if (depth < MAX_DEPTH) {
    if (syntax == Syntax.Json) scanJson(draft, start, end);
    else if (syntax == Syntax.Row) scanRow(draft, start, end);
    else if (syntax == Syntax.Text) scanText(draft, start, end);
    else if (syntax != Syntax.Opaque) scanWord(draft, start, end);
  }
  draft.keepUpTo(end);
  drafts.push(END);

  const bytesBefore = templateBytes;
  const form = formOf(drafts.start + from, drafts.length - from, TEMPLATE);
  drafts.length = from;
  form.hasSlots = draft.height > 0;
  value.form = form;
  value.height = <u16>draft.height;

  if (templateBytes > bytesBefore && !column.isFree) column.newTemplates++;
  if (++column.scanned % WINDOW != 0) return;
  if (column.newTemplates > MOST_NEW_TEMPLATES) column.freeUntil = column.scanned + FREE_VALUES;
  column.newTemplates = 0;
}

function formOf(start: usize, length: u32, kind: u8): SpelledForm {
  const hash = hashOf(start, start + length, kind);
  let form = forms.find(hash, start, length);
  if (isSet(form) && form.kind == kind) return form;
  form = create<SpelledForm>();
  form.kind = kind;
  const copy = allocate(length);
  memory.copy(copy, start, length);
  forms.add(form, hash, copy, length);
  templateBytes += length;
  return form;
}
