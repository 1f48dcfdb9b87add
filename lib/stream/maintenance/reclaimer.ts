// Gives back the disk space of removed messages, and compresses closed blocks by sealing them.

import type { Job } from "../../api/stream.js";
import { sameSetting } from "../../block/compression.js";
import type { RewriteOptions } from "../../log/settings.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { codeOf } from "../../message/errors.js";
import { planReclaim } from "../../policy/reclamation.js";
import { eachStep } from "../../util/job.js";
import type { StreamContext } from "../context.js";

/** Appends wait when this many closed blocks are still to be sealed. */
const MAX_UNSEALED_BLOCKS = 3;
// Below this size, closing the active block to be rid of its removed messages costs more than it frees.
const WORTH_CLOSING_BYTES = 16 * 1024;

/** Turns closed blocks into as little disk as they need: seals, drops, rewrites and merges them. */
export class Reclaimer {
  readonly #stream: StreamContext<WritableLog>;

  constructor(stream: StreamContext<WritableLog>) {
    this.#stream = stream;
  }

  /** The closed blocks that are still to be sealed. Damaged blocks are left out, because they wait for `repair`. */
  get unsealed(): BlockView[] {
    const { catalog } = this.#stream.log;
    return catalog.unsealed.filter((block) => !block.hasLoss(catalog.floor));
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

  /** Seals the blocks that are closed now. A block that fails does not keep the others waiting. */
  async sealClosed(afterEach?: () => Promise<void>): Promise<void> {
    const { log } = this.#stream;
    const failures: unknown[] = [];
    for (const block of this.unsealed) {
      await this.#seal(block)
        .then(afterEach)
        .catch((error) => failures.push(log.failure(error, "sealing a block")));
    }
    if (failures.length > 0) throw failures[0];
  }

  /** Waits for a seal if too many are due. If that fails, appends go on without it. */
  async keepUp(): Promise<void> {
    const { unsealed } = this;
    const { log } = this.#stream;
    if (unsealed.length >= MAX_UNSEALED_BLOCKS)
      await this.#seal(unsealed[0]).catch((error) => void log.failure(error, "sealing a block"));
  }

  /** Unlinks the blocks below the floor without reading them. A block whose control records still count keeps only those. */
  async dropBelowFloor(options: RewriteOptions = {}): Promise<void> {
    const { log } = this.#stream;
    const { catalog } = log;
    for (let again = true; again; ) {
      again = false;
      for (const block of catalog.blocks.slice(0, catalog.positionOf(catalog.floor))) {
        const shrinks = block.storedMessages > 0 || !block.sealed || (options.dropIds && block.idsBefore > 0);
        if (block.hasLoss(catalog.floor) || !(shrinks || log.isDisposable(block))) continue;
        if (!(await log.rewrite([block], options))) again = true;
      }
    }
  }

  /** Rewrites and merges what is worth it. A group that fails is tried again alone once others have made room. */
  async rewriteWasteful(eager: boolean, job?: Job): Promise<void> {
    const { log, policies, closing } = this.#stream;
    const { number } = log.catalog.active;
    for (let merge = true; ; ) {
      const idsSince = log.env.clock.now() - policies.deduplication.windowMs + 1;
      const plan = planReclaim(log.catalog, {
        blockSize: policies.blockSize,
        eager,
        merge,
        cold: policies.cold,
        idsSince: Math.max(0, idsSince),
      });
      const failures: unknown[] = [];
      let [done, overtaken] = [0, false];
      await eachStep(
        plan.filter(([first]) => first.number < number),
        job,
        async (group) => {
          closing.throwIfAborted();
          const rewritten = await log
            .rewrite(group)
            .catch((error) => void failures.push(log.failure(error, "rewriting blocks")));
          if (rewritten) done++;
          overtaken ||= rewritten === false;
        },
      );
      if (failures.length === 0 && !overtaken) return;
      if (failures.length > 0 && done === 0 && !merge) throw failures[0];
      merge &&= failures.length === 0;
    }
  }

  /** Merges the neighbouring blocks that hold only records. That takes next to no room, whatever they took. */
  async mergeEmpty(): Promise<void> {
    const { log } = this.#stream;
    await this.dropBelowFloor();
    const runs: BlockView[][] = [[]];
    for (const block of log.catalog.closed) {
      if (block.messages > 0 || block.totalsAreStale || block.hasLoss(log.catalog.floor)) runs.push([]);
      else runs[runs.length - 1].push(block);
    }
    for (const run of runs) if (run.length > 1 || run[0]?.sealed === false) await log.rewrite(run);
  }

  /** Frees all the space that can be freed without removing a message, and takes the cheapest steps first. */
  async freeSpace(closeActive: () => Promise<void>): Promise<void> {
    await this.dropBelowFloor();
    if (this.activeIsWasteful) await closeActive();
    await this.dropBelowFloor();
    await this.sealClosed().catch(() => {});
    await this.rewriteWasteful(false);
    await this.sealClosed();
  }

  /** A block is sealed in the codec that it was closed with. If that cannot load, the stream's present one will do. */
  #seal(block: BlockView): Promise<boolean> {
    const { log, policies } = this.#stream;
    return log.rewrite([block]).catch((error) => {
      if (codeOf(error) !== "UNSUPPORTED" || sameSetting(block.setting, policies.compression)) throw error;
      return log.rewrite([block], { setting: policies.compression });
    });
  }
}
