// The library's one priority queue.

const LEAST_CAPACITY = 16;
const NO_KEYS = new Float64Array(0);

export interface MinHeapOptions<T> {
  /** Orders two values that have the same key. */
  precedes?(a: T, b: T): boolean;
  /** Is told each new place of a value, and -1 when the value leaves, so that `removeAt` needs no search. */
  onMove?(value: T, place: number): void;
  /** Makes room for the values. Millions of numbers belong in a typed array, which lies outside V8's heap. */
  allocate?(capacity: number): Record<number, T | undefined>;
}

/** An `onMove` for values that hold their own place. */
export function notePlace(value: { place: number }, place: number): void {
  value.place = place;
}

/** A binary heap of values, with the lowest key first. */
export class MinHeap<T> {
  readonly #options: MinHeapOptions<T>;
  #keys = NO_KEYS;
  #values: Record<number, T | undefined> = [];
  #size = 0;

  constructor(options: MinHeapOptions<T> = {}) {
    this.#options = options;
  }

  get size(): number {
    return this.#size;
  }

  /** The lowest key, or Infinity if the heap is empty. */
  get firstKey(): number {
    return this.#size === 0 ? Number.POSITIVE_INFINITY : this.#keys[0];
  }

  /** Returns the value at a place. The one with the lowest key is at 0. */
  at(place: number): T | undefined {
    return place >= 0 && place < this.#size ? this.#values[place] : undefined;
  }

  push(key: number, value: T): void {
    if (this.#size === this.#keys.length) this.#resize();
    this.#sift(key, value, this.#size++);
  }

  /** Removes and returns the value at a place, which must hold one. */
  removeAt(place: number): T {
    const value = this.#valueAt(place);
    const last = --this.#size;
    if (place < last) this.#sift(this.#keys[last], this.#valueAt(last), place);
    this.#values[last] = undefined;
    this.#options.onMove?.(value, -1);
    if (this.#keys.length > 4 * Math.max(last, LEAST_CAPACITY)) this.#resize();
    return value;
  }

  rekey(place: number, key: number): void {
    this.#sift(key, this.#valueAt(place), place);
  }

  /** Whether `test` accepts any value whose key is at most `limit`. It asks in no order, and looks at few others. */
  someUpTo(limit: number, test: (value: T) => boolean, place = 0): boolean {
    if (place >= this.#size || this.#keys[place] > limit) return false;
    if (test(this.#valueAt(place))) return true;
    return this.someUpTo(limit, test, 2 * place + 1) || this.someUpTo(limit, test, 2 * place + 2);
  }

  /** Returns the values whose key is at most `limit`, in no order. */
  upTo(limit: number): T[] {
    const found: T[] = [];
    this.someUpTo(limit, (value) => {
      found.push(value);
      return false;
    });
    return found;
  }

  /** Gives each value the key that `keyOf` returns for it, and drops those for which that is undefined. */
  rebuild(keyOf: (value: T, key: number) => number | undefined): void {
    const [keys, values, size] = [this.#keys, this.#values, this.#size];
    this.clear();
    for (let place = 0; place < size; place++) {
      const key = keyOf(values[place] as T, keys[place]);
      if (key !== undefined) this.push(key, values[place] as T);
    }
  }

  clear(): void {
    this.#keys = NO_KEYS;
    this.#values = [];
    this.#size = 0;
  }

  /** Moves a vacant place up or down to where this value belongs, and fills it. */
  #sift(key: number, value: T, vacant: number): void {
    const keys = this.#keys;
    let place = vacant;
    for (let parent = (place - 1) >> 1; place > 0 && this.#precedes(key, value, parent); parent = (place - 1) >> 1) {
      this.#put(place, keys[parent], this.#valueAt(parent));
      place = parent;
    }
    for (let child = 2 * place + 1; child < this.#size; child = 2 * place + 1) {
      if (child + 1 < this.#size && this.#precedes(keys[child + 1], this.#valueAt(child + 1), child)) child++;
      if (this.#precedes(key, value, child)) break;
      this.#put(place, keys[child], this.#valueAt(child));
      place = child;
    }
    this.#put(place, key, value);
  }

  #precedes(key: number, value: T, place: number): boolean {
    const other = this.#keys[place];
    return key < other || (key === other && (this.#options.precedes?.(value, this.#valueAt(place)) ?? false));
  }

  #valueAt(place: number): T {
    return this.#values[place] as T;
  }

  #put(place: number, key: number, value: T): void {
    this.#keys[place] = key;
    this.#values[place] = value;
    this.#options.onMove?.(value, place);
  }

  #resize(): void {
    const capacity = Math.max(LEAST_CAPACITY, 2 * this.#size);
    const keys = new Float64Array(capacity);
    const values = this.#options.allocate?.(capacity) ?? new Array<T | undefined>(capacity);
    keys.set(this.#keys.subarray(0, this.#size));
    for (let place = 0; place < this.#size; place++) values[place] = this.#values[place];
    this.#keys = keys;
    this.#values = values;
  }
}
