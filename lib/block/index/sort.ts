// Sorts the terms of an index by their bytes. It is a radix sort, since making strings of tens of thousands of subjects
// and comparing them would take a tenth of the time of a seal.

import type { Pacer } from "../../util/pacer.js";
import { sharedBytes } from "./term.js";

// A range this short is sorted by insertion, which costs less than counting.
const SHORT_RANGE = 8;
// The sort asks whether to pause each time that it has moved this many terms.
const TERMS_A_STEP = 4096;
const GROUPS = 257;

/** Terms that lie end to end, with one separating byte after each. `starts` also says where one more would start. */
export interface TermList {
  count: number;
  bytes: Uint8Array;
  starts: Int32Array;
}

/** Returns the numbers of the terms in sorted order. No two terms may be equal. */
export async function sortTerms(terms: TermList, pacer: Pacer): Promise<Int32Array> {
  const sort = new RadixSort(terms);
  while (!sort.isDone) await pacer.spend(8 * sort.step());
  return sort.order;
}

class RadixSort {
  readonly order: Int32Array;
  readonly #bytes: Uint8Array;
  readonly #starts: Int32Array;
  readonly #spare: Int32Array;
  /** For each place in the range being split: its term's next byte plus one, or 0 if the term has ended. */
  readonly #groups: Uint16Array;
  /** They are all 0 between splits. */
  readonly #counts = new Int32Array(GROUPS);
  /** No group outside these has a term of the range being split. */
  #lowest = 0;
  #highest = 0;
  /** Each range still to be sorted is three numbers: its start, its end, and how many bytes its terms share. */
  readonly #ranges: number[];

  constructor({ count, bytes, starts }: TermList) {
    this.#bytes = bytes;
    this.#starts = starts;
    this.#spare = new Int32Array(count);
    this.#groups = new Uint16Array(count);
    this.#ranges = [0, count, 0];
    this.order = new Int32Array(count);
    for (let at = 0; at < count; at++) this.order[at] = at;
  }

  get isDone(): boolean {
    return this.#ranges.length === 0;
  }

  /** Does some of the work, and returns how many terms it has moved. */
  step(): number {
    const ranges = this.#ranges;
    let moved = 0;
    while (ranges.length > 0 && moved < TERMS_A_STEP) {
      const depth = ranges.pop() as number;
      const to = ranges.pop() as number;
      const from = ranges.pop() as number;
      if (to - from <= SHORT_RANGE) this.#sortByInsertion(from, to, depth);
      else this.#split(from, to, this.#commonBytes(from, to, depth));
      moved += to - from;
    }
    return moved;
  }

  /** How many bytes all the terms of a range share, given that they share `known`. Subjects often share whole tokens. */
  #commonBytes(from: number, to: number, known: number): number {
    const { order } = this;
    const starts = this.#starts;
    const first = starts[order[from]];
    let common = starts[order[from] + 1] - 1 - first;
    for (let at = from + 1; at < to && common > known; at++) {
      const term = order[at];
      common =
        known + sharedBytes(this.#bytes, first + known, first + common, starts[term] + known, starts[term + 1] - 1);
    }
    return common;
  }

  /**
   * Orders a range by the byte at `depth`, and leaves each group of several terms to be sorted. Each long loop ends its
   * own function. The first range is so long that V8 compiles a loop before the code after it has ever run, and every
   * later call would then fall out of the compiled code there, at great cost.
   */
  #split(from: number, to: number, depth: number): void {
    this.#countGroups(from, to, depth);
    const counts = this.#counts;
    for (let group = this.#lowest, start = from; group <= this.#highest; group++) {
      const count = counts[group];
      if (count > 1) this.#ranges.push(start, start + count, depth + 1);
      counts[group] = start;
      start += count;
    }
    this.#moveToGroups(from, to);
    for (let group = this.#lowest; group <= this.#highest; group++) counts[group] = 0;
  }

  #countGroups(from: number, to: number, depth: number): void {
    this.#lowest = GROUPS;
    this.#highest = 0;
    for (let at = from; at < to; at++) {
      const term = this.order[at];
      const group = this.#groupOf(term, depth);
      this.#spare[at] = term;
      this.#groups[at] = group;
      this.#counts[group]++;
      this.#lowest = Math.min(this.#lowest, group);
      this.#highest = Math.max(this.#highest, group);
    }
  }

  /** By now, each count has become the place at which its group starts. */
  #moveToGroups(from: number, to: number): void {
    for (let at = from; at < to; at++) this.order[this.#counts[this.#groups[at]]++] = this.#spare[at];
  }

  #sortByInsertion(from: number, to: number, depth: number): void {
    const { order } = this;
    for (let next = from + 1; next < to; next++) {
      const term = order[next];
      let at = next;
      for (; at > from && this.#comesBefore(term, order[at - 1], depth); at--) order[at] = order[at - 1];
      order[at] = term;
    }
  }

  #comesBefore(first: number, second: number, from: number): boolean {
    for (let depth = from; ; depth++) {
      const a = this.#groupOf(first, depth);
      const b = this.#groupOf(second, depth);
      if (a !== b || a === 0) return a < b;
    }
  }

  #groupOf(term: number, depth: number): number {
    const at = this.#starts[term] + depth;
    return at < this.#starts[term + 1] - 1 ? this.#bytes[at] + 1 : 0;
  }
}
