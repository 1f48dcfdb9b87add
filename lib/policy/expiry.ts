import { expiryOf } from "../block/row.js";
import type { Block } from "../log/block.js";
import type { Catalog } from "../log/catalog.js";
import type { Draft } from "../log/draft.js";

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

  async sweep(draft: Draft, now: number): Promise<void> {
    const { catalog } = draft;
    if (catalog.oldestTime + this.maxAgeMs <= now) await this.#sweepByAge(draft, now - this.maxAgeMs);
    if (catalog.nextExpiry > now) return;
    for (const block of catalog.blocks.filter(({ nextExpiry }) => nextExpiry <= now))
      await this.#sweepByTtl(draft, block, now);
    draft.afterCommit(() => catalog.retotal());
  }

  async #sweepByAge(draft: Draft, cutoff: number): Promise<void> {
    const { blocks } = draft.catalog;
    let aged = 0;
    while (aged < blocks.length && blocks[aged].lastTime <= cutoff) aged++;
    if (aged > 0) await draft.removeBelow(blocks[aged - 1].lastSeq + 1);
    let oldestTime = draft.lastTime;
    await draft.removeOldest(({ time }) => {
      oldestTime = time;
      return time <= cutoff;
    });
    draft.afterCommit(() => {
      draft.catalog.oldestTime = oldestTime;
    });
  }

  async #sweepByTtl(draft: Draft, block: Block, now: number): Promise<void> {
    const spans = block.lastSeq < draft.floor ? [] : await block.spans();
    for (const span of spans.filter(({ nextExpiry }) => nextExpiry <= now)) {
      let soonest = Number.POSITIVE_INFINITY;
      await draft.visit({ from: span.firstSeq, to: span.lastSeq }, (entry) => {
        if (expiryOf(entry) <= now) draft.remove(entry, true);
        else soonest = Math.min(soonest, expiryOf(entry));
        return true;
      });
      draft.afterCommit(() => {
        span.nextExpiry = soonest;
      });
    }
    // The active block may gain spans in this very commit.
    draft.afterCommit(() => {
      const live = (block.sealed ? spans : (block.knownSpans() ?? [])).filter(({ lastSeq }) => lastSeq >= draft.floor);
      block.nextExpiry = live.reduce((soonest, span) => Math.min(soonest, span.nextExpiry), Number.POSITIVE_INFINITY);
    });
  }
}
