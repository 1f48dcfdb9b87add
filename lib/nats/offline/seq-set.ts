const WORD_BITS = 32;

/** A set of sequences that costs about a byte each where they lie close together. */
export class SeqSet {
  readonly #words = new Map<number, number>();

  add(seq: number): void {
    const word = Math.floor(seq / WORD_BITS);
    this.#words.set(word, (this.#words.get(word) ?? 0) | (1 << (seq % WORD_BITS)));
  }

  has(seq: number): boolean {
    return ((this.#words.get(Math.floor(seq / WORD_BITS)) ?? 0) & (1 << (seq % WORD_BITS))) !== 0;
  }
}
