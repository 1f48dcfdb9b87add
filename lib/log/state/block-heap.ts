// Finds the blocks in which something is due, without looking at the blocks in which nothing is.

import type { Deadlines } from "../../block/span.js";
import type { Block } from "../blocks/block.js";

interface Node {
  /** The block's deadline when the node was last placed. The real one may have risen since. */
  time: number;
  block: Block;
}

/** A min-heap of closed blocks by one of their deadlines. A closed block's deadlines can only rise. */
export class BlockHeap {
  readonly #field: keyof Deadlines;
  readonly #isListed: (block: Block) => boolean;
  readonly #nodes: Node[];

  /** `isListed` tells whether a block is still in the catalog. */
  constructor(field: keyof Deadlines, blocks: readonly Block[], isListed: (block: Block) => boolean) {
    this.#field = field;
    this.#isListed = isListed;
    this.#nodes = [];
    for (const block of blocks) this.add(block);
  }

  /** This counts blocks that have left the catalog, until they reach the top. */
  get size(): number {
    return this.#nodes.length;
  }

  add(block: Block): void {
    const nodes = this.#nodes;
    const node = { time: block[this.#field], block };
    if (node.time === Number.POSITIVE_INFINITY) return;
    let at = nodes.length;
    for (; at > 0 && nodes[(at - 1) >> 1].time > node.time; at = (at - 1) >> 1) nodes[at] = nodes[(at - 1) >> 1];
    nodes[at] = node;
  }

  /** Returns the earliest deadline, or Infinity if no block has one. */
  earliest(): number {
    while (this.#nodes.length > 0) {
      const { time, block } = this.#nodes[0];
      const isListed = this.#isListed(block);
      if (isListed && time === block[this.#field]) return time;
      this.#removeTop();
      if (isListed) this.add(block);
    }
    return Number.POSITIVE_INFINITY;
  }

  /** Returns the blocks whose deadline is at or before a time, in no order. */
  dueBy(time: number): Block[] {
    const nodes = this.#nodes;
    const due: Block[] = [];
    const pending = [0];
    for (let at = pending.pop(); at !== undefined; at = pending.pop()) {
      if (at >= nodes.length || nodes[at].time > time) continue;
      const { block } = nodes[at];
      if (block[this.#field] <= time && this.#isListed(block)) due.push(block);
      pending.push(2 * at + 1, 2 * at + 2);
    }
    return due;
  }

  #removeTop(): void {
    const nodes = this.#nodes;
    const last = nodes.pop();
    if (!last || nodes.length === 0) return;
    let at = 0;
    for (let child = 1; child < nodes.length; child = 2 * at + 1) {
      if (child + 1 < nodes.length && nodes[child + 1].time < nodes[child].time) child++;
      if (nodes[child].time >= last.time) break;
      nodes[at] = nodes[child];
      at = child;
    }
    nodes[at] = last;
  }
}
