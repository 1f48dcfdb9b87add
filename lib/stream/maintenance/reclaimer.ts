import type { Job } from "../../api/stream.js";
import type { Block } from "../../log/blocks/block.js";
import type { RewriteOptions } from "../../log/write/rewriter.js";
import { planReclaim } from "../../policy/reclamation.js";
import { eachStep } from "../../util/job.js";
import type { WritableContext } from "../context.js";

/** Appends wait when this many closed blocks are still to be sealed. */
const MAX_UNSEALED_BLOCKS = 3;
// Below this, closing the active block to be rid of its removed messages costs more than it frees.
const WORTH_CLOSING_BYTES = 16 * 1024;

/** Turns closed blocks into as little disk as they need: seals, drops, rewrites and merges them. */
export class Reclaimer {
  /** Backups under way. They keep every file from being replaced, so nobody should wait for a seal. */
  pins = 0;
  readonly #stream: WritableContext;

  constructor(stream: WritableContext) {
    this.#stream = stream;
  }

  /** Damaged ones are left out: they wait for `repair`. */
  get unsealed(): Block[] {
    const { catalog } = this.#stream.log;
    return catalog.closed.filter((block) => !block.sealed && !block.hasLoss(catalog.floor));
  }

  /** Whether most of the active block is removed messages, or records of their removal. */
  get activeIsWasteful(): boolean {
    const { catalog } = this.#stream.log;
    const { fileBytes, bytes, storedBytes, storedMessages, messages } = catalog.active;
    return (
      fileBytes >= WORTH_CLOSING_BYTES &&
      2 * bytes <= storedBytes &&
      (storedMessages > messages || storedMessages === 0) &&
      !catalog.active.hasLoss(catalog.floor)
    );
  }

  /** Seals the blocks that are closed now. One that fails does not keep the others waiting. */
  async sealClosed(): Promise<void> {
    const failures: unknown[] = [];
    for (const block of this.unsealed)
      await this.#stream.log.rewriter.rewrite([block]).catch((error) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  }

  /** Waits for a seal if too many are due. If that fails, appends go on without it. */
  async keepUp(): Promise<void> {
    const { unsealed } = this;
    if (unsealed.length >= MAX_UNSEALED_BLOCKS && this.pins === 0)
      await this.#stream.log.rewriter.rewrite([unsealed[0]]).catch(() => {});
  }

  /** Unlinks the blocks that the floor has passed, unread. One that records what still counts shrinks to just that. */
  async dropBelowFloor(options: RewriteOptions = {}): Promise<void> {
    const { catalog, rewriter } = this.#stream.log;
    for (let again = true; again; ) {
      again = false;
      for (const block of catalog.blocks.slice(0, catalog.positionOf(catalog.floor))) {
        const shrinks = block.storedMessages > 0 || !block.sealed || (options.dropIds && block.idsBefore > 0);
        if (block.hasLoss(catalog.floor) || !(shrinks || rewriter.isDisposable(block))) continue;
        if (!(await rewriter.rewrite([block], options))) again = true;
      }
    }
  }

  /** Rewrites and merges what is worth it. A group that fails is tried again alone once others have made room. */
  async rewriteWasteful(eager: boolean, job?: Job): Promise<void> {
    const { log, policies, closing } = this.#stream;
    const { index } = log.catalog.active;
    for (let merge = true; ; ) {
      const idsSince = log.env.clock.now() - policies.deduplication.windowMs + 1;
      const plan = planReclaim(log.catalog, {
        blockSize: policies.blockSize,
        eager,
        merge,
        idsSince: Math.max(0, idsSince),
      });
      const failures: unknown[] = [];
      let [done, overtaken] = [0, false];
      await eachStep(
        plan.filter(([first]) => first.index < index),
        job,
        async (group) => {
          closing.throwIfAborted();
          const rewritten = await log.rewriter.rewrite(group).catch((error) => void failures.push(error));
          if (rewritten) done++;
          overtaken ||= rewritten === false;
        },
      );
      if (failures.length === 0 && !overtaken) return;
      if (failures.length > 0 && done === 0 && !merge) throw failures[0];
      merge &&= failures.length === 0;
    }
  }

  /** All that can be done without removing a message, the cheapest first. */
  async freeSpace(closeActive: () => Promise<void>): Promise<void> {
    await this.dropBelowFloor();
    if (this.activeIsWasteful) await closeActive();
    await this.dropBelowFloor();
    await this.sealClosed().catch(() => {});
    await this.rewriteWasteful(false);
    await this.sealClosed();
  }
}
