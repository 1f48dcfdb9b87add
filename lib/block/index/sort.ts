// Sorts the terms of an index by their bytes. It is a radix sort, since making strings of tens of thousands of subjects
// and comparing them would take a tenth of the time of a seal.

import type { Pacer } from "../../util/pacer.js";
import { sharedBytes } from "./term.js";

// A range this short is sorted by insertion, which costs less than clearing the counts.
const SHORT_RANGE = 16;

/** Terms that lie end to end, with one separating byte after each. `starts` has one more entry than there are terms. */
export interface TermList {
  bytes: Uint8Array;
  starts: readonly number[];
}

/** Returns the numbers of the terms in sorted order. No two terms may be equal. */
export async function sortTerms(terms: TermList, pacer: Pacer): Promise<Int32Array> {
  const order = new Int32Array(terms.starts.length - 1);
  for (let at = 0; at < order.length; at++) order[at] = at;
  const [spare, counts] = [new Int32Array(order.length), new Int32Array(258)];
  // Each range still to be sorted is three numbers: its start, its end, and how many bytes its terms share.
  const ranges = [0, order.length, 0];
  while (ranges.length > 0) {
    const [from, to, known] = ranges.splice(-3);
    const depth = to - from <= SHORT_RANGE ? known : commonBytes(terms, order, from, to, known);
    if (to - from <= SHORT_RANGE) sortByInsertion(terms, order, from, to, depth);
    else {
      distribute(terms, order, spare, counts, from, to, depth);
      // Group 0 holds the one term, if any, that ends at this depth.
      for (let group = 1; group <= 256; group++) {
        if (counts[group] - counts[group - 1] > 1) ranges.push(counts[group - 1], counts[group], depth + 1);
      }
    }
    const pause = pacer.spend(8 * (to - from));
    if (pause) await pause;
  }
  return order;
}

/** How many bytes all the terms of a range share, given that they share `known`. Subjects often share whole tokens. */
function commonBytes({ bytes, starts }: TermList, order: Int32Array, from: number, to: number, known: number): number {
  const first = starts[order[from]] + known;
  let more = starts[order[from] + 1] - 1 - first;
  for (let at = from + 1; at < to && more > 0; at++)
    more = sharedBytes(bytes, first, first + more, starts[order[at]] + known, starts[order[at] + 1] - 1);
  return known + more;
}

/** The byte of a term at a depth, plus one, or 0 past the term's end. */
function groupOf({ bytes, starts }: TermList, term: number, depth: number): number {
  const at = starts[term] + depth;
  return at < starts[term + 1] - 1 ? bytes[at] + 1 : 0;
}

/** Orders a range by the byte at `depth`, and leaves in `counts` the position at which each group ends. */
function distribute(
  terms: TermList,
  order: Int32Array,
  spare: Int32Array,
  counts: Int32Array,
  from: number,
  to: number,
  depth: number,
): void {
  counts.fill(0);
  for (let at = from; at < to; at++) counts[groupOf(terms, order[at], depth) + 1]++;
  counts[0] = from;
  for (let group = 1; group < counts.length; group++) counts[group] += counts[group - 1];
  for (let at = from; at < to; at++) spare[counts[groupOf(terms, order[at], depth)]++] = order[at];
  for (let at = from; at < to; at++) order[at] = spare[at];
}

function sortByInsertion(terms: TermList, order: Int32Array, from: number, to: number, depth: number): void {
  for (let next = from + 1; next < to; next++) {
    const term = order[next];
    let at = next;
    for (; at > from && comesBefore(terms, term, order[at - 1], depth); at--) order[at] = order[at - 1];
    order[at] = term;
  }
}

function comesBefore(terms: TermList, first: number, second: number, from: number): boolean {
  for (let depth = from; ; depth++) {
    const a = groupOf(terms, first, depth);
    const b = groupOf(terms, second, depth);
    if (a !== b || a === 0) return a < b;
  }
}
