// The Bloom filter that lets an index answer "not here" without a read.
//
// It is a split-block filter: a term sets one bit in each 4-byte word of one 32-byte bucket, so a test touches a
// single cache line. The hashes are part of the format.

export const BUCKET_BYTES = 32;
// A lookup tests the filter of every block, so false positives must be rare: this gives about one in 2,500.
const BITS_A_TERM = 20;
const WORDS = 8;
const FNV_PRIME = 0x01000193;

/** The hash of no bytes. */
export const EMPTY_HASH = 0x811c9dc5 | 0;

/** Extends an FNV-1a hash by one byte, which lets a term's prefixes be hashed on the way to its end. */
export function hashByte(hash: number, byte: number): number {
  return Math.imul(hash ^ byte, FNV_PRIME);
}

/** Makes the filter of the terms that have these hashes. */
export function buildFilter(hashes: readonly number[]): Uint8Array {
  const buckets = Math.max(1, Math.ceil((hashes.length * BITS_A_TERM) / (8 * BUCKET_BYTES)));
  const filter = new Uint8Array(buckets * BUCKET_BYTES);
  for (const hash of hashes) {
    const mixed = mix(hash);
    const bucket = bucketOf(mixed, filter);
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
  readonly #mixed: number;
  readonly #bits: number;

  constructor(term: Uint8Array) {
    let hash = EMPTY_HASH;
    for (let at = 0; at < term.length; at++) hash = hashByte(hash, term[at]);
    this.#mixed = mix(hash);
    this.#bits = mix(this.#mixed);
  }

  /** False only if the term was not among those that the filter was built from. */
  mayBeIn(filter: Uint8Array): boolean {
    const bucket = bucketOf(this.#mixed, filter);
    let bits = this.#bits;
    let all = 1;
    // The loop has no early exit, so the processor can go on to the next filter while this one's bucket is loading.
    for (let word = 0; word < WORDS; word++) {
      all &= filter[bucket + 4 * word + (bits >>> 30)] >>> ((bits >>> 27) & 7);
      bits = nextBits(bits);
    }
    return all === 1;
  }
}

/** Returns the offset of the term's bucket. */
function bucketOf(mixed: number, filter: Uint8Array): number {
  return ((mixed >>> 1) % (filter.length >>> 5)) * BUCKET_BYTES;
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
