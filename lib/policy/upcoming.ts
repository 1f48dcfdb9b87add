// The messages of a span whose `ttlMs` runs out next. When lifetimes come in no order, every span has a message due now
// and then, and this list lets a sweep read that message alone.

/** A span is read whole once for every so many of its messages that expire. Its list takes 16 bytes for each. */
export const UPCOMING_MESSAGES = 64;

/** It lists every message of the span that expires after `since` and before `until`, in order of sequence. */
export class Upcoming {
  readonly #since: number;
  #until = Number.POSITIVE_INFINITY;
  #seqs: number[] = [];
  #times: number[] = [];

  constructor(since: number) {
    this.#since = since;
  }

  /** Takes each of the span's live messages that expires after `since`, in order of sequence. */
  add(seq: number, time: number): void {
    if (time >= this.#until) return;
    this.#seqs.push(seq);
    if (this.#times.push(time) > 3 * UPCOMING_MESSAGES) this.trim();
  }

  /** Keeps only the messages that expire soonest. */
  trim(): void {
    const times = this.#times;
    if (times.length <= UPCOMING_MESSAGES) return;
    const until = nthSmallest(times.slice(), UPCOMING_MESSAGES);
    this.#until = until;
    this.#seqs = this.#seqs.filter((_, at) => times[at] < until);
    this.#times = times.filter((time) => time < until);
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

/** Hoare's quickselect, which reorders the values. A sort would take a third of the time of reading the span. */
function nthSmallest(values: number[], position: number): number {
  for (let low = 0, high = values.length - 1; low < high; ) {
    const pivot = values[position];
    let left = low;
    let right = high;
    while (left <= right) {
      while (values[left] < pivot) left++;
      while (values[right] > pivot) right--;
      if (left > right) break;
      const moved = values[left];
      values[left++] = values[right];
      values[right--] = moved;
    }
    if (right < position) low = left;
    if (position < left) high = right;
  }
  return values[position];
}
