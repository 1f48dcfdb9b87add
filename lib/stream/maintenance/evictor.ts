// What a stream does when a budget is short of room: it gives up its dead bytes, or its oldest blocks.

import { PAGE_BYTES } from "../../block/sealed/trailer.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import { codeOf } from "../../message/errors.js";
import type { Account } from "../../space/account.js";
import type { Evictor } from "../../space/budget.js";
import type { StreamContext } from "../context.js";
import type { Admission } from "../write/admission.js";
import type { CommitQueue, Transact } from "../write/commit-queue.js";
import type { Reclaimer } from "./reclaimer.js";

// Rewriting a block for less than this share of it would copy each live byte too many times.
const WORTH_REWRITING = 1 / 16;

export class Evictors {
  readonly #stream: StreamContext<WritableLog>;
  readonly #queue: CommitQueue;
  readonly #admission: Admission;
  readonly #reclaimer: Reclaimer;
  readonly #account: Account;

  /** For the stream's own cap. It leaves the active block alone, and evicts one block at a time. */
  readonly forStream: Evictor = {
    reclaim: (isEnough) =>
      this.#makeRoom(async () => {
        const { log } = this.#stream;
        await this.#reclaimer.freeSpace(async () => {}).catch((error) => log.report(error, "freeing space"));
        if (!isEnough()) await this.#reclaimer.dropBelowFloor({ dropIds: true });
      }),
    evict: () => this.#makeRoom((transact) => this.#evictOldest(transact, 0)),
  };

  /** For the store's cap. The room may be for another stream, so this one may have to give up all that it has. */
  readonly forStore: Evictor = {
    reclaim: async (isEnough, isUrgent) => {
      if (this.#hasDeadBytes(isUrgent)) await this.#makeRoom((transact) => this.#reclaim(transact, isEnough, isUrgent));
    },
    evict: (fileBytes) =>
      this.#makeRoom(async (transact) => {
        const { catalog } = this.#stream.log;
        if (!this.#account.isEvictable) return false;
        if (catalog.active.firstSeq <= catalog.floor) await this.#queue.rotate();
        await this.#reclaimer.dropBelowFloor({ dropIds: true });
        if (catalog.messages === 0) return false;
        await this.#evictOldest(transact, fileBytes).catch(unlessNoRoom);
        return true;
      }),
  };

  constructor(
    stream: StreamContext<WritableLog>,
    queue: CommitQueue,
    admission: Admission,
    reclaimer: Reclaimer,
    account: Account,
  ) {
    this.#stream = stream;
    this.#queue = queue;
    this.#admission = admission;
    this.#reclaimer = reclaimer;
    this.#account = account;
  }

  get #expiryIsDue(): boolean {
    const { log, policies } = this.#stream;
    return policies.expiry.dueAt(log.catalog) <= log.env.clock.now();
  }

  #hasDeadBytes(isUrgent: boolean): boolean {
    const { catalog, isHalted, overheadBytes } = this.#stream.log;
    if (isHalted) return false;
    if (overheadBytes.leftoverBytes > 0 || this.#expiryIsDue || this.#reclaimer.activeIsWasteful) return true;
    return catalog.blocks.some(
      (block) => this.#isWasteful(block, isUrgent) || (!block.sealed && block !== catalog.active),
    );
  }

  async #reclaim(transact: Transact, isEnough: () => boolean, isUrgent: boolean): Promise<void> {
    const { log } = this.#stream;
    const { catalog, env } = log;
    if (log.overheadBytes.leftoverBytes > 0) await log.finishCleanup();
    if (this.#expiryIsDue) await transact((transaction) => this.#admission.enforce(transaction, env.clock.now()));
    if (this.#isWasteful(catalog.active, isUrgent)) await this.#queue.rotate();
    await this.#reclaimer.freeSpace(() => this.#queue.rotate()).catch(unlessNoRoom);
    for (const block of catalog.closed.filter((each) => this.#isWasteful(each, isUrgent))) {
      if (isEnough()) return;
      await log.rewrite([block]).catch(unlessNoRoom);
    }
  }

  /**
   * Evicts the oldest closed blocks that take about `fileBytes`, and one at least. Returns false if there is none. A
   * block from before the cap was set may hold most of the stream, so it is evicted a quarter at a time.
   */
  async #evictOldest(transact: Transact, fileBytes: number): Promise<boolean> {
    const { log, policies, counters } = this.#stream;
    const { catalog } = log;
    if (log.totalsAreStale) await log.recomputeTotals();
    const [first, active] = [catalog.positionOf(catalog.floor), catalog.blocks.length - 1];
    if (first === active) return false;
    const oldest = catalog.blocks[first];
    const size = policies.cold?.holds(oldest) ? oldest.fileBytes : oldest.bytes;
    const isLarge = oldest.messages >= 8 && size > 2 * policies.blockSize && !oldest.hasLoss(catalog.floor);
    const inPart = isLarge && (first + 1 === active || oldest.fileBytes > fileBytes);
    let [last, taken] = [first, oldest.fileBytes];
    while (last + 2 < active && taken + catalog.blocks[last + 1].fileBytes <= fileBytes)
      taken += catalog.blocks[++last].fileBytes;
    const [quarter, nextSeq] = [oldest.messages / 4, catalog.blocks[last].lastSeq + 1];
    await transact((transaction) =>
      counters.evicting(transaction, "disk", () =>
        inPart ? transaction.evictOldest(() => transaction.removedMessages < quarter) : transaction.evictBelow(nextSeq),
      ),
    );
    if (inPart) await log.rewrite([oldest]);
    await this.#reclaimer.dropBelowFloor({ dropIds: true });
    return true;
  }

  async #makeRoom<T>(work: (transact: Transact) => Promise<T>): Promise<T> {
    try {
      return await this.#queue.makeRoom(work);
    } finally {
      // What could not be freed now is tried again when room is next short.
      this.#account.changed();
    }
  }

  #isWasteful(block: BlockView, isUrgent: boolean): boolean {
    const { storedBytes, bytes, fileBytes, sealed } = block;
    const dead = storedBytes > 0 ? 1 - bytes / storedBytes : 0;
    // Closing the active block for less than a page would free nothing.
    const freesPage = dead * fileBytes >= PAGE_BYTES;
    const isWorthIt = dead >= WORTH_REWRITING ? sealed || freesPage : isUrgent && freesPage;
    return isWorthIt && !block.hasLoss(this.#stream.log.catalog.floor);
  }
}

/** A rewrite that the budget has no room for is left until evictions have made some. */
function unlessNoRoom(error: unknown): void {
  if (codeOf(error) !== "STREAM_FULL") throw error;
}
