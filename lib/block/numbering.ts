/**
 * Gives each distinct string a number, from 0. It stands in for a Map where sealing meets every message's subject:
 * those are slices of a longer string, which a Map hashes and compares several times more slowly.
 */
export class Numbering {
  readonly names: string[] = [];
  /** Open addressing. A slot is a hash, then a number plus one. */
  #slots = new Int32Array(2 * 64);
  /** The names' characters end to end, and where each name ends. */
  #characters = new Uint16Array(1024);
  readonly #ends: number[] = [0];
  // Random, so that no choice of subjects makes them all collide.
  readonly #seed = (Math.random() * 2 ** 32) | 0;

  numberOf(name: string): number {
    const start = this.#ends[this.names.length];
    const { length } = name;
    if (start + length > this.#characters.length) this.#growCharacters(start + length);
    // It is copied to where it would go, and compared from there.
    const characters = this.#characters;
    let hash = this.#seed;
    for (let at = 0; at < length; at++) {
      const character = name.charCodeAt(at);
      characters[start + at] = character;
      hash = Math.imul(hash ^ character, 0x01000193);
    }
    hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d);
    hash ^= hash >>> 15;

    const slots = this.#slots;
    const mask = slots.length - 2;
    let slot = hash & mask;
    for (; slots[slot + 1] !== 0; slot = (slot + 2) & mask) {
      if (slots[slot] === hash && this.#holds(slots[slot + 1] - 1, start, length)) return slots[slot + 1] - 1;
    }
    slots[slot] = hash;
    slots[slot + 1] = this.names.push(name);
    this.#ends.push(start + length);
    if (4 * this.names.length > slots.length) this.#growSlots();
    return this.names.length - 1;
  }

  #holds(number: number, start: number, length: number): boolean {
    const [characters, from] = [this.#characters, this.#ends[number]];
    if (this.#ends[number + 1] - from !== length) return false;
    for (let at = 0; at < length; at++) if (characters[from + at] !== characters[start + at]) return false;
    return true;
  }

  #growCharacters(least: number): void {
    const larger = new Uint16Array(2 * least);
    larger.set(this.#characters);
    this.#characters = larger;
  }

  #growSlots(): void {
    const old = this.#slots;
    const slots = new Int32Array(4 * old.length);
    const mask = slots.length - 2;
    for (let from = 0; from < old.length; from += 2) {
      if (old[from + 1] === 0) continue;
      let slot = old[from] & mask;
      while (slots[slot + 1] !== 0) slot = (slot + 2) & mask;
      slots[slot] = old[from];
      slots[slot + 1] = old[from + 1];
    }
    this.#slots = slots;
  }
}
