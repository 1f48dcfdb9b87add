// Tests of RangeSet, the compact set of sequence numbers.

import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { ByteReader, ByteWriter } from "../../lib/util/bytes.js";
import { RangeSet } from "../../lib/util/range-set.js";
import { range } from "../support/stores.js";

const seq = fc.integer({ min: 1, max: 600 });
// Up to 150 runs, since addAll changes its method at 64.
const runs = fc.array(fc.tuple(seq, fc.oneof({ arbitrary: fc.nat(1), weight: 30 }, fc.nat(40))), {
  maxLength: 150,
  size: "max",
});
const check = (...property) => fc.assert(fc.property(...property), { seed: 3, numRuns: 200 });

function build(list) {
  const [set, model] = [new RangeSet(), new Set()];
  for (const [first, more] of list) {
    set.add(first, first + more);
    for (const each of range(first, first + more)) model.add(each);
  }
  return { set, model };
}

function expectMembers(set, members) {
  const sorted = [...new Set(members)].sort((a, b) => a - b);
  const found = [];
  set.eachRun((first, last) => found.push(...range(first, last)));
  expect(found.join()).toBe(sorted.join());
  expect([set.runs, set.size, set.isEmpty, set.first, set.last]).toEqual([
    sorted.filter((each, at) => sorted[at - 1] !== each - 1).length,
    sorted.length,
    sorted.length === 0,
    sorted[0] ?? Number.POSITIVE_INFINITY,
    sorted.at(-1) ?? 0,
  ]);
}

describe("RangeSet, against a plain set,", () => {
  it("holds what was added, in the fewest runs, and reads back what it wrote", () =>
    check(runs, (list) => {
      const { set, model } = build(list);
      const writer = new ByteWriter();
      set.write(writer);
      for (const each of [set, RangeSet.read(new ByteReader(writer.finish()))]) expectMembers(each, model);
    }));

  it("answers for sequences and ranges", () =>
    check(runs, seq, fc.nat(30), (list, first, more) => {
      const { set, model } = build(list);
      const skip = (from, step) => (model.has(from) ? skip(from + step, step) : from);
      const inside = range(first, first + more).filter((each) => model.has(each));
      expect([set.has(first), set.overlaps(first, first + more), set.skip(first), set.skip(first, -1)]).toEqual([
        model.has(first),
        inside.length > 0,
        skip(first, 1),
        skip(first, -1),
      ]);
      expectMembers(set.within(first, first + more), inside);
      expectMembers(set.within(first, first - 1), []);
    }));

  it("subtracts and unites, and leaves the other as it was", () =>
    check(runs, runs, (mine, theirs) => {
      const [a, b] = [build(mine), build(theirs)];
      const rest = [...a.model].filter((each) => !b.model.has(each));
      expectMembers(a.set.without(b.set), rest);
      a.set.addAll(b.set);
      expectMembers(a.set, [...a.model, ...b.model]);
      expectMembers(b.set, b.model);
    }));
});
