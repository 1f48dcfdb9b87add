// A priority queue that holds each value once, and in which a value's key can change.

import { MinHeap } from "./min-heap.js";

export class KeyedHeap<T> {
  readonly #places = new Map<T, number>();
  readonly #heap = new MinHeap<T>({
    onMove: (value, place) => (place < 0 ? this.#places.delete(value) : this.#places.set(value, place)),
  });

  /** The value with the lowest key. */
  get first(): T | undefined {
    return this.#heap.at(0);
  }

  /** The lowest key, or Infinity if the heap is empty. */
  get firstKey(): number {
    return this.#heap.firstKey;
  }

  /** The values whose key is at most `limit`, in no order. */
  upTo(limit: number): T[] {
    return this.#heap.upTo(limit);
  }

  /** Gives a value its key. With no key, the value leaves. */
  set(value: T, key: number | undefined): void {
    const place = this.#places.get(value);
    if (place !== undefined) this.#heap.removeAt(place);
    if (key !== undefined) this.#heap.push(key, value);
  }
}
