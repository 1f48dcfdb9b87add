// Finds what was made before for the same bytes.

import { allocate, create, isSet } from "../memory";

/** A search gives up after this many entries, so that no input makes it slow. A miss only costs room. */
const MOST_PROBES = 16;

export function hashOf(start: usize, end: usize, seed: u32): u32 {
  let hash = <u64>seed + ((<u64>(end - start)) << 32);
  for (; start + 8 <= end; start += 8) hash = rotl<u64>((hash ^ load<u64>(start)) * 0x9e3779b97f4a7c15, 29);
  const rest = load<u64>(start) & ((<u64>1 << (8 * <u64>(end - start))) - 1);
  return <u32>((rotl<u64>((hash ^ rest) * 0x9e3779b97f4a7c15, 29) * 0x9e3779b97f4a7c15) >> 32);
}

export function areEqual(a: usize, b: usize, length: usize): bool {
  for (let at: usize = 0; at < length; at += 16) {
    const differing = i8x16.bitmask(i8x16.ne(v128.load(a + at), v128.load(b + at)));
    if (differing != 0) return at + ctz(differing) >= length;
  }
  return true;
}

/** A hash table of items that have the fields `hash`, `start`, `length` and `next`. */
@unmanaged export class Interner<T> {
  buckets: usize;
  mask: u32;

  static sized<T>(items: u32): Interner<T> {
    const interner = create<Interner<T>>();
    interner.mask = <u32>-1 >> clz(items | 255);
    interner.buckets = allocate(4 * (interner.mask + 1));
    return interner;
  }

  @inline find(hash: u32, start: usize, length: usize): T {
    let item = load<T>(this.buckets + 4 * (hash & this.mask));
    for (let probes = 0; isSet(item) && probes < MOST_PROBES; probes++, item = item.next)
      if (item.hash == hash && item.length == length && areEqual(item.start, start, length)) return item;
    return changetype<T>(0);
  }

  @inline add(item: T, hash: u32, start: usize, length: usize): void {
    const bucket = this.buckets + 4 * (hash & this.mask);
    item.hash = hash;
    item.start = start;
    item.length = length;
    item.next = load<T>(bucket);
    store<T>(bucket, item);
  }
}
