// Tells the log which consumers have yet to settle a message, so that it can count the message as dropped when a limit
// or expiry takes it.

import type { WaitingConsumers } from "../log/settings.js";
import { SubjectTrie } from "../message/subject-trie.js";
import type { AckState } from "./state/ack-state.js";

const NOBODY: readonly string[] = [];

/** Holds the ack states of a stream's consumers, and finds those that a subject concerns without asking the others. */
export class AckStates implements WaitingConsumers, Iterable<AckState> {
  readonly #all = new Set<AckState>();
  #index: { filtered: SubjectTrie<AckState>; others: AckState[] } | undefined;

  [Symbol.iterator](): Iterator<AckState> {
    return this.#all.values();
  }

  get size(): number {
    return this.#all.size;
  }

  add(ackState: AckState): void {
    this.#all.add(ackState);
    this.filtersChanged();
  }

  delete(ackState: AckState): void {
    this.#all.delete(ackState);
    this.filtersChanged();
  }

  filtersChanged(): void {
    this.#index = undefined;
  }

  ids(): string[] {
    return Array.from(this.#all, ({ id }) => id);
  }

  firstAwaitedSeq(): number {
    let first = Number.POSITIVE_INFINITY;
    for (const { firstUnsettled, exhausted } of this.#all) first = Math.min(first, firstUnsettled, exhausted.first);
    return first;
  }

  awaiting(seq: number, subject: string): readonly string[] {
    let ids: string[] | undefined;
    const ask = (ackStates: Iterable<AckState>): void => {
      for (const ackState of ackStates) {
        if (!ackState.needs(seq, subject) || ackState.pending.get(seq)?.settling) continue;
        ids ??= [];
        // Several filters of one consumer may match.
        if ((ackState.settings.subjects?.length ?? 0) < 2 || !ids.includes(ackState.id)) ids.push(ackState.id);
      }
    };
    this.#index ??= this.#buildIndex();
    ask(this.#index.others);
    if (!this.#index.filtered.isEmpty) this.#index.filtered.match(subject, ask);
    return ids ?? NOBODY;
  }

  #buildIndex(): { filtered: SubjectTrie<AckState>; others: AckState[] } {
    const filtered = new SubjectTrie<AckState>();
    const others: AckState[] = [];
    for (const ackState of this.#all) {
      const { subjects } = ackState.settings;
      // What a consumer holds already may have come to it under an earlier filter.
      if (!subjects || ackState.holdsAny) others.push(ackState);
      else for (const filter of subjects) filtered.add(filter, ackState);
    }
    return { filtered, others };
  }
}
