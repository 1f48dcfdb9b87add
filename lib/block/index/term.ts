// A term is what an index is searched for: a subject, the literal prefix of a wildcard filter, or a key.

import { type BloomFilters, BloomProbe } from "./bloom.js";

/** An index holds only this much of a key. Keys that agree this far share an entry, and the read tells them apart. */
export const INDEXED_KEY_BYTES = 128;

export class Term {
  readonly text: string;
  readonly bytes: Uint8Array;
  /** A prefix is whole tokens, each with its dot, and stands for every subject that starts with it. It may be empty. */
  readonly isPrefix: boolean;
  readonly #probe: BloomProbe;

  private constructor(text: string, bytes: Uint8Array, isPrefix: boolean) {
    this.text = text;
    this.bytes = bytes;
    this.isPrefix = isPrefix;
    this.#probe = new BloomProbe(bytes);
  }

  static subject(subject: string): Term {
    return new Term(subject, Buffer.from(subject), false);
  }

  static prefix(prefix: string): Term {
    return new Term(prefix, Buffer.from(prefix), true);
  }

  static key(key: string): Term {
    const bytes = Buffer.from(key);
    return new Term(key, bytes.length > INDEXED_KEY_BYTES ? bytes.subarray(0, INDEXED_KEY_BYTES) : bytes, false);
  }

  /** Has a bit for each of the filters, which is clear only if that filter's index has no entry for the term. */
  holdersAmong(filters: BloomFilters): number {
    return this.isPrefix && this.text === "" ? -1 : filters.holdersOf(this.#probe);
  }
}

/** How many leading bytes two terms have in common, given where each starts and ends. */
export function sharedBytes(
  bytes: Uint8Array,
  first: number,
  firstEnd: number,
  second: number,
  secondEnd: number,
): number {
  const most = Math.min(firstEnd - first, secondEnd - second);
  let shared = 0;
  while (shared < most && bytes[first + shared] === bytes[second + shared]) shared++;
  return shared;
}
