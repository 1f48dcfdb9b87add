// The removals that the application asks for: `delete` and `purge`, each with or without erasing the bytes.

import { refuseDamage } from "../../log/blocks/damage.js";
import type { Log } from "../../log/log.js";
import type { CallId, Outcome } from "../../log/state/receipts.js";
import type { Transaction } from "../../log/write/transaction.js";
import type { Purge } from "../../policy/purge.js";
import type { Admission } from "../write/admission.js";
import type { CommitQueue } from "../write/commit-queue.js";
import { earlierOutcome, refuseIfOvertaken } from "../write/once.js";
import type { MaintenanceOperations } from "./operations.js";

type Removal = Pick<Outcome, "removed" | "lastSeq">;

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
  async delete(seq: number, erase: boolean | undefined, callId?: CallId): Promise<boolean> {
    const { removed } = await this.#once(callId, async (transaction) => {
      await this.#admission.enforce(transaction, this.#log.env.clock.now());
      const before = transaction.removedMessages;
      await transaction.visit({ from: seq, to: seq, onDamage: refuseDamage }, (entry) => {
        transaction.remove(entry, false);
        return false;
      });
      return { removed: transaction.removedMessages - before, lastSeq: seq };
    });
    if (erase) await this.#maintenance.erase(seq, seq);
    return removed > 0;
  }

  /** Returns how many messages were removed. */
  async purge(purge: Purge, erase: boolean | undefined, callId?: CallId): Promise<number> {
    const { removed, lastSeq } = await this.#once(callId, async (transaction) => {
      purge.checkAgainst(transaction);
      await this.#admission.enforce(transaction, this.#log.env.clock.now());
      return { removed: await purge.carryOut(transaction), lastSeq: purge.lastSeq };
    });
    if (erase) await this.#maintenance.erase(0, lastSeq, purge.filter);
    // An application that purges a full disk needs the room at once.
    else await this.#maintenance.dropRemoved().catch((error) => this.#log.report(error, "freeing space"));
    return removed;
  }

  /** A call that removed nothing has a receipt too, since a repeat of it might find something. */
  #once(
    callId: CallId | undefined,
    remove: (transaction: Transaction) => Promise<Removal>,
  ): Removal | Promise<Removal> {
    const done = earlierOutcome(this.#log, callId);
    if (done) return done;
    refuseIfOvertaken(callId);
    this.#queue.checkBacklog();
    return this.#queue.transact(async (transaction) => {
      const removal = await remove(transaction);
      if (callId) transaction.addReceipt(callId, { ...removal, firstSeq: 0, skipped: [] }, this.#log.env.clock.now());
      return removal;
    });
  }
}
