// The messages of a span whose `ttlMs` runs out next. When lifetimes come in no order, every span has a message due now
// and then, and this list lets a sweep read that message alone.

/** A span is read whole once for every so many of its messages that expire. Its list takes 16 bytes for each. */
export const UPCOMING_MESSAGES = 64;

/** It lists every message of the span that expires after `since` and before `until`, in order of sequence. */
export class Upcoming {
  readonly #since: number;
  readonly #until: number;
  readonly #seqs: number[] = [];
  readonly #times: number[] = [];

  /** `seqs` and `times` are those of all the span's live messages that expire after `since`. */
  constructor(since: number, seqs: readonly number[], times: readonly number[]) {
    this.#since = since;
    this.#until = times.length > UPCOMING_MESSAGES ? nthSmallest(times, UPCOMING_MESSAGES) : Number.POSITIVE_INFINITY;
    for (let at = 0; at < times.length; at++) {
      if (times[at] >= this.#until) continue;
      this.#seqs.push(seqs[at]);
      this.#times.push(times[at]);
    }
  }

  /** The sequences that expire between two times, both inclusive. It is undefined if the list does not cover them. */
  between(from: number, to: number): number[] | undefined {
    if (from <= this.#since || to >= this.#until) return undefined;
    return this.#seqs.filter((_, at) => this.#times[at] >= from && this.#times[at] <= to);
  }

  /** When the next message expires, after a time that the list covers. */
  nextAfter(time: number): number {
    return this.#times.reduce((next, each) => (each > time && each < next ? each : next), this.#until);
  }
}

function nthSmallest(values: readonly number[], position: number): number {
  return new Float64Array(values).sort()[position];
}
