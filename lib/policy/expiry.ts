// Removal by time: the stream's `maxAgeMs` or a message's `ttlMs`, whichever runs out first.

import { expiryOf } from "../block/columns/row.js";
import type { Span } from "../block/span.js";
import type { CatalogView } from "../log/views.js";
import type { Transaction } from "../log/write/transaction.js";

export class Expiry {
  readonly maxAgeMs: number;

  constructor(maxAgeMs: number) {
    this.maxAgeMs = maxAgeMs;
  }

  /** Nothing expires before this. */
  dueAt(catalog: CatalogView): number {
    return catalog.messages === 0
      ? Number.POSITIVE_INFINITY
      : Math.min(catalog.oldestTime + this.maxAgeMs, catalog.nextExpiry);
  }

  async sweep(transaction: Transaction, now: number): Promise<void> {
    const { catalog } = transaction;
    if (catalog.oldestTime + this.maxAgeMs <= now) await this.#sweepByAge(transaction, now - this.maxAgeMs);
    if (catalog.nextExpiry > now) return;
    const swept = [];
    for (const block of catalog.blocks.filter(({ nextExpiry }) => nextExpiry <= now)) {
      const spans = block.lastSeq < transaction.floor ? [] : await block.spans();
      swept.push({ block, spans, soonest: await this.#sweepByTtl(transaction, spans, now) });
    }
    transaction.tightenExpiry(swept);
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
    transaction.tightenOldestTime(oldestTime);
  }

  /** Returns, for each span that it has read, when the next of its messages expires. */
  async #sweepByTtl(transaction: Transaction, spans: readonly Span[], now: number): Promise<Map<Span, number>> {
    const swept = new Map<Span, number>();
    for (const span of spans.filter(({ nextExpiry }) => nextExpiry <= now)) {
      let soonest = Number.POSITIVE_INFINITY;
      await transaction.visit({ from: span.firstSeq, to: span.lastSeq }, (entry) => {
        if (expiryOf(entry) <= now) transaction.remove(entry, true);
        else soonest = Math.min(soonest, expiryOf(entry));
        return true;
      });
      swept.set(span, soonest);
    }
    return swept;
  }
}
