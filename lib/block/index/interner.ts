// Numbers the distinct terms of an index, in order of first appearance.

import { randomInt } from "node:crypto";
import { withRoom } from "../../util/typed-arrays.js";
import { SubjectListWriter } from "../columns/subject-list-writer.js";

/** A slot is two numbers: a term's hash, and its number plus one. */
const SLOT = 2;

// The hash is seeded at random, so that no choice of subjects makes them all collide.
const [SEED, FIRST_FACTOR, SECOND_FACTOR] = [0, 1, 2].map(() => randomInt(2 ** 29, 2 ** 30) | 1);

/**
 * Gives each distinct name a number, from 0. Sealing asks it about every message's subject, so it works on
 * four bytes at a time in a few flat arrays, at a fraction of the cost of a Map of strings.
 */
export class Interner {
  count = 0;
  /** The distinct names, in the order of their numbers. */
  readonly names = new SubjectListWriter();
  /** Where each term starts in `names`, and then where one more would. A key may hold a line feed itself. */
  starts: Int32Array = new Int32Array(16);
  /** Keeping this stops the engine from leaving out the reads that it sums. */
  prefetched = 0;
  #slots = new Int32Array(SLOT * 8);

  /** Writes the number of each name to `numbers`. `bounds` says where each starts and ends in `source`. */
  number(source: DataView, bounds: Int32Array, numbers: Int32Array): void {
    for (let at = 0; at < numbers.length; at++) numbers[at] = hashOf(source, bounds[2 * at], bounds[2 * at + 1]);
    this.#prefetch(numbers);
    for (let at = 0; at < numbers.length; at++)
      numbers[at] = this.#numberOf(numbers[at], source, bounds[2 * at], bounds[2 * at + 1]);
  }

  /**
   * Reads the memory that looking up these hashes will need. No branch depends on it here, so the processor waits for
   * many reads at once, where the lookups would wait for each in turn.
   */
  #prefetch(hashes: Int32Array): void {
    const slots = this.#slots;
    const { starts } = this;
    const { bytes } = this.names;
    let sum = 0;
    for (let at = 0; at < hashes.length; at++) {
      const entry = slots[(hashes[at] & (slots.length - SLOT)) + 1];
      sum ^= bytes[starts[entry - Number(entry > 0)]];
    }
    this.prefetched = sum;
  }

  #numberOf(hash: number, source: DataView, start: number, end: number): number {
    const slots = this.#slots;
    const mask = slots.length - SLOT;
    let slot = hash & mask;
    for (; slots[slot + 1] !== 0; slot = (slot + SLOT) & mask) {
      const term = slots[slot + 1] - 1;
      if (slots[slot] === hash && this.#holds(term, source, start, end)) return term;
    }
    const count = ++this.count;
    slots[slot] = hash;
    slots[slot + 1] = count;
    this.names.copy(source, start, end);
    if (count === this.starts.length) this.starts = withRoom(this.starts, count + 1);
    this.starts[count] = this.names.length;
    if (2 * SLOT * count > slots.length) this.#growSlots();
    return count - 1;
  }

  #holds(term: number, source: DataView, start: number, end: number): boolean {
    const { words } = this.names;
    const shift = this.starts[term] - start;
    if (this.starts[term + 1] - 1 !== end + shift) return false;
    let difference = lastWord(words, start + shift, end + shift) ^ lastWord(source, start, end);
    for (let at = start; at < end - 4; at += 4)
      difference |= words.getInt32(at + shift, true) ^ source.getInt32(at, true);
    return difference === 0;
  }

  #growSlots(): void {
    const old = this.#slots;
    const slots = new Int32Array((old.length < 65_536 ? 8 : 2) * old.length);
    const mask = slots.length - SLOT;
    for (let from = 0; from < old.length; from += SLOT) {
      if (old[from + 1] === 0) continue;
      let slot = old[from] & mask;
      while (slots[slot + 1] !== 0) slot = (slot + SLOT) & mask;
      slots[slot] = old[from];
      slots[slot + 1] = old[from + 1];
    }
    this.#slots = slots;
  }
}

function hashOf(source: DataView, start: number, end: number): number {
  let hash = Math.imul(SEED, end - start + 1);
  for (let at = start; at < end - 4; at += 4) hash = mix(hash ^ source.getInt32(at, true));
  return mix(hash ^ lastWord(source, start, end));
}

/** A name's last four bytes, or all if it has fewer. They may overlap the word before, which spares a loop over the rest. */
function lastWord(source: DataView, start: number, end: number): number {
  if (end - start >= 4) return source.getInt32(end - 4, true);
  let word = 0;
  for (let at = start; at < end; at++) word = (word << 8) | source.getUint8(at);
  return word;
}

function mix(word: number): number {
  const once = Math.imul(word, FIRST_FACTOR);
  const twice = Math.imul(once ^ (once >>> 15), SECOND_FACTOR);
  return twice ^ (twice >>> 15);
}
