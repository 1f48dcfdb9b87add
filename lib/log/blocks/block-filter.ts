// A block's Bloom filter in the cache: at first alone, and later merged with other blocks' filters of the same size.
//
// A lookup tests the filter of every block, and each test is mostly a miss in the processor's cache. Filters that are
// merged are all tested for the price of one.

import { BloomFilters, MOST_MERGED_FILTERS } from "../../block/index/bloom.js";
import type { Term } from "../../block/index/term.js";
import type { Pacer } from "../../util/pacer.js";
import { type Cache, Slot } from "../cache.js";

// Merging a filter takes about half a millisecond, which a stream that is seldom searched should not pay.
const TESTS_BEFORE_MERGING = 256;
// No filter can join those that are already merged, so a growing stream waits until it has enough new ones.
const LEAST_MERGED_FILTERS = 8;
// The cache takes or drops merged filters together, so they should be a small part of it.
const MOST_CACHE_SHARE = 1 / 16;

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
  #isMerging = false;
  #builtIndex: Slot<unknown> | undefined;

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
    this.#builtIndex?.get();
    return (term.holdersAmong(filters) & this.#bit) === 0;
  }

  /**
   * Takes the block's filter, unless it has it already. An index that was built in memory is costly to build again, so
   * its slot is given too, and each test of the filter counts as a use of it.
   */
  keep(filter: BloomFilters, builtIndex?: Slot<unknown>): void {
    this.#builtIndex = builtIndex;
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

  /** Merges the first filters in the list that are alone and of this one's size, if there are enough of them. */
  async mergeWith(list: readonly BlockFilter[], pacer: Pacer): Promise<void> {
    // Every lookup that was under way when this filter fell due comes here, and only the first has anything to do.
    const bytes = this.isDueForMerging ? this.#alone?.bytes : undefined;
    this.#testsAlone = 0;
    if (bytes === undefined) return;
    const members = list
      .filter((each) => each.#alone?.bytes === bytes && !each.#isMerging)
      .slice(0, Math.min(MOST_MERGED_FILTERS, (MOST_CACHE_SHARE * this.#cache.capacity) / bytes));
    for (const member of members) member.#testsAlone = 0;
    if (members.length < LEAST_MERGED_FILTERS) return;
    const filters = members.flatMap((member) => member.#alone ?? []);
    for (const member of members) member.#isMerging = true;
    const merged = await BloomFilters.merge(filters, pacer).finally(() => {
      for (const member of members) member.#isMerging = false;
    });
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
