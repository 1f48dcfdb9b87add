// Removal by time: the stream's `maxAgeMs` or a message's `ttlMs`, whichever runs out first. Both count from a
// message's arrival, which is its timestamp unless the clock had gone back.

import { arrivalOf, type Entry, expiryOf } from "../block/columns/row.js";
import type { Deadlines, Span } from "../block/span.js";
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
      : Math.min(Math.min(catalog.oldestTime, catalog.oldestSkewed) + this.maxAgeMs, catalog.nextExpiry);
  }

  async sweep(transaction: Transaction, now: number): Promise<void> {
    const { catalog } = transaction;
    const cutoffs: Deadlines = { nextExpiry: now, oldestSkewed: now - this.maxAgeMs };
    if (catalog.oldestTime + this.maxAgeMs <= now) await this.#sweepOldest(transaction, now - this.maxAgeMs);
    if (!isDue(catalog, cutoffs)) return;
    const swept = [];
    for (const block of catalog.blocksDueBy(cutoffs)) {
      const spans = block.lastSeq < transaction.floor ? [] : await block.spans();
      const next = new Map<Span, Deadlines>();
      for (const span of spans.filter((each) => isDue(each, cutoffs)))
        next.set(span, await this.#sweepSpan(transaction, span, cutoffs));
      swept.push({ block, spans, next });
    }
    transaction.tightenDeadlines(swept);
  }

  /** Timestamps never decrease, so the messages that are too old by their timestamps lie at the start of the log. */
  async #sweepOldest(transaction: Transaction, cutoff: number): Promise<void> {
    const { blocks } = transaction.catalog;
    let aged = 0;
    while (aged < blocks.length && blocks[aged].lastTime <= cutoff) aged++;
    if (aged > 0) await transaction.evictBelow(blocks[aged - 1].lastSeq + 1);
    let oldestTime = transaction.lastTime;
    await transaction.evictOldest(({ time }) => {
      oldestTime = time;
      return time <= cutoff;
    });
    transaction.tightenOldestTime(oldestTime);
  }

  /** Removes the messages of a span that expire out of order, and returns the deadlines of those that stay. */
  async #sweepSpan(transaction: Transaction, span: Span, cutoffs: Deadlines): Promise<Deadlines> {
    const next = { nextExpiry: Number.POSITIVE_INFINITY, oldestSkewed: Number.POSITIVE_INFINITY };
    await transaction.visit({ from: span.firstSeq, to: span.lastSeq }, (entry) => {
      const own = deadlinesOf(entry);
      if (isDue(own, cutoffs)) transaction.evict(entry, true);
      else {
        next.nextExpiry = Math.min(next.nextExpiry, own.nextExpiry);
        next.oldestSkewed = Math.min(next.oldestSkewed, own.oldestSkewed);
      }
      return true;
    });
    return next;
  }
}

function deadlinesOf(entry: Entry): Deadlines {
  return { nextExpiry: expiryOf(entry), oldestSkewed: entry.skewMs > 0 ? arrivalOf(entry) : Number.POSITIVE_INFINITY };
}

function isDue(deadlines: Readonly<Deadlines>, cutoffs: Deadlines): boolean {
  return deadlines.nextExpiry <= cutoffs.nextExpiry || deadlines.oldestSkewed <= cutoffs.oldestSkewed;
}
