import type { Pending } from "./state/ack-state.js";

/** A heap by `dueAt` and then sequence. Entries know their place in it, so an ack takes one out at once. */
export class DueQueue {
  readonly #heap: Pending[] = [];

  get first(): Pending | undefined {
    return this.#heap[0];
  }

  has(entry: Pending): boolean {
    return entry.place >= 0 && this.#heap[entry.place] === entry;
  }

  add(entry: Pending): void {
    this.#heap.push(entry);
    this.#sift(entry, this.#heap.length - 1);
  }

  delete(entry: Pending): void {
    if (!this.has(entry)) return;
    const last = this.#heap.pop() as Pending;
    if (last !== entry) this.#sift(last, entry.place);
    entry.place = -1;
  }

  /** Moves every entry by the same time, which keeps their order. */
  shift(byMs: number): void {
    for (const entry of this.#heap) entry.dueAt += byMs;
  }

  #sift(entry: Pending, from: number): void {
    const heap = this.#heap;
    let place = from;
    const swapWith = (other: number): void => {
      heap[place] = heap[other];
      heap[place].place = place;
      place = other;
    };
    while (place > 0 && precedes(entry, heap[(place - 1) >> 1])) swapWith((place - 1) >> 1);
    for (let child = 2 * place + 1; child < heap.length; child = 2 * place + 1) {
      if (child + 1 < heap.length && precedes(heap[child + 1], heap[child])) child++;
      if (!precedes(heap[child], entry)) break;
      swapWith(child);
    }
    heap[place] = entry;
    entry.place = place;
  }
}

function precedes(a: Pending, b: Pending): boolean {
  return a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.seq < b.seq);
}
