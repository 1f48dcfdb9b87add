// Builds the text of a value. One that was built before is copied, so the work is linear whatever refers to what.

import { MAX_DEPTH, Value } from "../format";
import { check, copyLoosely, isSet } from "../memory";
import { print } from "../numbers";
import { Template } from "./forms";
import { Filled } from "./values";

/** Writes at `at`, and returns where the text ends. It stops the work rather than go much past `limit`. */
export function build(value: Value, at: usize, limit: usize, depth: u32): usize {
  check(at <= limit);
  if (value.isNumber) return print(at, value.form, value.bits);
  const filled = changetype<Filled>(value);
  return filled.builtAt != 0 ? copy(at, limit, filled.builtAt, filled.builtLength) : fill(filled, at, limit, depth);
}

@inline function copy(at: usize, limit: usize, source: usize, length: usize): usize {
  check(at + length <= limit);
  copyLoosely(at, source, length);
  return at + length;
}

function fill(value: Filled, start: usize, limit: usize, depth: u32): usize {
  check(depth <= MAX_DEPTH);
  const template = changetype<Template>(value.form);
  let at = start;
  let slot = value.slots;
  for (let piece = template.first; ; piece = piece.next) {
    at = copy(at, limit, piece.start, piece.length);
    if (piece == template.last) break;
    if (!isSet(piece.column)) continue;
    at = build(load<Value>(slot), at, limit, depth + 1);
    slot += 4;
  }
  value.builtAt = start;
  value.builtLength = at - start;
  return at;
}
