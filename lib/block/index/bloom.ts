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
    const bucket = bucketOf(mixed, buckets);
    let bits = mix(mixed);
    for (let word = 0; word < WORDS; word++) {
      filter[bucket + 4 * word + (bits >>> 30)] |= 1 << ((bits >>> 27) & 7);
      bits = nextBits(bits);
    }
  }
  return filter;
}

/** A filter as it is tested: a word at a time. */
export class BloomFilter {
  readonly words: DataView;
  readonly buckets: number;

  constructor(bytes: Uint8Array) {
    this.words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.buckets = (bytes.length / BUCKET_BYTES) | 0;
  }
}

/** One term, ready to be tested against many filters. */
export class BloomProbe {
  readonly #mixed: number;
  /** The bit that the term sets in each word of its bucket. */
  readonly #masks = [0, 0, 0, 0, 0, 0, 0, 0];

  constructor(term: Uint8Array) {
    let hash = EMPTY_HASH;
    for (let at = 0; at < term.length; at++) hash = hashByte(hash, term[at]);
    this.#mixed = mix(hash);
    for (let word = 0, bits = mix(this.#mixed); word < WORDS; word++, bits = nextBits(bits))
      this.#masks[word] = 1 << (bits >>> 27);
  }

  /** False only if the term was not among those that the filter was built from. */
  mayBeIn({ words, buckets }: BloomFilter): boolean {
    const at = bucketOf(this.#mixed, buckets);
    const masks = this.#masks;
    for (let word = 0; word < WORDS; word++)
      if ((masks[word] & words.getInt32(at + 4 * word, true)) === 0) return false;
    return true;
  }

  /**
   * A first test of up to 30 filters, which returns a bit for each that surely lacks the term. It tests only three
   * words, which rule out nearly every absent term, and no branch depends on them.
   */
  absentFrom(filters: readonly (BloomFilter | undefined)[], count: number): number {
    const mixed = this.#mixed;
    const masks = this.#masks;
    const first = masks[0];
    const second = masks[1];
    const third = masks[2];
    let absent = 0;
    for (let place = 0; place < count; place++) {
      const filter = filters[place];
      if (filter === undefined) continue;
      const { words } = filter;
      const at = bucketOf(mixed, filter.buckets);
      const missing =
        (first & ~words.getInt32(at, true)) |
        (second & ~words.getInt32(at + 4, true)) |
        (third & ~words.getInt32(at + 8, true));
      absent |= ((missing | -missing) >>> 31) << place;
    }
    return absent;
  }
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
