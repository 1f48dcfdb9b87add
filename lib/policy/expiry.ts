// Removal by time: the stream's `maxAgeMs` or a message's `ttlMs`, whichever runs out first. Both count from a
// message's arrival, which is its timestamp unless the clock had gone back.

import type { Entry } from "../block/columns/row.js";
import type { Deadlines, Span } from "../block/span.js";
import type { CatalogView } from "../log/views.js";
import type { Transaction } from "../log/write/transaction.js";
import { type AddMarker, ExpiredSubjects } from "./expired-subjects.js";
import { removeWithOlderValues } from "./older-values.js";
import { sweepSpan } from "./span-sweep.js";

export class Expiry {
  readonly maxAgeMs: number;
  /** How long the tombstone lives that is left when a subject's newest message expires, if one is left. */
  readonly markerTtlMs: number | undefined;
  readonly #isCompacted: boolean;

  constructor(maxAgeMs: number, markerTtlMs: number | undefined, isCompacted: boolean) {
    this.#isCompacted = isCompacted;
    this.maxAgeMs = maxAgeMs;
    this.markerTtlMs = markerTtlMs;
  }

  /** Nothing expires before this. */
  dueAt(catalog: CatalogView): number {
    return catalog.messages === 0
      ? Number.POSITIVE_INFINITY
      : Math.min(Math.min(catalog.oldestTime, catalog.oldestSkewed) + this.maxAgeMs, catalog.nextExpiry);
  }

  /** Whether a read that only passed over expired messages could give a value that one of them had replaced. */
  mayUncoverValues(catalog: CatalogView, now: number): boolean {
    if (!this.#isCompacted || catalog.messages === 0) return false;
    return Math.min(catalog.nextExpiry, catalog.oldestSkewed + this.maxAgeMs) <= now;
  }

  /** With `addMarker`, a subject whose newest message has expired is emptied, and given a marker. */
  async sweep(transaction: Transaction, now: number, addMarker?: AddMarker): Promise<void> {
    const subjects = addMarker && new ExpiredSubjects(transaction, addMarker);
    const { catalog } = transaction;
    const cutoffs: Deadlines = { nextExpiry: now, oldestSkewed: now - this.maxAgeMs };
    const hasAged = catalog.oldestTime + this.maxAgeMs <= now;
    const oldestTime = hasAged ? await this.#sweepOldest(transaction, now - this.maxAgeMs, subjects) : undefined;
    const hasDueBlocks = isDue(catalog, cutoffs);
    const values: Entry[] = [];
    const expire = (entry: Entry): void => {
      if (subjects) subjects.add(entry);
      else if (this.#isCompacted) values.push(entry);
      else transaction.evict(entry, true);
    };
    const swept = [];
    for (const block of hasDueBlocks ? catalog.blocksDueBy(cutoffs) : []) {
      const spans = block.lastSeq < transaction.floor ? [] : await block.spans();
      const next = new Map<Span, Deadlines>();
      for (const span of spans.filter((each) => isDue(each, cutoffs)))
        next.set(span, await sweepSpan(transaction, span, cutoffs, expire));
      swept.push({ block, spans, next });
    }
    await subjects?.finish();
    await removeWithOlderValues(transaction, values, (entry, isOlderValue) => transaction.evict(entry, !isOlderValue));
    if (oldestTime !== undefined) transaction.tightenOldestTime(oldestTime);
    if (hasDueBlocks) transaction.tightenDeadlines(swept);
  }

  /**
   * Timestamps never decrease, so the messages that are too old by their timestamps lie at the start of the log.
   * Returns a time that no message left is older than.
   */
  async #sweepOldest(transaction: Transaction, cutoff: number, subjects: ExpiredSubjects | undefined): Promise<number> {
    let oldestTime = transaction.lastTime;
    const isTooOld = ({ time }: Entry): boolean => {
      oldestTime = time;
      return time <= cutoff;
    };
    if (subjects) {
      await transaction.visit({}, (entry) => {
        if (entry.time <= cutoff) subjects.add(entry);
        return isTooOld(entry);
      });
      return oldestTime;
    }
    const { blocks } = transaction.catalog;
    let aged = 0;
    while (aged < blocks.length && blocks[aged].lastTime <= cutoff) aged++;
    if (aged > 0) await transaction.evictBelow(blocks[aged - 1].lastSeq + 1);
    await transaction.evictOldest(isTooOld);
    return oldestTime;
  }
}

function isDue(deadlines: Readonly<Deadlines>, cutoffs: Deadlines): boolean {
  return deadlines.nextExpiry <= cutoffs.nextExpiry || deadlines.oldestSkewed <= cutoffs.oldestSkewed;
}
