// Decides which messages a purge removes.

import type { PurgeOptions } from "../api/stream.js";
import { arrivalOf, type Entry } from "../block/columns/row.js";
import type { Transaction } from "../log/write/transaction.js";
import { StoreError } from "../message/errors.js";
import {
  boolean,
  checkConditions,
  checkOptions,
  integer,
  oneOf,
  type Rules,
  string,
  time,
} from "../message/options.js";
import { SubjectFilter } from "../message/subjects.js";
import { firstWhere } from "../util/search.js";
import { removeWithOlderValues } from "./older-values.js";

const PURGE_RULES: Rules<PurgeOptions> = {
  subject: string,
  key: string,
  beforeSeq: integer(1),
  olderThan: time,
  keep: integer(0),
  all: oneOf(true),
  erase: boolean,
};

const CONDITIONS = ["subject", "key", "beforeSeq", "olderThan", "keep"] as const;

export function checkPurge(options: PurgeOptions): void {
  checkOptions(options, PURGE_RULES, "the purge's options");
  checkConditions(options, CONDITIONS, "the purge's options");
  if (!options?.all && CONDITIONS.every((name) => options?.[name] === undefined)) {
    throw new StoreError("INVALID_ARGUMENT", "A purge needs a condition. To remove every message, pass { all: true }.");
  }
}

/** Removes messages that may lie anywhere in the log, as the application has asked. */
export async function removeEntries(
  transaction: Transaction,
  entries: readonly Entry[],
  isCompacted: boolean,
  leavesGap: boolean,
): Promise<void> {
  const remove = (entry: Entry): void => transaction.remove(entry, leavesGap);
  if (isCompacted) await removeWithOlderValues(transaction, entries, remove);
  else entries.forEach(remove);
}

/** One purge: which messages its conditions, taken together, pick out. */
export class Purge {
  readonly filter: SubjectFilter | undefined;
  /** No match lies above this, once it has been carried out. */
  lastSeq = 0;
  readonly #key: string | undefined;
  readonly #beforeSeq: number | undefined;
  readonly #beforeTime: number;
  readonly #keep: number;

  constructor(options: PurgeOptions) {
    checkPurge(options);
    this.filter =
      options.subject === undefined || options.subject === ">" ? undefined : new SubjectFilter(options.subject);
    this.#key = options.key;
    this.#beforeSeq = options.beforeSeq;
    this.#beforeTime = Number(options.olderThan ?? Number.POSITIVE_INFINITY);
    this.#keep = options.keep ?? 0;
  }

  /** Comes before any change to the transaction, so that a refusal does not fail the calls that share it. */
  checkAgainst(transaction: Transaction): void {
    const beforeSeq = this.#beforeSeq ?? transaction.lastSeq + 1;
    if (beforeSeq > transaction.lastSeq + 1) {
      const problem = `beforeSeq is ${beforeSeq}, but the stream ends at ${transaction.lastSeq}`;
      throw new StoreError(
        "INVALID_ARGUMENT",
        `${problem}. Pass at most ${transaction.lastSeq + 1}, or { all: true }.`,
      );
    }
  }

  /** Returns the number removed. */
  async carryOut(transaction: Transaction, isCompacted: boolean): Promise<number> {
    const beforeSeq = this.#beforeSeq ?? transaction.lastSeq + 1;
    const end = Math.min(beforeSeq - 1, await this.#lastNotKept(transaction));
    this.lastSeq = Math.min(end, await this.#lastOldEnough(transaction));
    const { filter, lastSeq } = this;
    const before = transaction.removedMessages;
    if (filter || this.#key !== undefined) {
      await transaction.visit({ to: lastSeq, filter, key: this.#key }, (entry) => {
        transaction.remove(entry, true);
        return true;
      });
    } else {
      await transaction.removeBelow(lastSeq + 1);
    }
    const skewed = await this.#olderThanStamped(transaction, lastSeq + 1, end);
    await removeEntries(transaction, skewed, isCompacted, true);
    this.lastSeq = skewed.at(-1)?.seq ?? lastSeq;
    return transaction.removedMessages - before;
  }

  /** The matches that arrived before `olderThan`, and carry a later timestamp because the clock had gone back. */
  async #olderThanStamped(transaction: Transaction, from: number, to: number): Promise<Entry[]> {
    const { oldestSkewed, lastSeq } = transaction.catalog;
    const found: Entry[] = [];
    const start = oldestSkewed < this.#beforeTime ? from : Math.max(from, lastSeq + 1);
    if (start > to) return found;
    await transaction.visit({ from: start, to, filter: this.filter, key: this.#key }, (entry) => {
      if (arrivalOf(entry) < this.#beforeTime) found.push(entry);
      return true;
    });
    return found;
  }

  async #lastOldEnough(transaction: Transaction): Promise<number> {
    const { blocks } = transaction.catalog;
    const block = blocks.at(firstWhere(blocks.length, (at) => blocks[at].lastTime >= this.#beforeTime));
    if (transaction.lastTime < this.#beforeTime) return transaction.lastSeq;
    let last = transaction.lastSeq;
    let damagedFrom = Number.POSITIVE_INFINITY;
    // What cannot be read may be newer than it looks, so a purge by time stops short of it.
    const onDamage = ({ firstSeq = damagedFrom }): void => {
      damagedFrom = Math.min(damagedFrom, firstSeq);
    };
    await transaction.visit({ from: block?.firstSeq ?? transaction.catalog.lastSeq + 1, onDamage }, ({ seq, time }) => {
      if (time >= this.#beforeTime) last = seq - 1;
      else damagedFrom = Number.POSITIVE_INFINITY;
      return time < this.#beforeTime;
    });
    return Math.min(last, damagedFrom - 1);
  }

  /** `keep` spares the newest messages of the subject and key, wherever the other conditions end. */
  async #lastNotKept(transaction: Transaction): Promise<number> {
    let [last, kept] = [transaction.lastSeq, 0];
    if (this.#keep === 0) return last;
    await transaction.visit({ reverse: true, filter: this.filter, key: this.#key }, (entry) => {
      last = entry.seq - 1;
      return ++kept < this.#keep;
    });
    return last;
  }
}
