// A compact set of sequence numbers, used above all to record which messages have been removed.

import type { ByteReader, ByteWriter } from "./bytes.js";

/** A `RangeSet` that its holder may read and not change. */
export type ReadonlyRangeSet = Omit<RangeSet, "add" | "addAll">;

/** A set of sequences, kept as sorted runs that neither touch nor overlap. All bounds are inclusive. */
export class RangeSet {
  /** The first and last sequence of each run, one run after another. */
  #bounds: number[] = [];

  /** The set of these runs, given as first, last, first, last and so on, in any order. It may keep the array. */
  static of(bounds: number[]): RangeSet {
    const set = new RangeSet();
    let at = 2;
    while (at < bounds.length && bounds[at] > bounds[at - 1] + 1) at += 2;
    if (at >= bounds.length) set.#bounds = bounds;
    else {
      // Sorting the firsts and the lasts apart pairs them differently, but the runs still cover the same sequences.
      const sorted = (side: number): Float64Array =>
        new Float64Array(bounds.length / 2).map((_, run) => bounds[2 * run + side]).sort();
      const [firsts, lasts] = [sorted(0), sorted(1)];
      for (let run = 0; run < firsts.length; run++) set.add(firsts[run], lasts[run]);
    }
    return set;
  }

  static read(reader: ByteReader): RangeSet {
    const set = new RangeSet();
    for (let runs = reader.count(), last = 0; runs > 0; runs--) {
      const first = last + reader.varint();
      last = first + reader.varint();
      set.add(first, last);
    }
    return set;
  }

  write(writer: ByteWriter): void {
    writer.varint(this.runs);
    let previous = 0;
    for (const bound of this.#bounds) {
      writer.varint(bound - previous);
      previous = bound;
    }
  }

  /** The runs as plain data, from which `of` makes the set again. */
  toBounds(): number[] {
    return [...this.#bounds];
  }

  get runs(): number {
    return this.#bounds.length / 2;
  }

  get isEmpty(): boolean {
    return this.#bounds.length === 0;
  }

  /** The number of sequences in the set. */
  get size(): number {
    let size = 0;
    this.eachRun((first, last) => {
      size += last - first + 1;
    });
    return size;
  }

  /** The lowest member, or Infinity if the set is empty. */
  get first(): number {
    return this.#bounds[0] ?? Number.POSITIVE_INFINITY;
  }

  /** The highest member, or 0 if the set is empty. */
  get last(): number {
    return this.#bounds.at(-1) ?? 0;
  }

  /** Whether the set has more than so many members. It counts no further than it must. */
  exceeds(members: number): boolean {
    const bounds = this.#bounds;
    let count = 0;
    for (let at = 0; at < bounds.length && count <= members; at += 2) count += bounds[at + 1] - bounds[at] + 1;
    return count > members;
  }

  has(seq: number): boolean {
    return this.overlaps(seq, seq);
  }

  overlaps(first: number, last: number): boolean {
    const at = this.#runReaching(first);
    return at < this.#bounds.length && this.#bounds[at] <= last;
  }

  /** The nearest sequence not in the set, going from `seq` in the direction given. */
  skip(seq: number, step: 1 | -1 = 1): number {
    const at = this.#runReaching(seq);
    if (at === this.#bounds.length || this.#bounds[at] > seq) return seq;
    return step > 0 ? this.#bounds[at + 1] + 1 : this.#bounds[at] - 1;
  }

  /** The nearest member, going from `seq` in the direction given. If there is none, it is past every sequence. */
  seek(seq: number, step: 1 | -1): number {
    const bounds = this.#bounds;
    const at = this.#runReaching(seq);
    if (at < bounds.length && bounds[at] <= seq) return seq;
    if (step > 0) return at < bounds.length ? bounds[at] : Number.MAX_SAFE_INTEGER;
    return at > 0 ? bounds[at - 1] : 0;
  }

  add(first: number, last: number = first): void {
    const bounds = this.#bounds;
    const end = bounds.length;
    if (end === 0 || first > bounds[end - 1] + 1) bounds.push(first, last);
    else if (first >= bounds[end - 2]) bounds[end - 1] = Math.max(last, bounds[end - 1]);
    else {
      const from = this.#runReaching(first - 1);
      let to = from;
      while (to < end && bounds[to] <= last + 1) to += 2;
      if (to === from) bounds.splice(from, 0, first, last);
      else bounds.splice(from, to - from, Math.min(first, bounds[from]), Math.max(last, bounds[to - 1]));
    }
  }

  addAll(other: ReadonlyRangeSet): void {
    // A few runs are spliced in; many are cheaper to merge in one pass.
    if (other.runs < 64 || other.first > this.last) {
      other.eachRun((first, last) => this.add(first, last));
      return;
    }
    if (other === this) return;
    // The merge goes backwards and in place, since a large set may take a few runs from every frame that is written.
    const [mine, theirs] = [this.#bounds, (other as RangeSet).#bounds];
    let [a, b] = [mine.length, theirs.length];
    for (const bound of theirs) mine.push(bound);
    let merged = mine.length;
    while (a > 0 || b > 0) {
      const isMine = b === 0 || (a > 0 && mine[a - 1] > theirs[b - 1]);
      const last = isMine ? mine[--a] : theirs[--b];
      const first = isMine ? mine[--a] : theirs[--b];
      if (merged < mine.length && last + 1 >= mine[merged]) mine[merged] = Math.min(first, mine[merged]);
      else {
        mine[--merged] = last;
        mine[--merged] = first;
      }
    }
    if (merged > 0) mine.splice(0, merged);
  }

  /** Returns a new set of the members from `first` to `last`. */
  within(first: number, last: number = Number.POSITIVE_INFINITY): RangeSet {
    const part = new RangeSet();
    const bounds = this.#bounds;
    for (let at = this.#runReaching(first); first <= last && at < bounds.length && bounds[at] <= last; at += 2) {
      part.#bounds.push(Math.max(first, bounds[at]), Math.min(last, bounds[at + 1]));
    }
    return part;
  }

  /** Returns a new set of the members that are not in `other`. */
  without(other: ReadonlyRangeSet): RangeSet {
    const rest = new RangeSet();
    const set = other as RangeSet;
    const excluded = set.#bounds;
    this.eachRun((first, last) => {
      let from = first;
      for (let at = set.#runReaching(first); at < excluded.length && excluded[at] <= last; at += 2) {
        if (excluded[at] > from) rest.#bounds.push(from, excluded[at] - 1);
        from = excluded[at + 1] + 1;
      }
      if (from <= last) rest.#bounds.push(from, last);
    });
    return rest;
  }

  /** A new set of the members that the other has too. */
  intersection(other: RangeSet): RangeSet {
    const [fewer, more] = this.runs <= other.runs ? [this, other] : [other, this];
    return fewer.without(fewer.without(more));
  }

  eachRun(visit: (first: number, last: number) => void): void {
    for (let at = 0; at < this.#bounds.length; at += 2) visit(this.#bounds[at], this.#bounds[at + 1]);
  }

  /** Returns the position in `#bounds` of the first run that ends at or after `seq`. */
  #runReaching(seq: number): number {
    let low = 0;
    let high = this.#bounds.length >>> 1;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#bounds[2 * middle + 1] >= seq) high = middle;
      else low = middle + 1;
    }
    return 2 * low;
  }
}
