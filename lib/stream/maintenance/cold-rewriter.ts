// Rewrites old blocks in a stream's cold compression, oldest first.

import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { lastArrivals } from "../../policy/arrival.js";
import type { Cold } from "../../policy/cold.js";
import { coldWeight } from "../../policy/reclamation.js";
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

  /** Returns whether any block went cold. */
  async run(): Promise<boolean> {
    const { log, closing } = this.#stream;
    const { clock } = log.env;
    let rewrote = false;
    for (const start = clock.now(); !closing.aborted && Math.abs(clock.now() - start) < RUN_MS; ) {
      const { cold } = this.#stream.policies;
      const block = cold && this.#next(cold);
      if (!block || this.#dueAt(cold, block) > clock.now()) break;
      if (await log.rewrite(this.#groupFrom(block, cold), { setting: cold.setting })) rewrote = true;
    }
    return rewrote;
  }

  /** Small blocks that are due together go cold as one, since a merge afterwards would encode them a second time. */
  #groupFrom(first: BlockView, cold: Cold): BlockView[] {
    const { log, policies } = this.#stream;
    const { catalog } = log;
    const group: BlockView[] = [];
    let room = policies.blockSize;
    for (let at = catalog.positionOf(first.lastSeq); at < catalog.blocks.length - 1; at++) {
      const block = catalog.blocks[at];
      const weight = Math.max(coldWeight(block, policies.blockSize), block.fileBytes);
      if (weight > room || block.totalsAreStale || !this.#needs(cold, block)) break;
      if (this.#dueAt(cold, block) > log.env.clock.now()) break;
      group.push(block);
      room -= weight;
    }
    return group[0] === first ? group : [first];
  }

  /** A damaged block waits for `repair`. */
  #needs(cold: Cold, block: BlockView): boolean {
    return block.messages > 0 && !cold.holds(block) && !block.hasLoss(this.#stream.log.catalog.floor);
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
    let passedDamage = false;
    for (let at = catalog.positionOf(this.#progress.seq); at < catalog.blocks.length - 1; at++) {
      const block = catalog.blocks[at];
      if (!passedDamage) this.#progress.seq = block.firstSeq;
      passedDamage ||= block.hasLoss(catalog.floor);
      if (this.#needs(cold, block)) return block;
    }
    return undefined;
  }
}
