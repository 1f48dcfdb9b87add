// Reads values from their columns, in the order in which the messages have them. It builds no text.

import {
  AS_PREDICTED,
  BY_DISTANCE,
  CODES,
  DIFFERENCES,
  FIRST_INDEXED,
  FOLLOWS,
  Form,
  FROM_ELSEWHERE,
  KEYED,
  LAST_CODES,
  LAST_NUMBERS,
  MAX_DEPTH,
  NEW_NUMBER_FORM,
  NEW_TEMPLATE,
  NUMBERS,
  TEMPLATE,
  Value,
} from "../format";
import { allocate, check, create, isSet, List } from "../memory";
import { baseOf, placeOf, unzigzag } from "../prediction";
import { Column } from "./columns";
import { readNumberForm, readTemplate, Template } from "./forms";

/** A value with a template. The values of its slots follow it in memory. */
@unmanaged export class Filled extends Value {
  /** Where its text was first built, or 0. */
  builtAt: usize;
  builtLength: usize;

  @inline get slots(): usize {
    return changetype<usize>(this) + offsetof<Filled>();
  }
}

export let zero = changetype<Value>(0);
let filled = changetype<List<Value>>(0);

export function beginValues(): void {
  zero = create<Value>();
  zero.form = create<Form>();
  zero.form.width = 1;
  filled = create<List<Value>>();
}

@inline function readNumber(column: Column, form: Form, predicted: Value): Value {
  const value = create<Value>();
  value.form = form;
  if (form.isHex && !(column.flags & DIFFERENCES)) {
    for (let at: u32 = 0; at * 2 < form.width; at++)
      value.bits |= <u64>column.stream(min(NUMBERS + at, LAST_NUMBERS)).byte() << (8 * at);
  } else {
    const stored = column.varint(NUMBERS, LAST_NUMBERS);
    value.bits = column.flags & DIFFERENCES ? baseOf(predicted, form) + unzigzag(stored) : stored;
  }
  return value;
}

@inline function itemOf<T>(list: List<T>, index: u64, fromLast: bool): T {
  check(index < <u64>list.length);
  return list.at(fromLast ? list.length - 1 - <u32>index : <u32>index);
}

export function readValue(column: Column, depth: u32): Value {
  const flags = column.flags;
  let predicted = flags & FOLLOWS ? column.partner.latest : zero;
  let place: usize = 0;
  if (flags & KEYED) {
    place = column.table + placeOf(column.partner.latest, column.tableBits);
    predicted = isSet(load<Value>(place)) ? load<Value>(place) : column.latest;
  }

  const code = column.varint(CODES, LAST_CODES);
  let value = predicted;
  let template = changetype<Template>(0);
  let remembers = (flags & BY_DISTANCE) != 0;
  if (code > FIRST_INDEXED && (code & 1) != 0) {
    value = itemOf(column.remembered, (code - FIRST_INDEXED) >> 1, remembers);
  } else if (code == FROM_ELSEWHERE) {
    remembers = true;
    value = itemOf(filled, column.varint(NUMBERS, LAST_NUMBERS), true);
  } else if (code != AS_PREDICTED) {
    remembers = true;
    let form: Form;
    if (code == NEW_TEMPLATE) form = readTemplate(column);
    else if (code == NEW_NUMBER_FORM) form = readNumberForm(column);
    else form = itemOf(column.forms, (code - FIRST_INDEXED) >> 1, false);
    if (form.kind == TEMPLATE) {
      template = changetype<Template>(form);
      value = changetype<Value>(allocate(offsetof<Filled>() + 4 * template.slots));
      value.form = form;
      value.bits = filled.length;
      filled.push(value);
    } else value = readNumber(column, form, predicted);
  }

  column.latest = value;
  if (remembers) column.remembered.pushReserved(value);
  if (place != 0) store<Value>(place, value);
  if (isSet(template) && template.slots > 0) readSlots(changetype<Filled>(value), template, depth + 1);
  return value;
}

function readSlots(value: Filled, template: Template, depth: u32): void {
  check(depth <= MAX_DEPTH);
  for (let at: u32 = 0, end = template.slots * 4; at < end; at += 4)
    store<Value>(value.slots + at, readValue(load<Column>(template.columns + at), depth));
}
