// The store's one cache, of decoded chunks and block indexes.

// How many recent misses are remembered, to tell a second use from a first.
const RECENT_MISSES = 256;

/** One budget of decoded chunks and indexes for a whole store. Keys are objects, so a replaced file shares none. */
export class Cache {
  readonly #budget: number;
  /** The least recently used first. */
  readonly #entries = new Map<object, { value: unknown; weight: number }>();
  #missed = new WeakSet<object>();
  #misses = 0;
  #used = 0;

  constructor(budget: number) {
    this.#budget = budget;
  }

  get<T>(key: object): T | undefined {
    const entry = this.#entries.get(key);
    if (!entry) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    return entry.value as T;
  }

  set(key: object, value: unknown, weight: number): void {
    this.delete(key);
    if (weight > this.#budget) return;
    this.#entries.set(key, { value, weight });
    this.#used += weight;
    for (const oldest of this.#entries.keys()) {
      if (this.#used <= this.#budget) break;
      this.delete(oldest);
    }
  }

  /**
   * Whether a value that was missed is worth keeping: if it was asked for a moment ago too, or if `intoFreeRoom` and
   * nothing has to go for it. Scans and scattered reads then neither flush the cache nor load the collector with
   * what nobody reads again.
   */
  wants(key: object, weight: number, intoFreeRoom: boolean): boolean {
    if (this.#missed.has(key) || (intoFreeRoom && this.#used + weight <= this.#budget)) return true;
    if (++this.#misses % RECENT_MISSES === 0) this.#missed = new WeakSet();
    this.#missed.add(key);
    return false;
  }

  delete(key: object): void {
    this.#used -= this.#entries.get(key)?.weight ?? 0;
    this.#entries.delete(key);
  }
}
