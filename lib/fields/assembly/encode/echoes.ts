// Finds echoes: strings of a message that come again inside later ones, as a login does inside several URLs.

import { ALPHANUMERIC, classAt } from "../characters";
import { create, isSet, List } from "../memory";
import { ScannedValue } from "./columns";
import { areEqual } from "./interner";

const FEWEST_BYTES: usize = 4;
const MOST_BYTES: usize = 128;
const BUCKET_BITS: u32 = 8;
/** A bucket holds the number of the message that filled it, a count, and this many strings that start alike. */
const WAYS: u32 = 6;
const BUCKET_BYTES: u32 = 8 + 4 * WAYS;
const BUCKETS = memory.data(BUCKET_BYTES << BUCKET_BITS, 4);

/** An object that recurs is not scanned again, but this many of its strings are noted again. */
export const MOST_NOTES: u32 = 8;

let message: u32 = 0;
/** Every string that has been noted. */
export let notes = changetype<List<ScannedValue>>(0);

export function beginEchoes(): void {
  memory.fill(BUCKETS, 0, BUCKET_BYTES << BUCKET_BITS);
  message = 0;
  notes = create<List<ScannedValue>>();
}

export function forgetEchoes(): void {
  message++;
}

@inline function bucketOf(at: usize): usize {
  return BUCKETS + BUCKET_BYTES * ((load<u32>(at) * 0x9e3779b1) >> (32 - BUCKET_BITS));
}

@inline function countIn(bucket: usize): u32 {
  return load<u32>(bucket) == message ? load<u32>(bucket, 4) : 0;
}

export function noteForEchoes(value: ScannedValue): void {
  if (value.length < FEWEST_BYTES || value.length > MOST_BYTES || value.isNumber) return;
  notes.push(value);
  putInBucket(value);
}

export function noteAgain(object: ScannedValue): void {
  for (let at: u32 = 0; at < object.notes; at++) putInBucket(notes.at(object.firstNote + at));
}

@inline function putInBucket(value: ScannedValue): void {
  const bucket = bucketOf(value.start);
  const count = countIn(bucket);
  store<u32>(bucket, message);
  store<u32>(bucket, count + 1, 4);
  store<ScannedValue>(bucket + 4 * (count % WAYS), value, 8);
}

/** The longest string of this message that comes again at `at` and does not end within a word there, if any. */
@inline export function echoAt(at: usize, end: usize): ScannedValue {
  const bucket = bucketOf(at);
  let longest = changetype<ScannedValue>(0);
  for (let way = min(countIn(bucket), WAYS); way > 0; way--) {
    const value = load<ScannedValue>(bucket + 4 * way, 4);
    const after = at + value.length;
    if (after > end || (after < end && (classAt(after) & ALPHANUMERIC) != 0)) continue;
    if ((!isSet(longest) || value.length > longest.length) && areEqual(value.start, at, value.length)) longest = value;
  }
  return longest;
}
