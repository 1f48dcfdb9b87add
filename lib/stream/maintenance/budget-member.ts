// What a stream does when the store is short of room: it gives up its dead bytes, or its oldest blocks.

import { PAGE_BYTES } from "../../block/sealed/trailer.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { codeOf } from "../../message/errors.js";
import { blockSizeOf } from "../../policy/config.js";
import type { StreamContext, WriteQueue } from "../context.js";
import type { Admission } from "../write/admission.js";
import type { BudgetShare } from "../write/budget-share.js";
import type { SpaceManager } from "../write/space.js";
import type { Reclaimer } from "./reclaimer.js";

// Rewriting a block for less than this share of it would copy each live byte too many times.
const WORTH_REWRITING = 1 / 16;

export class BudgetMember {
  readonly share: BudgetShare;
  readonly #stream: StreamContext<WritableLog>;
  readonly #queue: WriteQueue;
  readonly #admission: Admission;
  readonly #space: SpaceManager;
  readonly #reclaimer: Reclaimer;

  constructor(
    stream: StreamContext<WritableLog>,
    share: BudgetShare,
    queue: WriteQueue,
    admission: Admission,
    space: SpaceManager,
    reclaimer: Reclaimer,
  ) {
    this.#stream = stream;
    this.share = share;
    this.#queue = queue;
    this.#admission = admission;
    this.#space = space;
    this.#reclaimer = reclaimer;
  }

  get name(): string {
    return this.#stream.log.env.name;
  }

  /** A bucket discards new messages, and a workqueue is spared even if it does not. */
  get mayEvict(): boolean {
    const { log, policies } = this.#stream;
    return policies.limits.discard === "old" && policies.retention !== "workqueue" && !log.isHalted;
  }

  /** The size of the temporary file of a rewrite under way. */
  get tempBytes(): number {
    return this.#stream.log.overheadBytes.tempBytes;
  }

  blockSizeUnder(maxDiskBytes: number): number {
    return blockSizeOf(this.#stream.policies.config, maxDiskBytes);
  }

  /** Frees what can be freed without losing a message, until `isEnough` says so. */
  async reclaim(isEnough: () => boolean): Promise<void> {
    const { log } = this.#stream;
    const { catalog, env } = log;
    const expiryIsDue = (): boolean => this.#stream.policies.expiry.dueAt(catalog) <= env.clock.now();
    const isDue = (block: BlockView): boolean => this.#isWasteful(block) || (!block.sealed && block !== catalog.active);
    const hasLeftovers = log.overheadBytes.leftoverBytes > 0;
    if (
      log.isHalted ||
      !(hasLeftovers || expiryIsDue() || catalog.blocks.some(isDue) || this.#reclaimer.activeIsWasteful)
    )
      return;
    await this.#inTurn(async () => {
      if (hasLeftovers) await log.finishCleanup();
      if (expiryIsDue())
        await this.#space.transact((transaction) => this.#admission.enforce(transaction, env.clock.now()));
      if (this.#isWasteful(catalog.active)) await this.#space.rotate();
      await this.#reclaimer.freeSpace(() => this.#space.rotate()).catch(unlessNoRoom);
      for (const block of catalog.closed.filter((each) => this.#isWasteful(each))) {
        this.share.forgetCounts();
        if (isEnough()) return;
        await log.rewrite([block]).catch(unlessNoRoom);
      }
    });
  }

  /** Evicts the oldest blocks that take about this many bytes, and one at least. Returns false if no message is left. */
  async evict(fileBytes: number): Promise<boolean> {
    const { catalog } = this.#stream.log;
    let evicted = false;
    await this.#inTurn(async () => {
      if (!this.mayEvict) return;
      if (catalog.active.firstSeq <= catalog.floor) await this.#space.rotate();
      await this.#reclaimer.dropBelowFloor({ dropIds: true });
      evicted = catalog.messages > 0;
      if (evicted) await this.#space.evictOldest(fileBytes).catch(unlessNoRoom);
    });
    return evicted;
  }

  async #inTurn(work: () => Promise<void>): Promise<void> {
    const { log } = this.#stream;
    try {
      await this.share.inTurn(this.#queue, work);
    } catch (error) {
      throw log.failure(error, "keeping to the store's maxDiskBytes");
    } finally {
      this.share.forgetCounts();
    }
  }

  #isWasteful(block: BlockView): boolean {
    const { storedBytes, bytes, fileBytes, sealed } = block;
    const dead = storedBytes > 0 ? 1 - bytes / storedBytes : 0;
    // Closing the active block for less than a page would free nothing.
    const isWorthIt = dead >= WORTH_REWRITING && (sealed || dead * fileBytes >= PAGE_BYTES);
    return isWorthIt && !block.hasLoss(this.#stream.log.catalog.floor);
  }
}

/** A rewrite that the budget has no room for is left until evictions have made some. */
function unlessNoRoom(error: unknown): void {
  if (codeOf(error) !== "STREAM_FULL") throw error;
}
