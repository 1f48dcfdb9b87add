// Tells followers and consumers of the appends and removals that concern them, and costs the others nothing.

import type { Entry } from "../../block/columns/row.js";
import type { Change, Log } from "../../log/log.js";
import { SubjectTrie } from "../../message/subject-trie.js";
import type { SubjectFilter } from "../../message/subjects.js";
import { MinHeap, notePlace } from "../../util/min-heap.js";

/** The messages that one commit removed. */
export type Removal = NonNullable<Change["removal"]>;

/** Hears of a removal, and returns the sequence below which no later one concerns it. */
export type RemovalListener = (removal: Removal) => number;

export interface RemovalWatch {
  /** Has the listener hear of the next removal, whatever it last returned. */
  renew(): void;
  close(): void;
}

/** One reader's interest in new messages. */
export interface Subscription {
  /** The first sequence at or after `from` that may match, so that the reader need not scan what cannot. */
  skip(from: number): number;
  close(): void;
}

/** What is known of one subscription's matches: from `knownFrom` on, all lie between `first` and `last`. */
interface Subscriber {
  readonly listener: () => void;
  knownFrom: number;
  first: number;
  last: number;
}

export class Subscriptions {
  readonly #log: Log;
  readonly #filtered = new SubjectTrie<Subscriber>();
  readonly #unfiltered = new Set<Subscriber>();
  readonly #removalWatchers = new MinHeap<{ listener: RemovalListener; place: number }>({ onMove: notePlace });
  /** The subscribers have been told of every match up to this sequence. */
  #toldTo = 0;

  constructor(log: Log) {
    this.#log = log;
    log.watch((change) => this.#onChange(change));
  }

  /** Calls the listener after each commit that appends a match. A read-only log makes no such commits. */
  subscribe(filter: SubjectFilter | undefined, listener: () => void): Subscription {
    const filters = filter?.filters ?? [];
    const subscriber: Subscriber = { listener, knownFrom: this.#log.catalog.lastSeq + 1, first: 0, last: 0 };
    if (!filter) this.#unfiltered.add(subscriber);
    for (const each of filters) this.#filtered.add(each, subscriber);
    return {
      skip: (from) => this.#skip(subscriber, from),
      close: () => {
        subscriber.knownFrom = Number.POSITIVE_INFINITY;
        this.#unfiltered.delete(subscriber);
        for (const each of filters) this.#filtered.delete(each, subscriber);
      },
    };
  }

  watchRemovals(listener: RemovalListener): RemovalWatch {
    const watcher = { listener, place: -1 };
    this.#removalWatchers.push(0, watcher);
    return {
      renew: () => watcher.place >= 0 && this.#removalWatchers.rekey(watcher.place, 0),
      close: () => watcher.place >= 0 && this.#removalWatchers.removeAt(watcher.place),
    };
  }

  #skip(subscriber: Subscriber, from: number): number {
    if (from < subscriber.knownFrom) return from;
    if (from <= subscriber.last) return Math.max(from, subscriber.first);
    if (subscriber.last > 0) {
      subscriber.knownFrom = subscriber.last + 1;
      subscriber.first = subscriber.last = 0;
    }
    return Math.max(from, this.#toldTo + 1);
  }

  #onChange({ removal, rows }: Change): void {
    if (removal) this.#tellOf(removal);
    if (!rows?.length) return;
    const matches = this.#match(rows);
    for (const [subscribers, { first, last }] of matches) {
      for (const subscriber of subscribers) {
        subscriber.first = Math.min(subscriber.first || first, first);
        subscriber.last = Math.max(subscriber.last, last);
      }
    }
    this.#toldTo = rows[rows.length - 1].seq;
    for (const subscribers of matches.keys()) for (const { listener } of subscribers) listener();
  }

  #tellOf(removal: Removal): void {
    const { floor, seqs } = removal;
    for (const watcher of this.#removalWatchers.upTo(Math.max(floor - 1, seqs.isEmpty ? 0 : seqs.last))) {
      const from = watcher.listener(removal);
      this.#removalWatchers.rekey(watcher.place, from);
    }
  }

  /** The first and last match of each filter. A filter's subscribers are then visited once, not once for each row. */
  #match(rows: readonly Entry[]): Map<ReadonlySet<Subscriber>, { first: number; last: number }> {
    const matches = new Map<ReadonlySet<Subscriber>, { first: number; last: number }>();
    if (this.#unfiltered.size > 0)
      matches.set(this.#unfiltered, { first: rows[0].seq, last: rows[rows.length - 1].seq });
    if (this.#filtered.isEmpty) return matches;
    let seq = 0;
    const note = (subscribers: ReadonlySet<Subscriber>): void => {
      const range = matches.get(subscribers);
      if (range) range.last = seq;
      else matches.set(subscribers, { first: seq, last: seq });
    };
    for (const row of rows) {
      seq = row.seq;
      this.#filtered.match(row.subject, note);
    }
    return matches;
  }
}
