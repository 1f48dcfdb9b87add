// The Bloom filter that lets an index answer "not here" without a read.
//
// It is a split-block filter: a term sets one bit in each 4-byte word of one 32-byte bucket, so a test of one filter
// touches a single cache line. The hashes are part of the format.

import type { Pacer } from "../../util/pacer.js";

export const BUCKET_BYTES = 32;
/** A test reads one bit of each filter as a 32-bit word, in which the first of those bits may lie 7 bits in. */
export const MOST_MERGED_FILTERS = 24;
// A lookup tests the filter of every block, so false positives must be rare: this gives about one in 2,500.
const BITS_A_TERM = 20;
// This gives about one in 200, and each costs far less than the large chunk that a lookup in cold blocks ends with.
const COLD_BITS_A_TERM = 12;
const WORDS = 8;
const FNV_PRIME = 0x01000193;

/** The hash of no bytes. */
export const EMPTY_HASH = 0x811c9dc5 | 0;

/** Extends an FNV-1a hash by one byte, which lets a term's prefixes be hashed on the way to its end. */
export function hashByte(hash: number, byte: number): number {
  return Math.imul(hash ^ byte, FNV_PRIME);
}

/** Makes the filter of the terms that have these hashes. */
export function buildFilter(hashes: readonly number[], isCold = false): Uint8Array {
  const size = hashes.length * (isCold ? COLD_BITS_A_TERM : BITS_A_TERM);
  const buckets = roundedSize(Math.max(1, Math.ceil(size / (8 * BUCKET_BYTES))));
  const filter = new Uint8Array(buckets * BUCKET_BYTES);
  for (const hash of hashes) {
    const mixed = mix(hash);
    const bucket = bucketOf(mixed, buckets);
    let bits = mix(mixed);
    for (let word = 0; word < WORDS; word++) {
      filter[bucket + 4 * word + (bits >>> 30)] |= 1 << ((bits >>> 27) & 7);
      bits = nextBits(bits);
    }
  }
  return filter;
}

/** One term, ready to be tested against many filters. */
export class BloomProbe {
  readonly mixed: number;
  /** The term's bits in its bucket follow from this. */
  readonly bits: number;

  constructor(term: Uint8Array) {
    let hash = EMPTY_HASH;
    for (let at = 0; at < term.length; at++) hash = hashByte(hash, term[at]);
    this.mixed = mix(hash);
    this.bits = mix(this.mixed);
  }
}

/**
 * One or more filters of the same size, bit-sliced: the first bit of each, then the second bit of each, and so on. So
 * testing them all takes the same eight reads as testing one, and a single filter is just its stored bytes.
 */
export class BloomFilters {
  readonly count: number;
  /** The size of each filter. */
  readonly bytes: number;
  readonly #bits: DataView;
  readonly #lastWordAt: number;
  /** A search asks the same question for each block whose filter is here. */
  #lastProbe: BloomProbe | undefined;
  #lastHolders = 0;

  constructor(bits: Uint8Array, count = 1) {
    this.count = count;
    this.bytes = (bits.length / count) | 0;
    this.#bits = new DataView(bits.buffer, bits.byteOffset, bits.length);
    this.#lastWordAt = bits.length - 4;
  }

  /** Puts together single filters of one size, of which there may be up to `MOST_MERGED_FILTERS`. */
  static async merge(filters: readonly BloomFilters[], pacer: Pacer): Promise<BloomFilters> {
    const merged = new Uint8Array(filters.length * filters[0].bytes);
    for (const [place, filter] of filters.entries()) {
      filter.#spreadInto(merged, filters.length, place);
      await pacer.spend(4 * filter.bytes);
    }
    return new BloomFilters(merged, filters.length);
  }

  /** The bytes of memory that it holds. */
  get weight(): number {
    return 300 + this.#bits.buffer.byteLength;
  }

  /** Has bit `n` set if filter `n` may hold the term. The bits past the last filter's mean nothing. */
  holdersOf(probe: BloomProbe): number {
    if (probe !== this.#lastProbe) {
      this.#lastHolders = this.#test(probe);
      this.#lastProbe = probe;
    }
    return this.#lastHolders;
  }

  #test({ mixed, bits: firstBits }: BloomProbe): number {
    const bucket = 8 * bucketOf(mixed, (this.bytes / BUCKET_BYTES) | 0);
    let holders = (1 << MOST_MERGED_FILTERS) - 1;
    // No branch depends on what is read, so the processor waits for all eight words at once.
    for (let word = 0, bits = firstBits; word < WORDS; word++, bits = nextBits(bits)) {
      const position = (bucket + 32 * word + (bits >>> 27)) * this.count;
      const at = Math.min(position >>> 3, this.#lastWordAt);
      holders &= this.#bits.getInt32(at, true) >> (position - 8 * at);
    }
    return holders;
  }

  #spreadInto(merged: Uint8Array, count: number, place: number): void {
    const bits = this.#bits;
    for (let at = 0; at < this.bytes; at += 4) {
      for (let word = bits.getInt32(at, true); word !== 0; word &= (word - 1) | 0) {
        const position = (8 * at + 31 - Math.clz32(word & ~(word - 1))) * count + place;
        merged[position >>> 3] |= 1 << (position & 7);
      }
    }
  }
}

/** Keeps three significant bits, so that blocks with about as many terms have filters of one size, which can be merged. */
function roundedSize(buckets: number): number {
  const step = 2 ** Math.max(0, 29 - Math.clz32(buckets));
  return Math.round(buckets / step) * step;
}

/** Returns the offset of the term's bucket. */
function bucketOf(mixed: number, buckets: number): number {
  return ((mixed >>> 1) % buckets) * BUCKET_BYTES;
}

function nextBits(bits: number): number {
  return Math.imul(bits, 0x9e3779b1);
}

/** MurmurHash3's finaliser, which makes every bit depend on all the others. */
function mix(hash: number): number {
  const once = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}
