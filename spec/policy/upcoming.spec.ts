// The list of a span's messages that expire next.

import { expect, it } from "vitest";
import { UPCOMING_MESSAGES, Upcoming } from "../../lib/policy/upcoming.js";
import { Random } from "../support/random.js";
import { range } from "../support/stores.js";

const random = new Random(1);

it.each([
  ["in no order", () => 1 + random.below(100_000)],
  ["with many ties", () => 1 + random.below(30)],
  ["rising", (seq) => seq],
  ["falling", (seq) => 2000 - seq],
  ["all at once", () => 7],
])("lists the soonest of times that come %s", (_, timeOf) => {
  const [seqs, upcoming] = [range(1, 1000), new Upcoming(0)];
  const times = seqs.map(timeOf);
  for (const seq of seqs) upcoming.add(seq, times[seq - 1]);
  upcoming.trim();
  const sorted = times.toSorted((a, b) => a - b);
  const until = sorted[UPCOMING_MESSAGES];
  expect(upcoming.between(1, until - 1)).toEqual(seqs.filter((seq) => times[seq - 1] < until));
  expect(upcoming.between(1, until)).toBeUndefined();
  expect([upcoming.nextAfter(0), upcoming.nextAfter(until - 1)]).toEqual([sorted[0], until]);
});
