// Adds up what a transaction removes, in all and from each block.

import type { Block } from "../blocks/block.js";
import type { Catalog } from "../state/catalog.js";
import type { Amount } from "../state/live-count.js";

export class RemovedTotals implements Amount {
  messages = 0;
  bytes = 0;
  /** The key is the block's first sequence, because a merge may replace the block itself before the commit. */
  byBlock = new Map<number, Amount>();
  readonly #catalog: Catalog;
  /** The catalog's revision when the keys were last brought into line with its blocks. */
  #revision: number;

  constructor(catalog: Catalog) {
    this.#catalog = catalog;
    this.#revision = catalog.revision;
  }

  add(block: Block, messages: number, bytes: number): void {
    this.#addTo(block, messages, bytes);
    this.messages += messages;
    this.bytes += bytes;
  }

  /** What has been removed from a block, or from those that were merged into it. */
  of(block: Block): Amount {
    if (this.#revision !== this.#catalog.revision) {
      const before = this.byBlock;
      this.byBlock = new Map();
      this.#revision = this.#catalog.revision;
      for (const [firstSeq, { messages, bytes }] of before)
        this.#addTo(this.#catalog.blockAt(firstSeq), messages, bytes);
    }
    let totals = this.byBlock.get(block.firstSeq);
    if (!totals) {
      totals = { messages: 0, bytes: 0 };
      this.byBlock.set(block.firstSeq, totals);
    }
    return totals;
  }

  #addTo(block: Block, messages: number, bytes: number): void {
    const totals = this.of(block);
    totals.messages += messages;
    totals.bytes += bytes;
  }
}
