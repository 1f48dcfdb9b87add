// The due times of delayed messages. There may be millions, so they are kept in a typed array, at 16 bytes each.

const LEAST_CAPACITY = 16;

/** A min-heap of sequences, ordered by the time at which each falls due. */
export class DelayHeap {
  /** Each item is a due time followed by a sequence. */
  #items = new Float64Array(0);
  #size = 0;

  get size(): number {
    return this.#size;
  }

  /** The earliest due time, or Infinity if the heap is empty. */
  get firstDueAt(): number {
    return this.#size === 0 ? Number.POSITIVE_INFINITY : this.#items[0];
  }

  push(dueAt: number, seq: number): void {
    if (2 * this.#size === this.#items.length) this.#resize();
    const items = this.#items;
    let place = this.#size++;
    for (let parent = (place - 1) >> 1; place > 0 && items[2 * parent] > dueAt; parent = (place - 1) >> 1) {
      this.#put(place, items[2 * parent], items[2 * parent + 1]);
      place = parent;
    }
    this.#put(place, dueAt, seq);
  }

  /** Removes the item with the earliest due time, and returns its sequence. The heap must not be empty. */
  pop(): number {
    const items = this.#items;
    const first = items[1];
    const size = --this.#size;
    const dueAt = items[2 * size];
    let place = 0;
    for (let child = 1; child < size; child = 2 * place + 1) {
      if (child + 1 < size && items[2 * child + 2] < items[2 * child]) child++;
      if (items[2 * child] >= dueAt) break;
      this.#put(place, items[2 * child], items[2 * child + 1]);
      place = child;
    }
    this.#put(place, dueAt, items[2 * size + 1]);
    if (items.length > 8 * Math.max(size, LEAST_CAPACITY)) this.#resize();
    return first;
  }

  /** Keeps only the sequences that `keeps` accepts. */
  retain(keeps: (seq: number) => boolean): void {
    const items = this.#items.subarray(0, 2 * this.#size);
    this.clear();
    for (let at = 0; at < items.length; at += 2) if (keeps(items[at + 1])) this.push(items[at], items[at + 1]);
  }

  clear(): void {
    this.#items = new Float64Array(0);
    this.#size = 0;
  }

  #put(place: number, dueAt: number, seq: number): void {
    this.#items[2 * place] = dueAt;
    this.#items[2 * place + 1] = seq;
  }

  #resize(): void {
    const items = new Float64Array(2 * Math.max(LEAST_CAPACITY, 2 * this.#size));
    items.set(this.#items.subarray(0, 2 * this.#size));
    this.#items = items;
  }
}
