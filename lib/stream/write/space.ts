// Keeps a stream's writes within the block size, its own and the store's disk budgets, and the free space of the disk.

import { join } from "node:path";
import { FIRST_FRAME_OFFSET } from "../../block/header.js";
import { measure } from "../../disk/measure.js";
import { TRIMMED_FOLDER } from "../../log/filenames.js";
import type { BlockView } from "../../log/views.js";
import type { WritableLog } from "../../log/writable-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { codeOf, StoreError } from "../../message/errors.js";
import type { DiskBudget, Overheads } from "../../policy/disk-budget.js";
import { streamFull } from "../../policy/limits.js";
import type { StreamContext } from "../context.js";
import type { Reclaimer } from "../maintenance/reclaimer.js";
import type { BudgetShare } from "./budget-share.js";
import type { CommitGroup } from "./commit-group.js";
import type { AppendRequest } from "./request.js";

// This covers the headers of a block, and the frame around a batch that has a block to itself.
const BLOCK_OVERHEAD_BYTES = FIRST_FRAME_OFFSET + 256;
// A sweep has this much of the store's budget freed for its markers. Any more must fit the room that is there.
const MARKER_BYTES = 16 * 1024;

/** Finds room for appends. Its methods that change the log must be called from inside the commit queue. */
export class SpaceManager {
  readonly #stream: StreamContext<WritableLog>;
  readonly #reclaimer: Reclaimer;
  readonly #journalBytes: () => number;
  readonly #share: BudgetShare | undefined;
  /** The size that the budget has set aside for the active block. */
  #reserved: { block: BlockView; budget: DiskBudget; bytes: number; journalBytes: number } | undefined;
  #trimmedBytes = 0;

  /** `journalBytes` gives the most that the consumers' journals may take on disk. */
  constructor(
    stream: StreamContext<WritableLog>,
    reclaimer: Reclaimer,
    journalBytes: () => number,
    share: BudgetShare | undefined,
  ) {
    this.#share = share;
    this.#journalBytes = journalBytes;
    this.#stream = stream;
    this.#reclaimer = reclaimer;
  }

  fits(group: CommitGroup, request: AppendRequest): boolean {
    const { log, policies } = this.#stream;
    if (log.mustRotate || !log.env.reserve.held) return false;
    if (policies.diskBudget && this.#reservedBytes < request.fileBytes + BLOCK_OVERHEAD_BYTES) return false;
    // The group counts only its appends, and the transaction counts expiry markers too.
    const groupBytes = Math.max(group.fileBytes, policies.expiry.markerTtlMs ? group.transaction.addedBytes : 0);
    if (this.#share?.covers(groupBytes + request.fileBytes) === false) return false;
    const isAlone = log.catalog.active.isEmpty && group.transaction.changes === 0;
    return (
      isAlone || this.#blockHolds(group.transaction.addedBytes + request.bytes, group.fileBytes + request.fileBytes)
    );
  }

  /** Rotates, reclaims or evicts until the request fits an empty group. No transaction may be open. */
  async makeRoom(request: AppendRequest): Promise<void> {
    const { log, policies } = this.#stream;
    const blockBytes = Math.max(policies.blockSize, request.fileBytes + BLOCK_OVERHEAD_BYTES);
    if (policies.diskBudget?.couldHold(this.#overheads(blockBytes)) === false) {
      const problem = `${request.bytes} bytes, and a copy while they are sealed, do not fit a maxDiskBytes of ${policies.diskBudget.maxDiskBytes}`;
      throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Append less at a time, or raise it.`);
    }
    await log.env.reserve.restore().catch(async () => {
      // The disk is full, but removals that have not been turned into space yet may change that.
      await this.#reclaimer.freeSpace(() => this.rotate()).catch(() => {});
      await log.env.reserve.restore();
    });
    if (log.mustRotate || !(log.catalog.active.isEmpty || this.#blockHolds(request.bytes, request.fileBytes + 256))) {
      await this.#reclaimer.keepUp();
      await log.rotate();
    }
    if (policies.diskBudget && !(await this.stayWithinBudget(blockBytes)))
      throw streamFull(`maxDiskBytes (${policies.diskBudget.maxDiskBytes})`);
    await this.#share?.reserve(request.fileBytes + BLOCK_OVERHEAD_BYTES);
  }

  /** Closes the active block, if anything is in it, even on a full disk. */
  async rotate(): Promise<void> {
    const { log } = this.#stream;
    if (log.mustRotate || !log.catalog.active.isEmpty) await log.env.reserve.spend(() => log.rotate());
  }

  /** Any transaction of a stream with expiry markers may add rows, after which it is too late to make room. */
  async prepareForMarkers(): Promise<void> {
    const { log, policies } = this.#stream;
    if (this.#activeIsSpent) await this.rotate();
    if (this.#share && policies.expiry.dueAt(log.catalog) <= log.env.clock.now())
      await this.#share.reserve(MARKER_BYTES).catch(() => {});
  }

  /** Whether the budgets let the active block grow by so much, with nothing freed for it. */
  hasRoomForMarkers(addedBytes: number): boolean {
    const fileBytes = addedBytes + BLOCK_OVERHEAD_BYTES;
    const { log, policies } = this.#stream;
    // The stream's budget has set a whole block aside. Past that, a block needs room for a copy when it is sealed.
    const fits =
      log.catalog.active.fileBytes + addedBytes <= policies.blockSize || 2 * fileBytes <= this.spareDiskBytes();
    return fits && (this.#share?.reserveAtOnce(fileBytes) ?? true);
  }

  /** Commits a transaction that adds no messages but expiry markers. Without those, it does so even on a full disk. */
  async commitControl(transaction: Transaction): Promise<void> {
    const writes = transaction.frames.length > 0;
    await this.#commitControl(transaction);
    if (writes) await this.#share?.payForRecords();
  }

  /** Runs and commits a transaction that adds no messages, for a caller that has the queue's turn already. */
  async transact(work: (transaction: Transaction) => Promise<unknown>): Promise<void> {
    const { log } = this.#stream;
    if (log.totalsAreStale) await log.recomputeTotals();
    const transaction = log.begin();
    try {
      await work(transaction);
      transaction.cutFrame();
      await this.#commitControl(transaction);
    } catch (error) {
      transaction.abort();
      throw error;
    }
  }

  /**
   * Evicts the oldest closed blocks that take about `fileBytes`, and one at least. Returns false if there is none. A
   * block from before the cap was set may hold most of the stream, so it is evicted a quarter at a time.
   */
  async evictOldest(fileBytes = 0): Promise<boolean> {
    const { log, policies } = this.#stream;
    const { catalog } = log;
    if (log.totalsAreStale) await log.recomputeTotals();
    const [first, active] = [catalog.positionOf(catalog.floor), catalog.blocks.length - 1];
    if (first === active) return false;
    const oldest = catalog.blocks[first];
    const isLarge = oldest.messages >= 8 && oldest.bytes > 2 * policies.blockSize && !oldest.hasLoss(catalog.floor);
    const inPart = isLarge && (first + 1 === active || oldest.fileBytes > fileBytes);
    let [last, taken] = [first, oldest.fileBytes];
    while (last + 2 < active && taken + catalog.blocks[last + 1].fileBytes <= fileBytes)
      taken += catalog.blocks[++last].fileBytes;
    const [quarter, nextSeq] = [oldest.messages / 4, catalog.blocks[last].lastSeq + 1];
    await this.transact((transaction) =>
      this.#stream.counters.evicting(transaction, "disk", () =>
        inPart ? transaction.evictOldest(() => transaction.removedMessages < quarter) : transaction.evictBelow(nextSeq),
      ),
    );
    if (inPart) await log.rewrite([oldest]);
    await this.#reclaimer.dropBelowFloor({ dropIds: true });
    return true;
  }

  async #commitControl(transaction: Transaction): Promise<void> {
    const { log, policies } = this.#stream;
    if (transaction.frames.length > 0 && transaction.rows.length === 0 && this.#activeIsSpent) {
      await this.rotate();
      // Records of removals fill blocks too, and can do so faster than background maintenance frees them.
      if (policies.diskBudget)
        await this.#reclaimer.freeSpace(async () => {}).catch((error) => log.report(error, "freeing space"));
    }
    if (transaction.rows.length === 0) await log.env.reserve.spend(() => log.commit(transaction, true));
    else {
      await log.commit(transaction, true).catch((error) => {
        if (codeOf(error) === "DISK_FULL") this.#stream.markers.noteFullDisk();
        throw error;
      });
    }
    // Even a transaction that changed nothing tells its caller what the log holds, so that must be durable.
    if (!log.isDurable(0)) await log.sync();
  }

  /** Makes the budget hold with an active block of this size, by evicting if the stream discards old messages. */
  async stayWithinBudget(activeBytes: number = this.#stream.policies.blockSize): Promise<boolean> {
    const { log, policies } = this.#stream;
    const { diskBudget: budget, limits } = policies;
    if (!budget) return true;
    const trimmed = await measure(log.env.files, join(log.env.folder, TRIMMED_FOLDER));
    this.#trimmedBytes = [...trimmed.values()].reduce((sum, { diskBytes }) => sum + diskBytes, 0);
    const holds = (): boolean => budget.holds(log.catalog, this.#overheads(activeBytes));
    // Compression and removals already made come first: evicting is the last resort.
    if (log.catalog.active.fileBytes > Math.max(activeBytes, this.#reservedBytes)) await this.rotate();
    if (!holds()) await this.#reclaimer.freeSpace(async () => {}).catch((error) => log.report(error, "freeing space"));
    if (!holds()) await this.#reclaimer.dropBelowFloor({ dropIds: true });
    while (!holds() && limits.discard === "old") if (!(await this.evictOldest())) break;
    const reserved = {
      block: log.catalog.active,
      budget,
      bytes: activeBytes,
      journalBytes: this.#journalBytes(),
    };
    this.#reserved = holds() ? reserved : undefined;
    return this.#reserved !== undefined;
  }

  spareDiskBytes(): number {
    const { log, policies } = this.#stream;
    return (
      policies.diskBudget?.spareBytes(log.catalog, this.#overheads(this.#reservedBytes)) ?? Number.POSITIVE_INFINITY
    );
  }

  get #activeIsSpent(): boolean {
    const { log, policies } = this.#stream;
    return log.mustRotate || log.catalog.active.fileBytes >= policies.blockSize;
  }

  get #reservedBytes(): number {
    const { log, policies } = this.#stream;
    const reserved = this.#reserved;
    const stands =
      reserved?.block === log.catalog.active &&
      reserved.budget === policies.diskBudget &&
      reserved.journalBytes >= this.#journalBytes();
    return stands ? reserved.bytes : 0;
  }

  #blockHolds(logicalBytes: number, fileBytes: number): boolean {
    const { log, policies } = this.#stream;
    const { active } = log.catalog;
    return (
      active.storedBytes + logicalBytes <= policies.blockSize && active.fileBytes + fileBytes <= policies.blockSize
    );
  }

  #overheads(activeBytes: number): Overheads {
    const { overheadBytes, catalog } = this.#stream.log;
    const { checkpointBytes, tempBytes } = overheadBytes;
    const otherBytes = this.#trimmedBytes + this.#journalBytes();
    return {
      checkpointBytes,
      tempBytes,
      otherBytes,
      activeBytes: Math.max(activeBytes, Math.min(catalog.active.fileBytes, this.#stream.policies.blockSize)),
    };
  }
}
