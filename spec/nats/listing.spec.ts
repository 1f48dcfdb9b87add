import { expect, it } from "vitest";
import { wholeList } from "../../lib/nats/cluster/listing.js";
import { Random } from "../support/random.js";
import { range } from "../support/stores.js";

it.each(range(1, 20))(
  "lists every entry that stays, while others come and go between pages (seed %i)",
  async (seed) => {
    const random = new Random(seed);
    const all = range(1000, 1400).map(String);
    const staying = new Set(all.filter(() => random.chance(0.3)));
    const removed = random.pick([0.01, 0.3, 0.9]);
    let present = all;
    const list = await wholeList(async (offset) => {
      const page = { entries: present.slice(offset, offset + 32).map((name) => [name, 1]), total: present.length };
      present = all.filter((name) => staying.has(name) || random.chance(present.includes(name) ? 1 - removed : 0.01));
      return page;
    });
    expect([...staying].filter((name) => !list.has(name))).toEqual([]);
  },
);
