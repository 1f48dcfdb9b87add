// Implements `lastPerSubject`: which message is each subject's newest, and which of those a read has yet to give.

import type { Message } from "../../api/message.js";
import type { Damage } from "../../api/stream.js";
import { refuseDamage } from "../../log/blocks/damage.js";
import type { Log } from "../../log/log.js";
import { firstWhere } from "../../util/search.js";
import type { Selection } from "./page.js";

/** One page covers at most so many sequences, so that little is read that is not wanted. */
const PAGE_SEQS = 512;

/** The newest message of each subject, as of one instant. */
export class NewestPerSubject {
  /** The last sequence that was looked at. */
  readonly lastSeq: number;
  /** The sequence of each subject that has not been given yet. */
  readonly #owed: Map<string, number>;
  readonly #seqs: Float64Array;

  private constructor(newest: Map<string, number>, lastSeq: number) {
    this.lastSeq = lastSeq;
    this.#owed = newest;
    this.#seqs = Float64Array.from(newest.values()).sort();
  }

  /** Looks at the messages from `from` to `to`, or with `earlier`, only at the subjects which that one still owes. */
  static async find(
    log: Log,
    { filter, key, onDamage = refuseDamage }: Selection,
    range: { from: number; to: number; until: number },
    earlier?: NewestPerSubject,
  ): Promise<NewestPerSubject> {
    const newest = new Map<string, number>();
    const meetDamage = (damage: Damage): true => {
      onDamage(damage);
      return true;
    };
    let { from } = range;
    // The search goes on until it meets the end of the log, or it would lose a subject that is overwritten meanwhile.
    for (let to = Math.min(range.to, log.catalog.lastSeq); from <= to; to = Math.min(range.to, log.catalog.lastSeq)) {
      await log.scan({ from, to, filter, key, streaming: true, onDamage: meetDamage }, ({ columns }, i) => {
        if (columns.timeAt(i) > range.until) return true;
        const subject = columns.subjectAt(i);
        if (!earlier || earlier.#owed.has(subject)) newest.set(subject, columns.seqAt(i));
        return true;
      });
      from = to + 1;
    }
    return new NewestPerSubject(newest, from - 1);
  }

  /** Whether some subject has not been given. Once all sequences are passed, its message must have been removed. */
  get owesAny(): boolean {
    return this.#owed.size > 0;
  }

  /** The range to read next, which begins and ends with a newest message. It is undefined once all are passed. */
  rangeFrom(position: number): { from: number; to: number } | undefined {
    const seqs = this.#seqs;
    const from = seqs[firstWhere(seqs.length, (at) => seqs[at] >= position)];
    if (from === undefined) return undefined;
    return { from, to: seqs[firstWhere(seqs.length, (at) => seqs[at] >= from + PAGE_SEQS) - 1] };
  }

  /** Whether this is its subject's newest message, which then counts as given. */
  take({ subject, seq }: Message): boolean {
    return this.#owed.get(subject) === seq && this.#owed.delete(subject);
  }

  /** Undoes `take`. */
  putBack({ subject, seq }: Message): void {
    this.#owed.set(subject, seq);
  }
}
