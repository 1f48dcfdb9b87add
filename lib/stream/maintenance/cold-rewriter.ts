// Rewrites old blocks in a stream's cold compression, oldest first.

import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { lastArrivals } from "../../policy/arrival.js";
import type { Cold } from "../../policy/cold.js";
import type { StreamContext } from "../context.js";

/** A backlog of blocks is worked off in runs of about this length, so that expiry and compaction get their turns. */
const RUN_MS = 2000;

/** It records nothing: each block says how it is compressed, so the work goes on by itself after a restart. */
export class ColdRewriter {
  readonly #stream: StreamContext<WritableLog>;
  /** Under this policy, every block before the one that holds this sequence needs nothing more. */
  #progress: { cold: Cold; seq: number } | undefined;

  constructor(stream: StreamContext<WritableLog>) {
    this.#stream = stream;
  }

  /** When the next block is due. Timestamps never decrease, so that is the oldest one which is not cold yet. */
  get dueAt(): number {
    const { cold } = this.#stream.policies;
    const block = cold && this.#next(cold);
    return block ? this.#dueAt(cold, block) : Number.POSITIVE_INFINITY;
  }

  async run(): Promise<void> {
    const { log, closing } = this.#stream;
    const { clock } = log.env;
    for (const start = clock.now(); !closing.aborted && Math.abs(clock.now() - start) < RUN_MS; ) {
      const { cold } = this.#stream.policies;
      const block = cold && this.#next(cold);
      if (!block || this.#dueAt(cold, block) > clock.now()) return;
      await log.rewrite([block], { setting: cold.setting });
    }
  }

  /** A timestamp lies ahead of the arrival if the clock has gone back, which later blocks show. */
  #dueAt(cold: Cold, block: BlockView): number {
    const { catalog } = this.#stream.log;
    if (catalog.oldestSkewed === Number.POSITIVE_INFINITY) return cold.dueAt(block.lastTime);
    return cold.dueAt(lastArrivals(catalog.blocks.slice(catalog.positionOf(block.lastSeq)))[0]);
  }

  #next(cold: Cold): BlockView | undefined {
    const { catalog } = this.#stream.log;
    if (this.#progress?.cold !== cold) this.#progress = { cold, seq: 0 };
    for (let at = catalog.positionOf(this.#progress.seq); at < catalog.blocks.length - 1; at++) {
      const block = catalog.blocks[at];
      this.#progress.seq = block.firstSeq;
      // A damaged block waits for `repair`.
      if (block.messages > 0 && !cold.holds(block) && !block.hasLoss(catalog.floor)) return block;
    }
    return undefined;
  }
}
