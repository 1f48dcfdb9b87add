// The arithmetic of predicting a value, which the encoder and the decoder do alike.

import { Form, Value } from "./format";
import { powerOfTen } from "./numbers";

/** A keyed column of `count` values remembers them in a table of 2 to this power. */
@inline export function tableBits(count: u32): u32 {
  return min<u32>(33 - clz(count), 14);
}

/** The offset in such a table of what goes with a key. */
@inline export function placeOf(key: Value, bits: u32): usize {
  return ((<u32>key.bits * 0x9e3779b1) >> (32 - bits)) << 2;
}

/** The number that a difference counts from: the prediction, with as many digits after the point as `form` has. */
@inline export function baseOf(predicted: Value, form: Form): u64 {
  if (!predicted.isNumber) return 0;
  const scale = predicted.form.scale;
  if (scale == form.scale) return predicted.bits;
  return scale < form.scale
    ? predicted.bits * powerOfTen(form.scale - scale)
    : predicted.bits / powerOfTen(scale - form.scale);
}

@inline export function zigzag(difference: u64): u64 {
  return (difference << 1) ^ <u64>(<i64>difference >> 63);
}

@inline export function unzigzag(stored: u64): u64 {
  return (stored >> 1) ^ (0 - (stored & 1));
}
