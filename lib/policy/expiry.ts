import { expiryOf } from "../block/columns/row.js";
import type { Block } from "../log/blocks/block.js";
import type { Catalog } from "../log/state/catalog.js";
import type { Transaction } from "../log/write/transaction.js";

/** Removal by time: the stream's `maxAgeMs` and each message's `ttlMs`, whichever comes first. */
export class Expiry {
  readonly maxAgeMs: number;

  constructor(maxAgeMs: number) {
    this.maxAgeMs = maxAgeMs;
  }

  /** Nothing expires before this. */
  dueAt(catalog: Catalog): number {
    return catalog.messages === 0
      ? Number.POSITIVE_INFINITY
      : Math.min(catalog.oldestTime + this.maxAgeMs, catalog.nextExpiry);
  }

  async sweep(transaction: Transaction, now: number): Promise<void> {
    const { catalog } = transaction;
    if (catalog.oldestTime + this.maxAgeMs <= now) await this.#sweepByAge(transaction, now - this.maxAgeMs);
    if (catalog.nextExpiry > now) return;
    for (const block of catalog.blocks.filter(({ nextExpiry }) => nextExpiry <= now))
      await this.#sweepByTtl(transaction, block, now);
    transaction.afterCommit(() => catalog.retotal());
  }

  async #sweepByAge(transaction: Transaction, cutoff: number): Promise<void> {
    const { blocks } = transaction.catalog;
    let aged = 0;
    while (aged < blocks.length && blocks[aged].lastTime <= cutoff) aged++;
    if (aged > 0) await transaction.removeBelow(blocks[aged - 1].lastSeq + 1);
    let oldestTime = transaction.lastTime;
    await transaction.removeOldest(({ time }) => {
      oldestTime = time;
      return time <= cutoff;
    });
    transaction.afterCommit(() => {
      transaction.catalog.oldestTime = oldestTime;
    });
  }

  async #sweepByTtl(transaction: Transaction, block: Block, now: number): Promise<void> {
    const spans = block.lastSeq < transaction.floor ? [] : await block.spans();
    for (const span of spans.filter(({ nextExpiry }) => nextExpiry <= now)) {
      let soonest = Number.POSITIVE_INFINITY;
      await transaction.visit({ from: span.firstSeq, to: span.lastSeq }, (entry) => {
        if (expiryOf(entry) <= now) transaction.remove(entry, true);
        else soonest = Math.min(soonest, expiryOf(entry));
        return true;
      });
      transaction.afterCommit(() => {
        span.nextExpiry = soonest;
      });
    }
    // The active block may gain spans in this very commit.
    transaction.afterCommit(() => {
      const live = (block.sealed ? spans : (block.knownSpans() ?? [])).filter(
        ({ lastSeq }) => lastSeq >= transaction.floor,
      );
      block.nextExpiry = live.reduce((soonest, span) => Math.min(soonest, span.nextExpiry), Number.POSITIVE_INFINITY);
    });
  }
}
