// Writes a column's values to its streams in a given coding, or only estimates how much room that would take.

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
  NEW_NUMBER_FORM,
  NEW_TEMPLATE,
  NUMBERS,
  TEXT,
  Value,
} from "../format";
import { create, isSet, List } from "../memory";
import { baseOf, placeOf, tableBits, zigzag } from "../prediction";
import { Column, SpelledForm } from "./columns";
import { beginEstimate, countByte, estimatedBits } from "./estimate";
import { births } from "./values";

/** A flag of the encoder's own: a number that the column has had before is referred to, and not written again. */
export const REUSES_NUMBERS: u32 = 16;

const TABLE = memory.data(4 << 14, 4);

/** The column's streams, end to end, or 0 during an estimate. */
let streams: usize = 0;
let pass: u32 = 0;
let zero = changetype<Value>(0);

export function beginCoder(): void {
  pass = 0;
  zero = create<Value>();
  zero.form = create<Form>();
}

@inline export function streamAt(first: usize, stream: u32): List<u8> {
  return changetype<List<u8>>(first + stream * offsetof<List<u8>>());
}

@inline function putByte(stream: u32, byte: u32): void {
  if (streams == 0) countByte(stream, byte);
  else streamAt(streams, stream).push(<u8>byte);
}

@inline function putVarint(stream: u32, last: u32, value: u64): void {
  for (; value >= 128; value >>= 7, stream = min(stream + 1, last)) putByte(stream, <u32>(value & 127) | 128);
  putByte(stream, <u32>value);
}

@inline function putNumber(value: Value, predicted: Value, flags: u32): void {
  if (value.form.isHex && !(flags & DIFFERENCES)) {
    for (let at: u32 = 0; at * 2 < value.form.width; at++)
      putByte(min(NUMBERS + at, LAST_NUMBERS), <u32>(value.bits >> (8 * at)) & 255);
  } else {
    const stored = flags & DIFFERENCES ? zigzag(value.bits - baseOf(predicted, value.form)) : value.bits;
    putVarint(NUMBERS, LAST_NUMBERS, stored);
  }
}

/** Counts the moments that came before one, of which `known` are known to. */
@inline function countBefore(moments: List<u32>, moment: u32, known: u32): u32 {
  for (let step: u32 = 1; step > 0; ) {
    if (known + step <= moments.length && moments.at(known + step - 1) < moment) {
      known += step;
      step <<= 1;
    } else step >>= 1;
  }
  return known;
}

function code(column: Column, flags: u32, partner: Column, count: u32): void {
  const bits = tableBits(column.values.length);
  if (flags & KEYED) memory.fill(TABLE, 0, 4 << bits);
  pass++;
  let previous = zero;
  let partnerCount: u32 = 0;
  let remembered: u32 = 0;
  let forms: u32 = 0;
  for (let at: u32 = 0; at < count; at++) {
    const value = column.values.at(at);
    const moment = column.moments.at(at);
    let predicted = zero;
    if (flags & (FOLLOWS | KEYED)) {
      partnerCount = partner == column ? at : countBefore(partner.moments, moment, partnerCount);
      if (partnerCount > 0) predicted = partner.values.at(partnerCount - 1);
      if (flags & KEYED) {
        const place = TABLE + placeOf(predicted, bits);
        predicted = isSet(load<Value>(place)) ? load<Value>(place) : previous;
        store<Value>(place, value);
        previous = value;
      }
    }

    const mayRefer = !value.isNumber || (flags & REUSES_NUMBERS) != 0;
    let isNew = false;
    let code: u32;
    if (mayRefer && value == predicted) {
      code = AS_PREDICTED;
    } else if (mayRefer && value.pass == pass) {
      code = FIRST_INDEXED + 1 + 2 * (flags & BY_DISTANCE ? remembered - 1 - value.index : value.index);
    } else if (!value.isNumber && value.born != moment) {
      isNew = true;
      code = FROM_ELSEWHERE;
      putVarint(NUMBERS, LAST_NUMBERS, countBefore(births, moment, <u32>value.bits) - 1 - value.bits);
    } else {
      isNew = true;
      const form = changetype<SpelledForm>(value.form);
      if (form.pass == pass) {
        code = FIRST_INDEXED + 2 * form.index;
      } else {
        code = value.isNumber ? NEW_NUMBER_FORM : NEW_TEMPLATE;
        if (streams != 0) streamAt(streams, TEXT).append(form.start, <u32>form.length);
        if (value.isNumber || form.hasSlots) {
          form.pass = pass;
          form.index = forms++;
        }
      }
      if (value.isNumber) putNumber(value, predicted, flags);
    }
    putVarint(CODES, LAST_CODES, code);
    if (isNew || (flags & BY_DISTANCE) != 0) {
      value.pass = pass;
      value.index = remembered++;
    }
  }
}

/** Estimates the bits that the first `count` values would take, apart from their text, which no coding changes. */
export function estimate(column: Column, flags: u32, partner: Column, count: u32): f32 {
  streams = 0;
  beginEstimate();
  code(column, flags, partner, count);
  return estimatedBits();
}

export function write(column: Column, flags: u32, partner: Column, target: usize): void {
  streams = target;
  code(column, flags, partner, column.values.length);
}
