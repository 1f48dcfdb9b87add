// Numbers the distinct terms of an index, in order of first appearance.

import { randomInt } from "node:crypto";
import { SubjectListWriter } from "../columns/subject-list-writer.js";

/** A slot is four numbers: a term's hash, its number plus one, where it starts in `names`, and its length. */
const SLOT = 4;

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
  readonly starts = [0];
  #slots = new Int32Array(SLOT * 64);

  numberOf(source: DataView, start: number, end: number): number {
    const hash = hashOf(source, start, end);
    const slots = this.#slots;
    const mask = slots.length - SLOT;
    let slot = hash & mask;
    for (; slots[slot + 1] !== 0; slot = (slot + SLOT) & mask) {
      if (slots[slot] === hash && slots[slot + 3] === end - start && this.#holds(slots[slot + 2], source, start, end))
        return slots[slot + 1] - 1;
    }
    slots[slot] = hash;
    slots[slot + 1] = ++this.count;
    slots[slot + 2] = this.names.length;
    slots[slot + 3] = end - start;
    this.names.copy(source, start, end);
    this.starts.push(this.names.length);
    if (2 * SLOT * this.count > slots.length) this.#growSlots();
    return this.count - 1;
  }

  #holds(from: number, source: DataView, start: number, end: number): boolean {
    const { bytes, words } = this.names;
    const shift = from - start;

    let at = start;
    for (; at + 4 <= end; at += 4) if (words.getInt32(at + shift, true) !== source.getInt32(at, true)) return false;
    for (; at < end; at++) if (bytes[at + shift] !== source.getUint8(at)) return false;
    return true;
  }

  #growSlots(): void {
    const old = this.#slots;
    const slots = new Int32Array((old.length < 65_536 ? 8 : 2) * old.length);
    const mask = slots.length - SLOT;
    for (let from = 0; from < old.length; from += SLOT) {
      if (old[from + 1] === 0) continue;
      let slot = old[from] & mask;
      while (slots[slot + 1] !== 0) slot = (slot + SLOT) & mask;
      for (let field = 0; field < SLOT; field++) slots[slot + field] = old[from + field];
    }
    this.#slots = slots;
  }
}

function hashOf(source: DataView, start: number, end: number): number {
  let hash = SEED;
  let at = start;
  for (; at + 4 <= end; at += 4) hash = mix(hash ^ source.getInt32(at, true));
  let rest = 0;
  for (; at < end; at++) rest = (rest << 8) | source.getUint8(at);
  return mix(hash ^ rest);
}

function mix(word: number): number {
  const once = Math.imul(word, FIRST_FACTOR);
  const twice = Math.imul(once ^ (once >>> 15), SECOND_FACTOR);
  return twice ^ (twice >>> 15);
}
