// Passes over the blocks whose Bloom filters show that they hold no match for a query.

import type { Pacer } from "../util/pacer.js";
import type { Block } from "./blocks/block.js";
import type { BlockFilter } from "./blocks/block-filter.js";
import type { Query } from "./query.js";

export class BlockSearch {
  readonly #query: Query;
  /** The first filter that was tested and is due for merging. */
  #due: BlockFilter | undefined;

  constructor(query: Query) {
    this.#query = query;
  }

  /** The first position from `start` on whose block may hold a match. It is `end`, which is not tested, if none may. */
  first(blocks: readonly Block[], start: number, end: number, step: 1 | -1): number {
    let at = start;
    while (at !== end && this.#rulesOut(blocks[at])) at += step;
    return at;
  }

  /** Merges filters for the sake of later searches, if this one has found that due. It then returns a promise. */
  finish(blocks: readonly Block[], pacer: Pacer): Promise<void> | undefined {
    const due = this.#due;
    if (!due) return undefined;
    const isOfKeys = blocks.some(({ keyFilter }) => keyFilter === due);
    return due.mergeWith(
      blocks.map((block) => (isOfKeys ? block.keyFilter : block.subjectFilter)),
      pacer,
    );
  }

  #rulesOut(block: Block): boolean {
    const { key, subjects } = this.#query;
    if (key && this.#noting(block.keyFilter).lacks(key)) return true;
    for (let at = 0; at < subjects.length; at++)
      if (!this.#noting(block.subjectFilter).lacks(subjects[at])) return block.lastSeq < block.firstSeq;
    return subjects.length > 0 || block.lastSeq < block.firstSeq;
  }

  #noting(filter: BlockFilter): BlockFilter {
    if (filter.isDueForMerging) this.#due ??= filter;
    return filter;
  }
}
