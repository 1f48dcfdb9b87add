// The delayed messages that have fallen due, in order of due time.
//
// A message that the consumer has not read yet may have been due sooner than any of them. No message is due before it is
// appended, so the first may go once the consumer has read as far as its due time, or if no delayed message lies ahead.

import { MinHeap, type MinHeapOptions } from "../../util/min-heap.js";
import type { ConsumerSource } from "../source.js";
import type { AckState } from "../state/ack-state.js";

/** Sequences by due time. There may be millions, and this way each takes 16 bytes. */
export const OF_SEQS: MinHeapOptions<number> = {
  allocate: (capacity) => new Float64Array(capacity),
  precedes: (a, b) => a < b,
};

export class Overdue {
  readonly #source: ConsumerSource;
  readonly #ackState: AckState;
  readonly #heap = new MinHeap(OF_SEQS);
  /** No unread message was due before this time. */
  #horizon = Number.NEGATIVE_INFINITY;
  /** The unread messages have been searched for delayed ones as far as this sequence. */
  #searchedTo = 0;
  /** There may be an unread delayed message at or before this sequence. */
  #readOnTo = 0;

  constructor(source: ConsumerSource, ackState: AckState) {
    this.#source = source;
    this.#ackState = ackState;
  }

  /** Whether the first message is known to be the one that was due soonest. */
  get hasNext(): boolean {
    return this.#heap.firstKey <= this.#horizon;
  }

  get needsSearch(): boolean {
    return this.#heap.size > 0 && !this.hasNext && this.#ackState.next > this.#readOnTo;
  }

  add(seq: number, dueAt: number, now: number): void {
    this.#heap.push(dueAt, seq);
    // The clock may have been set back.
    this.#horizon = Math.min(this.#horizon, now);
  }

  /** Notes the timestamp of the first unread message. */
  readUpTo(timestamp: number): void {
    if (timestamp > this.#horizon) this.#horizon = timestamp;
  }

  readToEnd(): void {
    this.#readOnTo = 0;
  }

  async search(): Promise<void> {
    const { lastSeq, clock } = this.#source;
    const { tailStart, filter } = this.#ackState;
    const horizon = Math.max(clock.now(), this.#heap.firstKey);
    const from = Math.max(tailStart, this.#searchedTo + 1);
    if (from <= lastSeq && (await this.#source.countDelayed(from, filter, 0)) > 0) this.#readOnTo = lastSeq;
    else this.#horizon = horizon;
    this.#searchedTo = lastSeq;
  }

  /** Returns up to `max` of the messages that may go, in order, and keeps them. */
  peek(max: number): number[] {
    const first: [dueAt: number, seq: number][] = [];
    while (first.length < max && this.hasNext) first.push([this.#heap.firstKey, this.#heap.removeAt(0)]);
    for (const [dueAt, seq] of first) this.#heap.push(dueAt, seq);
    return first.map(([, seq]) => seq);
  }

  /** The first message, if it may go. */
  get next(): { seq: number; dueAt: number } | undefined {
    return this.hasNext ? { seq: this.#heap.at(0) as number, dueAt: this.#heap.firstKey } : undefined;
  }

  /** Removes and returns the first message. */
  take(): number {
    const seq = this.#heap.removeAt(0);
    this.dropCancelled();
    return seq;
  }

  /** A message that is no longer deferred goes when it comes first, or when such messages are the most. */
  dropCancelled(): void {
    const [heap, { deferred }] = [this.#heap, this.#ackState];
    if (heap.size > 2 * deferred.size) heap.rebuild((seq, dueAt) => (deferred.has(seq) ? dueAt : undefined));
    while (heap.size > 0 && !deferred.has(heap.at(0) as number)) heap.removeAt(0);
  }
}
