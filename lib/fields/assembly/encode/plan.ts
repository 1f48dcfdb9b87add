// Chooses a column's coding, and the partner that predicts it, by trying the likely ones on its first values.

import { BY_DISTANCE, DIFFERENCES, FOLLOWS, KEYED, SUBJECT_COLUMN } from "../format";
import { estimate, REUSES_NUMBERS } from "./coder";
import { Column, columns, timeline } from "./columns";

/** Codings are compared on a quarter of the values, within these bounds. */
const FEWEST_TRIED: u32 = 384;
const MOST_TRIED: u32 = 2048;
/** Partners are compared on an eighth of the values, within these bounds. */
const FEWEST_SAMPLED: u32 = 96;
const MOST_SAMPLED: u32 = 512;
/** Partners are sought among this many values before one of the column's own. */
const REACH: u32 = 48;
const MOST_KEYS = 4;
const MOST_LEADERS = 3;
/** A column that takes fewer bits than this is not worth more trials. */
const NEGLIGIBLE_BITS: f32 = 96;
/** A coding must beat the ones before it by this much, since those are simpler. */
const MARGIN: f32 = 0.98;

@unmanaged export class Plan {
  flags: u32;
  partner: Column;
  bits: f32;

  consider(column: Column, flags: u32, partner: Column, count: u32): void {
    if (this.bits < NEGLIGIBLE_BITS) return;
    const bits = estimate(column, flags, partner, count);
    if (bits >= this.bits * MARGIN) return;
    this.flags = flags;
    this.partner = partner;
    this.bits = bits;
  }

  /** Tries each way to store values under one prediction. */
  considerAll(column: Column, prediction: u32, partner: Column, count: u32): void {
    const repeats = 8 * column.novelties < 7 * column.values.length;
    if (column.numbers > 0) this.consider(column, prediction | DIFFERENCES, partner, count);
    const flags = prediction | REUSES_NUMBERS | (column.numbers > 0 ? DIFFERENCES : 0);
    if (column.numbers == 0 || repeats) this.consider(column, flags, partner, count);
    if (repeats) this.consider(column, flags | BY_DISTANCE, partner, count);
    if (column.numbers > 0 && (this.flags & REUSES_NUMBERS) != 0)
      this.consider(column, this.flags & ~DIFFERENCES, this.partner, count);
  }
}

const best = changetype<Plan>(memory.data(offsetof<Plan>(), 4));
const sampled = changetype<Plan>(memory.data(offsetof<Plan>(), 4));
/** The columns that `choosePartner` has looked at. */
const SEEN = memory.data(2 * REACH, 2);

export function planFor(column: Column): Plan {
  const length = column.values.length;
  const count = min(length, max(FEWEST_TRIED, min(length / 4, MOST_TRIED)));
  best.bits = f32.MAX_VALUE;
  best.consider(column, REUSES_NUMBERS, column, count);
  if (column.numbers > 0) best.consider(column, 0, column, count);
  best.considerAll(column, FOLLOWS, column, count);
  if (best.bits < NEGLIGIBLE_BITS) return best;
  choosePartner(column);
  if (sampled.partner != column || (sampled.flags & KEYED) != 0)
    best.considerAll(column, sampled.flags & (FOLLOWS | KEYED), sampled.partner, count);
  return best;
}

function choosePartner(column: Column): void {
  const length = column.values.length;
  const count = min(length, max(FEWEST_SAMPLED, min(length / 8, MOST_SAMPLED)));
  const flags = column.numbers * 2 > length ? DIFFERENCES : REUSES_NUMBERS | (best.flags & BY_DISTANCE);
  sampled.bits = f32.MAX_VALUE;
  sampled.consider(column, FOLLOWS | flags, column, count);
  if (column.origin != SUBJECT_COLUMN) sampled.consider(column, FOLLOWS | flags, columns.at(column.origin), count);
  if (isKey(column)) sampled.consider(column, KEYED | flags, column, count);
  const subjects = columns.at(SUBJECT_COLUMN);
  if (subjects.novelties > 1) sampled.consider(column, KEYED | flags, subjects, count);

  const moment = column.moments.at(count / 2);
  let keys = 0;
  let leaders = 0;
  for (let back: u32 = 0; back < min(REACH, moment); back++) {
    const other = columns.at(timeline.at(moment - 1 - back));
    store<u16>(SEEN + 2 * back, other.id);
    let first: u32 = 0;
    while (load<u16>(SEEN + 2 * first) != other.id) first++;
    if (first < back || other == column || other == subjects) continue;
    if (isKey(other) && keys++ < MOST_KEYS) sampled.consider(column, KEYED | flags, other, count);
    if (flags == DIFFERENCES && other.numbers > 0 && other.novelties > 1 && leaders++ < MOST_LEADERS)
      sampled.consider(column, FOLLOWS | flags, other, count);
  }
}

/** Whether a column's values vary, and yet recur. */
@inline function isKey(column: Column): bool {
  return column.novelties > 1 && 4 * column.novelties < 3 * column.values.length;
}
