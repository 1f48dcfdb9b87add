// The removals that the application asks for: `delete` and `purge`, each with or without erasing the bytes.

import { refuseDamage } from "../../log/blocks/damage.js";
import type { Log } from "../../log/log.js";
import type { Stamp } from "../../log/state/receipts.js";
import type { Transaction } from "../../log/write/transaction.js";
import type { Purge } from "../../policy/purge.js";
import type { Admission } from "../write/admission.js";
import type { CommitQueue } from "../write/commit-queue.js";
import type { MaintenanceOperations } from "./operations.js";

/** Each removal applies the stream's limits first, so that it does not count messages that had already expired. */
export class Removals {
  readonly #log: Log;
  readonly #queue: CommitQueue;
  readonly #admission: Admission;
  readonly #maintenance: MaintenanceOperations;

  constructor(log: Log, queue: CommitQueue, admission: Admission, maintenance: MaintenanceOperations) {
    this.#log = log;
    this.#queue = queue;
    this.#admission = admission;
    this.#maintenance = maintenance;
  }

  /** Returns whether there was such a message. */
  async delete(seq: number, erase: boolean | undefined, stamp?: Stamp): Promise<boolean> {
    this.#queue.checkBacklog();
    const removed = await this.#queue.transact(async (transaction) => {
      await this.#admission.enforce(transaction, this.#log.env.clock.now());
      const before = transaction.removedMessages;
      await transaction.visit({ from: seq, to: seq, onDamage: refuseDamage }, (entry) => {
        transaction.remove(entry, false);
        return false;
      });
      return this.#withReceipt(transaction, stamp, transaction.removedMessages - before, seq) > 0;
    });
    if (erase) await this.#maintenance.erase(seq, seq);
    return removed;
  }

  /** Returns how many messages were removed. */
  async purge(purge: Purge, erase: boolean | undefined, stamp?: Stamp): Promise<number> {
    this.#queue.checkBacklog();
    const removed = await this.#queue.transact(async (transaction) => {
      purge.checkAgainst(transaction);
      await this.#admission.enforce(transaction, this.#log.env.clock.now());
      const count = await purge.carryOut(transaction);
      return this.#withReceipt(transaction, stamp, count, purge.lastSeq);
    });
    if (erase) await this.#maintenance.erase(0, purge.lastSeq, purge.filter);
    // An application that purges a full disk needs the room at once.
    else await this.#maintenance.dropRemoved().catch((error) => this.#log.report(error, "freeing space"));
    return removed;
  }

  /** Returns `removed`. A call that removed nothing has a receipt too, since a repeat of it might find something. */
  #withReceipt(transaction: Transaction, stamp: Stamp | undefined, removed: number, lastSeq: number): number {
    if (stamp) transaction.addReceipt(stamp, { firstSeq: 0, lastSeq, removed, skipped: [] }, this.#log.env.clock.now());
    return removed;
  }
}
