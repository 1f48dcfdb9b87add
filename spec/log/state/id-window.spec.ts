// Holds the packed window of ids against a plain list.

import { expect, it } from "vitest";
import { IdWindow, idRecords } from "../../../lib/log/state/id-window.js";
import { Random } from "../../support/random.js";

it.each([1, 2, 3])("finds, ranges over and forgets ids as a list does (seed %i)", (seed) => {
  const random = new Random(seed);
  const window = new IdWindow("batchId");
  const anyId = () => `${["", "é", "😀".repeat(40)][random.below(3)]}${random.below(4000)}`;
  let [list, seq, time] = [[], 2 ** 40, 1e12];
  for (let round = 0; round < 60; round++) {
    for (let count = random.below(random.chance(0.2) ? 5000 : 200); count > 0; count--) {
      time += random.below(2);
      const record = { type: "batchId", id: anyId(), firstSeq: seq + 1, lastSeq: seq + 1 + random.below(200), time };
      seq = record.lastSeq;
      window.add(record);
      list.push(record);
    }
    if (random.chance(0.2)) {
      time -= random.below(300);
      window.arrivedBy(time);
      list = list.map((record) => ({ ...record, time: Math.min(record.time, time) }));
    }
    const from = seq - random.below(100_000);
    const range = window.within(from, from + 50_000);
    const inRange = list.filter(({ firstSeq }) => firstSeq >= from && firstSeq <= from + 50_000);

    const cutoff = time - random.below(random.chance(0.3) ? 2 : 4000);
    window.forgetUpTo(cutoff);
    list = list.filter((record) => record.time > cutoff);
    expect([window.size, window.oldestTime]).toEqual([list.length, list[0]?.time ?? Infinity]);
    if (list.length === 0) expect(window.textBytes).toBe(0);
    // A range stays good after its ids have been forgotten.
    expect([range.length, idRecords(range, () => true)]).toEqual([inRange.length, inRange]);
    const newest = new Map(list.map((record) => [record.id, record]));
    const ids = Array.from({ length: 200 }, anyId);
    expect(ids.map((id) => window.get(id))).toEqual(ids.map((id) => newest.get(id)));
  }
});
