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
  readonly #newest: Map<string, number>;
  /** The same sequences in order, and whether each has been given. Finding a number is cheaper than hashing a subject. */
  readonly #seqs: Float64Array;
  readonly #isGiven: Uint8Array;

  private constructor(newest: Map<string, number>, lastSeq: number) {
    this.lastSeq = lastSeq;
    this.#newest = newest;
    this.#seqs = Float64Array.from(newest.values()).sort();
    this.#isGiven = new Uint8Array(newest.size);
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
        if (!earlier || earlier.#owes(subject)) newest.set(subject, columns.seqAt(i));
        return true;
      });
      from = to + 1;
    }
    return new NewestPerSubject(newest, from - 1);
  }

  /** Whether some subject has not been given. Once all sequences are passed, its message must have been removed. */
  get owesAny(): boolean {
    return this.#isGiven.includes(0);
  }

  /** The range to read next, which begins and ends with a newest message. It is undefined once all are passed. */
  rangeFrom(position: number): { from: number; to: number } | undefined {
    const seqs = this.#seqs;
    const from = seqs[this.#firstFrom(position)];
    if (from === undefined) return undefined;
    return { from, to: seqs[this.#firstFrom(from + PAGE_SEQS) - 1] };
  }

  /** Whether this is its subject's newest message, which then counts as given. */
  take({ seq }: Message): boolean {
    const at = this.#firstFrom(seq);
    if (this.#seqs[at] !== seq || this.#isGiven[at]) return false;
    this.#isGiven[at] = 1;
    return true;
  }

  /** Undoes `take`. */
  putBack({ seq }: Message): void {
    this.#isGiven[this.#firstFrom(seq)] = 0;
  }

  #owes(subject: string): boolean {
    const seq = this.#newest.get(subject);
    return seq !== undefined && !this.#isGiven[this.#firstFrom(seq)];
  }

  #firstFrom(seq: number): number {
    const seqs = this.#seqs;
    return firstWhere(seqs.length, (at) => seqs[at] >= seq);
  }
}
