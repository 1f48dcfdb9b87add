import { randomInt } from "node:crypto";

const LINE_FEED = 10;
/** A slot is a name's hash, its number plus one, and where it starts in the text. */
const SLOT = 4;

/**
 * Gives each distinct name a number, from 0. Sealing asks it about every message's subject, so it works on
 * bytes in a few flat arrays: a Map of strings was the largest cost of a seal.
 */
export class Numbering {
  count = 0;
  /** The names in order, each followed by a line feed. */
  #text = new Uint8Array(1024);
  #textLength = 0;
  #slots = new Int32Array(SLOT * 64);
  // Random, so that no choice of subjects makes them all collide.
  readonly #seed = randomInt(2 ** 30);

  /** The names joined by line feeds. */
  get text(): Uint8Array {
    return this.#text.subarray(0, Math.max(0, this.#textLength - 1));
  }

  numberOf(bytes: Uint8Array, start: number, end: number): number {
    let hash = this.#seed;
    for (let at = start; at < end; at++) hash = Math.imul(hash ^ bytes[at], 0x01000193);
    hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d);
    hash ^= hash >>> 15;

    const slots = this.#slots;
    const mask = slots.length - SLOT;
    let slot = hash & mask;
    for (; slots[slot + 1] !== 0; slot = (slot + SLOT) & mask) {
      if (slots[slot] === hash && this.#holds(slots[slot + 2], bytes, start, end)) return slots[slot + 1] - 1;
    }
    slots[slot] = hash;
    slots[slot + 1] = ++this.count;
    slots[slot + 2] = this.#textLength;
    this.#append(bytes, start, end);
    if (2 * SLOT * this.count > slots.length) this.#growSlots();
    return this.count - 1;
  }

  #holds(from: number, bytes: Uint8Array, start: number, end: number): boolean {
    const text = this.#text;
    for (let at = start; at < end; at++) if (text[from + at - start] !== bytes[at]) return false;
    return text[from + end - start] === LINE_FEED;
  }

  #append(bytes: Uint8Array, start: number, end: number): void {
    const from = this.#textLength;
    this.#textLength += end - start + 1;
    if (this.#textLength > this.#text.length) {
      const larger = new Uint8Array(4 * this.#textLength);
      larger.set(this.#text);
      this.#text = larger;
    }
    const text = this.#text;
    for (let at = start; at < end; at++) text[from + at - start] = bytes[at];
    text[this.#textLength - 1] = LINE_FEED;
  }

  #growSlots(): void {
    const old = this.#slots;
    const slots = new Int32Array(2 * old.length);
    const mask = slots.length - SLOT;
    for (let from = 0; from < old.length; from += SLOT) {
      if (old[from + 1] === 0) continue;
      let slot = old[from] & mask;
      while (slots[slot + 1] !== 0) slot = (slot + SLOT) & mask;
      for (let field = 0; field < 3; field++) slots[slot + field] = old[from + field];
    }
    this.#slots = slots;
  }
}
