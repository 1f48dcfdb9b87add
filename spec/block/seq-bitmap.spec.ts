// Holds the bitmap of sequences against a plain `Set`.

import { expect, it } from "vitest";
import { ByteReader, ByteWriter } from "../../lib/util/bytes.js";
import { SeqBitmap } from "../../lib/util/seq-bitmap.js";
import { Random } from "../support/random.js";

it.each([1, 2 ** 32 - 2000, 2 ** 52])("agrees with a Set from %d on, and reads back what it writes", (base) => {
  const random = new Random(base % 1000);
  const [bitmap, model] = [new SeqBitmap(), new Set<number>()];
  for (let round = 0; round < 100; round++) {
    const [first, adds] = [base + random.below(5000), random.chance(0.5)];
    for (let seq = first + random.pick([0, 40, 1500]); seq >= first; seq--) {
      const changes = model.has(seq) !== adds;
      if ((adds ? bitmap.add(seq) : bitmap.delete(seq)) !== changes) expect.fail(`round ${round}, sequence ${seq}`);
      model[adds ? "add" : "delete"](seq);
    }
    const writer = new ByteWriter();
    bitmap.write(writer);
    const [copy, members] = [new SeqBitmap(), []];
    copy.read(new ByteReader(writer.finish()));
    copy.eachWithin(0, Infinity, (seq) => members.push(seq));
    expect(members.join()).toBe([...model].sort((a, b) => a - b).join());
    expect([bitmap.size, bitmap.has(first)]).toEqual([model.size, adds]);
    const except = SeqBitmap.of(members.filter((seq) => seq % 50 !== 0));
    expect(bitmap.firstFrom(first, except)).toBe(members.find((seq) => seq >= first && seq % 50 === 0) ?? Infinity);
  }
});
