// A block's Bloom filter in the cache: at first alone, and later merged with other blocks' filters of the same size.
//
// Testing a filter is mostly a wait for memory, and a lookup tests that of every block. Merged filters share one wait.

import { BloomFilters, MOST_MERGED_FILTERS } from "../../block/index/bloom.js";
import type { Term } from "../../block/index/term.js";
import type { Pacer } from "../../util/pacer.js";
import { type Cache, Slot } from "../cache.js";

// Merging a filter takes about half a millisecond, which a stream that is seldom searched should not pay.
const TESTS_BEFORE_MERGING = 256;
// Filters are merged only once. A growing stream therefore waits until it has enough new ones to be worth it.
const LEAST_MERGED_FILTERS = 8;
// The cache takes or drops merged filters together, so they should be a small part of it.
const MOST_MERGED_BYTES = 4 * 1024 * 1024;

class FiltersSlot extends Slot<BloomFilters> {
  /** How many blocks have their filter here. */
  blocks = 1;
}

export class BlockFilter {
  readonly #cache: Cache;
  #slot = new FiltersSlot();
  /** The bit that stands for this block's filter among those in the slot. */
  #bit = 1;
  #testsAlone = 0;

  constructor(cache: Cache) {
    this.#cache = cache;
  }

  get isLoaded(): boolean {
    return this.#slot.value !== undefined;
  }

  /** It has been tested so often that `mergeWith` should be called. */
  get isDueForMerging(): boolean {
    return this.#testsAlone >= TESTS_BEFORE_MERGING;
  }

  /** True only if the filter is in memory, and shows that the block has no entry for the term. */
  lacks(term: Term): boolean {
    const filters = this.#slot.get();
    if (filters === undefined) return false;
    if (filters.count === 1) this.#testsAlone++;
    return (term.holdersAmong(filters) & this.#bit) === 0;
  }

  /** Takes the block's filter, unless it has it already. */
  keep(filter: BloomFilters): void {
    if (this.isLoaded) return;
    this.forget();
    this.#cache.fill(this.#slot, filter, filter.weight);
  }

  forget(): void {
    if (--this.#slot.blocks === 0) this.#cache.empty(this.#slot);
    this.#slot = new FiltersSlot();
    this.#bit = 1;
    this.#testsAlone = 0;
  }

  /** Merges this filter and those after it in the list that are alone and of its size, if there are enough. */
  async mergeWith(list: readonly BlockFilter[], pacer: Pacer): Promise<void> {
    this.#testsAlone = 0;
    const bytes = this.#alone?.bytes;
    if (bytes === undefined) return;
    const members = list
      .filter((each) => each.#alone?.bytes === bytes)
      .slice(0, Math.min(MOST_MERGED_FILTERS, MOST_MERGED_BYTES / bytes));
    // This also keeps a lookup that runs meanwhile from starting on the same filters.
    for (const member of members) member.#testsAlone = 0;
    if (members.length < LEAST_MERGED_FILTERS) return;
    const filters = members.flatMap((member) => member.#alone ?? []);
    const merged = await BloomFilters.merge(filters, pacer);
    if (members.some((member, at) => member.#alone !== filters[at])) return;
    const slot = new FiltersSlot();
    slot.blocks = members.length;
    for (const [at, member] of members.entries()) {
      member.forget();
      member.#slot = slot;
      member.#bit = 1 << at;
    }
    this.#cache.fill(slot, merged, merged.weight);
  }

  get #alone(): BloomFilters | undefined {
    const filters = this.#slot.value;
    return filters?.count === 1 ? filters : undefined;
  }
}
