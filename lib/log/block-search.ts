// Passes over the blocks whose Bloom filters show that they hold no match for a query.
//
// Testing a filter is mostly a wait for memory, and a lookup tests that of every block. So the filters of several blocks
// are tested together, in a loop so short that the processor overlaps the waits.

import type { BloomFilter } from "../block/index/bloom.js";
import type { Block } from "./blocks/block.js";
import type { Query } from "./query.js";

// A batch starts with one block, as a search often ends in its first, and grows to the bits that a small integer has.
const BATCH_GROWTH = 6;
const MOST_BATCH_BLOCKS = 30;

// A batch is tested without waiting, so one array serves every search.
const filters = new Array<BloomFilter | undefined>(MOST_BATCH_BLOCKS).fill(undefined);

export class BlockSearch {
  readonly #query: Query;
  readonly #step: 1 | -1;
  /** The blocks that were last tested, where the first of them stood, and a bit for each that lacks the query's term. */
  #batch: Block[] = [];
  #batchAt = 0;
  #lacking = 0;

  constructor(query: Query, step: 1 | -1) {
    this.#query = query;
    this.#step = step;
  }

  /** The first block that may hold a match, from position `start` up to but not including `end`. */
  first(blocks: readonly Block[], start: number, end: number): Block | undefined {
    const step = this.#step;
    for (let at = start; at !== end; at += step) {
      const block = blocks[at];
      let place = (at - this.#batchAt) * step;
      // The catalog may have changed since the batch was tested, but what was found of a block stays true.
      if (place < 0 || place >= this.#batch.length || this.#batch[place] !== block) {
        this.#testBatch(blocks, at, (end - at) * step);
        place = 0;
      }
      if (((this.#lacking >> place) & 1) === 1) continue;
      if (!block.rulesOut(this.#query) && block.lastSeq >= block.firstSeq) return block;
    }
    return undefined;
  }

  #testBatch(blocks: readonly Block[], start: number, left: number): void {
    const query = this.#query;
    const { term } = query;
    const count = Math.min(left, MOST_BATCH_BLOCKS, BATCH_GROWTH * this.#batch.length || 1);
    const batch = new Array<Block>(count);
    for (let place = 0; place < count; place++) {
      batch[place] = blocks[start + place * this.#step];
      filters[place] = batch[place].filterFor(query);
    }
    this.#batch = batch;
    this.#batchAt = start;
    this.#lacking = term ? term.absentFrom(filters, count) : 0;
    // The cache must be able to free the filters.
    filters.fill(undefined);
  }
}
