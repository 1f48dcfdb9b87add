// Bloom filters, alone and merged.

import { expect, it } from "vitest";
import {
  BloomFilters,
  BloomProbe,
  buildFilter,
  EMPTY_HASH,
  hashByte,
  MOST_MERGED_FILTERS,
} from "../../lib/block/index/bloom.js";
import { Pacer } from "../../lib/util/pacer.js";
import { range } from "../support/stores.js";

const filterOf = (terms) =>
  new BloomFilters(buildFilter(terms.map((term) => Buffer.from(term).reduce(hashByte, EMPTY_HASH))));
const holds = (filters, term, place = 0) => ((filters.holdersOf(new BloomProbe(Buffer.from(term))) >> place) & 1) === 1;

it.each([1, 13, 300, 5000])("a filter of %i terms holds them all, and few others", (count) => {
  const terms = range(1, count).map((n) => `user-${n}`);
  const filter = filterOf(terms);
  expect(terms.filter((term) => !holds(filter, term))).toEqual([]);
  expect(range(1, 10_000).filter((n) => holds(filter, `other-${n}`)).length).toBeLessThan(20);
});

it.each([1, 12, 200])("merged filters of %i terms each answer as they did alone", async (size) => {
  for (let count = 2; count <= MOST_MERGED_FILTERS; count++) {
    const lists = range(1, count).map((block) => range(1, size).map((n) => `user-${block}-${n}`));
    const singles = lists.map(filterOf);
    const merged = await BloomFilters.merge(singles, new Pacer(async () => {}));
    const terms = [...lists.flatMap((list) => list.slice(0, 12)), ...range(1, 100).map((n) => `other-${n}`)];
    const differing = terms.filter((term) =>
      singles.some((single, place) => holds(single, term) !== holds(merged, term, place)),
    );
    expect(differing, `${count} filters`).toEqual([]);
  }
});
