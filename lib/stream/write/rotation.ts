// Decides when the active block is closed, and keeps writes within the block size and the free space of the disk.

import type { WritableLog } from "../../log/writable-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { codeOf } from "../../message/errors.js";
import type { Account } from "../../space/account.js";
import type { StreamContext } from "../context.js";
import type { Reclaimer } from "../maintenance/reclaimer.js";
import type { CommitGroup } from "./commit-group.js";
import type { AppendRequest } from "./request.js";

/** On a full disk, a block of records is closed at this size. */
const FULL_DISK_BLOCK_BYTES = 16 * 1024;

/** It is private to the commit queue, which calls it only in its turn. */
export class Rotation {
  readonly #stream: StreamContext<WritableLog>;
  readonly #reclaimer: Reclaimer;
  readonly #account: Account;

  constructor(stream: StreamContext<WritableLog>, reclaimer: Reclaimer, account: Account) {
    this.#stream = stream;
    this.#reclaimer = reclaimer;
    this.#account = account;
  }

  get activeIsSpent(): boolean {
    const { log, policies } = this.#stream;
    return log.mustRotate || log.catalog.active.fileBytes >= policies.blockSize;
  }

  fits(group: CommitGroup, request: AppendRequest): boolean {
    const { log, policies } = this.#stream;
    if (log.mustRotate || !log.env.reserve.allows(request.makesRoom)) return false;
    // The group counts only its appends, and the transaction counts expiry markers too.
    const groupBytes = Math.max(group.fileBytes, policies.expiry.markerTtlMs ? group.transaction.addedBytes : 0);
    if (!this.#account.covers(groupBytes, request.fileBytes)) return false;
    const isAlone = log.catalog.active.isEmpty && group.transaction.changes === 0;
    return (
      isAlone || this.#blockHolds(group.transaction.addedBytes + request.bytes, group.fileBytes + request.fileBytes)
    );
  }

  /** Restores the reserve: all of it or, if `makesRoom`, the part for records. */
  async restoreReserve(makesRoom: boolean): Promise<void> {
    const { reserve } = this.#stream.log.env;
    await reserve.restore(makesRoom).catch(async () => {
      // The disk is full, but removals that have not been turned into space yet may change that.
      await this.#reclaimer.freeSpace(() => this.rotate()).catch(() => {});
      await reserve.restore(makesRoom);
    });
  }

  /** Starts a new block unless the request fits the active one. */
  async prepareFor(request: AppendRequest): Promise<void> {
    const { log } = this.#stream;
    // The rest of the reserve waits until the account has granted its room.
    await this.restoreReserve(request.makesRoom || this.#account.isCapped);
    if (log.mustRotate || !(log.catalog.active.isEmpty || this.#blockHolds(request.bytes, request.fileBytes + 256))) {
      await this.#reclaimer.keepUp();
      await log.rotate();
    }
  }

  /** Closes the active block, if anything is in it, even on a full disk. */
  async rotate(): Promise<void> {
    const { log } = this.#stream;
    if (log.mustRotate || !log.catalog.active.isEmpty) await log.env.reserve.spend(() => log.rotate());
  }

  /** Commits a transaction that adds no messages but expiry markers. Without those, it does so even on a full disk. */
  async commitControl(transaction: Transaction): Promise<void> {
    const { log, policies } = this.#stream;
    const isRecords = transaction.frames.length > 0 && transaction.rows.length === 0;
    if (isRecords && log.env.reserve.isSpent && log.catalog.active.fileBytes >= FULL_DISK_BLOCK_BYTES)
      await this.#recycleReserve().catch((error) => log.report(error, "freeing space"));
    if (isRecords && this.activeIsSpent) {
      await this.rotate();
      // Records of removals fill blocks too, and can do so faster than background maintenance frees them.
      if (policies.config.maxDiskBytes)
        await this.#reclaimer.freeSpace(async () => {}).catch((error) => log.report(error, "freeing space"));
    }
    if (transaction.rows.length === 0) await log.env.reserve.spend(() => log.commit(transaction, true));
    else {
      await log.commit(transaction, true).catch((error) => {
        if (codeOf(error) === "DISK_FULL") this.#stream.markers.noteFullDisk(log.env.clock.now());
        throw error;
      });
    }
    // Even a transaction that changed nothing tells its caller what the log holds, so that must be durable.
    if (!log.isDurable(0)) await log.sync();
  }

  /** The records of a long drain would use up the reserve's room, so they are compressed as they come. */
  async #recycleReserve(): Promise<void> {
    await this.rotate();
    await this.#reclaimer.mergeEmpty();
    // Another program would otherwise take the room that this has freed.
    await this.#stream.log.env.reserve.restore(true).catch(() => {});
  }

  #blockHolds(logicalBytes: number, fileBytes: number): boolean {
    const { log, policies } = this.#stream;
    const { active } = log.catalog;
    return (
      active.storedBytes + logicalBytes <= policies.blockSize && active.fileBytes + fileBytes <= policies.blockSize
    );
  }
}
