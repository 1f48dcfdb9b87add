// Finds the blocks in which something is due, without looking at the blocks in which nothing is.

import type { Deadlines } from "../../block/span.js";
import { MinHeap } from "../../util/min-heap.js";
import type { Block } from "../blocks/block.js";

/** A min-heap of closed blocks by one of their deadlines. A closed block's deadlines can only rise. */
export class BlockHeap {
  readonly #field: keyof Deadlines;
  readonly #isListed: (block: Block) => boolean;
  /** A block's key is its deadline when it was last placed. The real one may have risen since. */
  readonly #heap = new MinHeap<Block>();

  /** `isListed` tells whether a block is still in the catalog. */
  constructor(field: keyof Deadlines, blocks: readonly Block[], isListed: (block: Block) => boolean) {
    this.#field = field;
    this.#isListed = isListed;
    for (const block of blocks) this.add(block);
  }

  /** This counts blocks that have left the catalog, until they reach the top. */
  get size(): number {
    return this.#heap.size;
  }

  add(block: Block): void {
    if (block[this.#field] < Number.POSITIVE_INFINITY) this.#heap.push(block[this.#field], block);
  }

  /** Returns the earliest deadline, or Infinity if no block has one. */
  earliest(): number {
    for (let block = this.#heap.at(0); block; block = this.#heap.at(0)) {
      const isListed = this.#isListed(block);
      if (isListed && this.#heap.firstKey === block[this.#field]) return block[this.#field];
      this.#heap.removeAt(0);
      if (isListed) this.add(block);
    }
    return Number.POSITIVE_INFINITY;
  }

  /** Returns the blocks whose deadline is at or before a time, in no order. */
  dueBy(time: number): Block[] {
    return this.#heap.upTo(time).filter((block) => block[this.#field] <= time && this.#isListed(block));
  }
}
