// The searches that take short cuts, against plain ones: an index's directory, and the table of chunks.

import { describe, expect, it } from "vitest";
import { decodeDirectory, encodeDirectory } from "../../lib/block/index/directory.js";
import { Term } from "../../lib/block/index/term.js";
import { ChunkTable, ChunkTableWriter } from "../../lib/block/sealed/chunk-table.js";
import { randomInts } from "../s2-wasm/inputs.js";

describe("a directory", () => {
  it("finds the last page that starts at or before a key, however often it is asked", () => {
    const letters = ["\0", "a", "b", "\x7f", "é"];
    for (let seed = 0; seed < 200; seed++) {
      const pick = randomInts(seed);
      const word = (most) => Array.from({ length: pick(most) }, () => letters[pick(5)]).join("");
      const common = word(6);
      const firsts = [...new Set(Array.from({ length: pick(60) }, () => common + word(8)))]
        .map((text) => Buffer.from(text))
        .sort(Buffer.compare);
      const pages = firsts.map((firstTerm, offset) => ({ offset, length: 1, firstTerm }));
      const { directory } = decodeDirectory(encodeDirectory(pages, Buffer.alloc(32, 0xff)));
      for (let turn = 0; turn < 80; turn++) {
        const term = Term.key((pick(4) === 0 ? "" : common) + word(8));
        const expected = firsts.findLastIndex((first) => Buffer.compare(first, term.bytes) <= 0);
        expect(directory.lastPageFor(term), `seed ${seed}, turn ${turn}`).toBe(expected);
      }
    }
  });
});

describe("a table of chunks", () => {
  it("finds the nearest chunk either way, however unevenly the sequences are spread", () => {
    for (let seed = 0; seed < 60; seed++) {
      const pick = randomInts(seed);
      const writer = new ChunkTableWriter(1000);
      const places = [];
      for (let n = pick(300), next = 1000; n > 0; n--) {
        const firstSeq = next + (pick(40) === 0 ? 2 ** pick(40) : 0);
        next = firstSeq + 1 + pick(30);
        places.push({ offset: 200 * places.length, length: 200, firstSeq, lastSeq: next - 1 });
        writer.add(places.at(-1));
      }
      const table = new ChunkTable(writer.finish(), 1000);
      for (const seq of [1000, ...places.flatMap(({ firstSeq, lastSeq }) => [firstSeq, lastSeq, lastSeq + 1])]) {
        expect([table.find(seq, 1), table.find(seq, -1)], `seed ${seed}, sequence ${seq}`).toEqual([
          places.find(({ lastSeq }) => lastSeq >= seq),
          places.findLast(({ firstSeq }) => firstSeq <= seq),
        ]);
      }
    }
  });
});
