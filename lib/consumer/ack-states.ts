// Finds the consumers that have yet to settle a message. The log asks so that it can count the message as dropped when
// a limit or expiry takes it, and an interest stream so that it can remove a message that nobody needs.

import type { WaitingConsumers } from "../log/settings.js";
import { SubjectTrie } from "../message/subject-trie.js";
import { MinHeap, notePlace } from "../util/min-heap.js";
import type { AckState } from "./state/ack-state.js";

/** A consumer's entry in a heap. Its key is a sequence below which the consumer needs nothing, and may lag behind. */
interface Listing {
  readonly ackState: AckState;
  readonly heap: MinHeap<Listing>;
  /** It is undefined for the messages that the consumer held when it was added. */
  readonly filter: string | undefined;
  place: number;
}

/** Holds the ack states of a stream's consumers by filter and by progress, so that a message costs only those it concerns. */
export class AckStates implements WaitingConsumers, Iterable<AckState> {
  /** The names of the consumers whose needs are unknown or changing. While there is any, every message is needed. */
  readonly unknown = new Set<string>();
  readonly #all = new Map<AckState, { id: string; listings: Listing[] }>();
  readonly #ids = new Set<string>();
  readonly #byFilter = new Map<string, MinHeap<Listing>>();
  readonly #bySubject = new SubjectTrie<MinHeap<Listing>>();
  /** What a consumer holds already may have come to it under an earlier filter. */
  readonly #holders = new MinHeap<Listing>({ onMove: notePlace });

  [Symbol.iterator](): Iterator<AckState> {
    return this.#all.keys();
  }

  get size(): number {
    return this.#all.size;
  }

  /** Call this again whenever the consumer's filter or id has changed, or its position has gone back. */
  add(ackState: AckState): void {
    this.delete(ackState);
    const { id, settings } = ackState;
    const holdsAny = ackState.holdsFrom() < Number.POSITIVE_INFINITY;
    const filters = settings.subjects && holdsAny ? [...settings.subjects, undefined] : (settings.subjects ?? [">"]);
    const listings = filters.map((filter) => ({ ackState, heap: this.#heapOf(filter), filter, place: -1 }));
    for (const listing of listings) listing.heap.push(keyOf(listing), listing);
    this.#all.set(ackState, { id, listings });
    this.#ids.add(id);
  }

  delete(ackState: AckState): void {
    const known = this.#all.get(ackState);
    if (!known) return;
    this.#all.delete(ackState);
    this.#ids.delete(known.id);
    for (const { heap, filter, place } of known.listings) {
      heap.removeAt(place);
      if (filter === undefined || heap.size > 0) continue;
      this.#byFilter.delete(filter);
      this.#bySubject.delete(filter, heap);
    }
  }

  has(id: string): boolean {
    return this.#ids.has(id);
  }

  /** Tells whether an interest stream should keep a new message on this subject. */
  wants(subject: string): boolean {
    let isWanted = this.unknown.size > 0;
    this.#bySubject.match(subject, () => {
      isWanted = true;
    });
    return isWanted;
  }

  isNeeded(seq: number, subject: string): boolean {
    return this.unknown.size > 0 || this.#someNeeding(seq, subject, () => true);
  }

  firstAwaitedSeq(): number {
    let first = Number.POSITIVE_INFINITY;
    for (const { firstUnsettled, exhausted } of this) first = Math.min(first, firstUnsettled, exhausted.first);
    return first;
  }

  awaiting(seq: number, subject: string): Iterable<string> {
    // Several filters of one consumer may match.
    let ids: Set<string> | undefined;
    this.#someNeeding(seq, subject, ({ id, pending }) => {
      if (!pending.get(seq)?.settling) ids = (ids ?? new Set<string>()).add(id);
      return false;
    });
    return ids ?? [];
  }

  /** Whether `test` accepts any of the consumers that need a message. The others that it meets get their keys raised. */
  #someNeeding(seq: number, subject: string, test: (ackState: AckState) => boolean): boolean {
    const stale: Listing[] = [];
    const ask = (listing: Listing): boolean => {
      if (listing.ackState.needs(seq, subject)) return test(listing.ackState);
      stale.push(listing);
      return false;
    };
    let isFound = this.#holders.someUpTo(seq, ask);
    this.#bySubject.match(subject, (heaps) => {
      for (const heap of heaps) isFound ||= heap.someUpTo(seq, ask);
    });
    for (const listing of stale) listing.heap.rekey(listing.place, keyOf(listing));
    return isFound;
  }

  #heapOf(filter: string | undefined): MinHeap<Listing> {
    if (filter === undefined) return this.#holders;
    const heap = this.#byFilter.get(filter) ?? new MinHeap<Listing>({ onMove: notePlace });
    this.#byFilter.set(filter, heap);
    this.#bySubject.add(filter, heap);
    return heap;
  }
}

function keyOf({ ackState, filter }: Listing): number {
  return filter === undefined ? ackState.holdsFrom() : ackState.needsFrom();
}
