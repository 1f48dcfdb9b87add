// The store's one cache, of decoded spans and of the tables, dictionaries, index pages and chunks of sealed blocks.

// How many recent misses are remembered, to tell a second use from a first.
const RECENT_MISSES = 256;

/** A place for one cached value. Its owner holds it directly, because a lookup visits one in every block. */
export class Slot<T> {
  value: T | undefined = undefined;
  weight = 0;
  /** It has been used since the cache last considered emptying it. */
  wasUsed = false;

  get(): T | undefined {
    this.wasUsed = true;
    return this.value;
  }
}

/** When it is over its capacity, it empties the slots that have gone unused the longest, by the CLOCK algorithm. */
export class Cache {
  /** The memory that the cached values take, roughly. */
  bytes = 0;
  /** How often the messages or index pages that a read wanted were in memory, and how often they were not. */
  hits = 0;
  misses = 0;
  readonly capacity: number;
  /** The slots that hold a value, in the order in which they will be considered. */
  readonly #filled = new Set<Slot<unknown>>();
  /** The slots that only borrow room, and give it up as soon as any other value needs it. */
  readonly #borrowers = new Set<Slot<unknown>>();
  #borrowedBytes = 0;
  #missed = new WeakSet<object>();
  #refusals = 0;

  constructor(capacity: number) {
    this.capacity = capacity;
  }

  fill<T>(slot: Slot<T>, value: T, weight: number): void {
    this.empty(slot);
    if (weight > this.capacity) return;
    if (this.bytes + weight > this.capacity) this.#shrinkTo(this.capacity - weight);
    this.#put(slot, value, weight);
    this.#filled.add(slot);
  }

  /** Makes and keeps a value only if there is room that nothing else wants. It may displace an idle borrower. */
  fillSpareRoom<T>(slot: Slot<T>, weight: number, make: () => T): void {
    if (!this.#couldHold(weight)) return;
    const [oldest] = this.#borrowers;
    if (oldest && this.bytes + weight > this.capacity) this.#consider(oldest, this.#borrowers);
    if (this.bytes + weight > this.capacity) return;
    this.#put(slot, make(), weight);
    this.#borrowers.add(slot);
    this.#borrowedBytes += weight;
  }

  empty(slot: Slot<unknown>): void {
    if (slot.value === undefined) return;
    if (!this.#filled.delete(slot) && this.#borrowers.delete(slot)) this.#borrowedBytes -= slot.weight;
    this.bytes -= slot.weight;
    slot.value = undefined;
  }

  /**
   * Whether a value that was missed is worth keeping: if it was asked for a moment ago too, or if `intoFreeRoom` and
   * it needs no more than free or borrowed room. Scans and scattered reads then neither flush the cache nor load the collector with
   * what nobody reads again.
   */
  wants(slot: Slot<unknown>, weight: number, intoFreeRoom: boolean): boolean {
    if ((intoFreeRoom && this.#couldHold(weight)) || this.#missed.has(slot)) return true;
    if (++this.#refusals % RECENT_MISSES === 0) this.#missed = new WeakSet();
    this.#missed.add(slot);
    return false;
  }

  /** Whether so much more would fit if the borrowers left. */
  #couldHold(weight: number): boolean {
    return this.bytes - this.#borrowedBytes + weight <= this.capacity;
  }

  #put<T>(slot: Slot<T>, value: T, weight: number): void {
    slot.value = value;
    slot.weight = weight;
    slot.wasUsed = false;
    this.bytes += weight;
  }

  /** It frees a little more than is asked, because starting to iterate a Set after many deletions is not cheap. */
  #shrinkTo(bytes: number): void {
    for (const borrower of this.#borrowers) {
      this.empty(borrower);
      if (this.bytes <= bytes) return;
    }
    for (const oldest of this.#filled) {
      if (this.bytes <= bytes - this.capacity / 256) return;
      this.#consider(oldest, this.#filled);
    }
  }

  /** Empties a slot that has gone unused, and sends any other to the back of its queue. */
  #consider(slot: Slot<unknown>, queue: Set<Slot<unknown>>): void {
    if (slot.wasUsed) {
      slot.wasUsed = false;
      queue.delete(slot);
      queue.add(slot);
    } else this.empty(slot);
  }
}

/** A slot that loads its value when that is missing. Callers that ask during a load share it. */
export class LoadingSlot<T> extends Slot<T> {
  readonly #cache: Cache;
  readonly #load: () => Promise<T>;
  readonly #weigh: (value: T) => number;
  #loading: Promise<T> | undefined;

  constructor(cache: Cache, load: () => Promise<T>, weigh: (value: T) => number) {
    super();
    this.#cache = cache;
    this.#load = load;
    this.#weigh = weigh;
  }

  /** Gives the value even if the cache has no room to keep it. */
  load(): T | Promise<T> {
    const value = this.get();
    if (value !== undefined) return value;
    this.#loading ??= this.#loadAndKeep();
    return this.#loading;
  }

  /** Drops the value, and the result of a load that is under way. */
  forget(): void {
    this.#loading = undefined;
    this.#cache.empty(this);
  }

  #loadAndKeep(): Promise<T> {
    const loading: Promise<T> = this.#load()
      .then((value) => {
        if (this.#loading === loading) this.#cache.fill(this, value, this.#weigh(value));
        return value;
      })
      .finally(() => {
        if (this.#loading === loading) this.#loading = undefined;
      });
    return loading;
  }
}
