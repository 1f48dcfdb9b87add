// Seekable blocks, and decoding a range of any block without the bytes before it.

import { describe, expect, it } from "vitest";
import { Dictionary, encodeWith } from "../../lib/s2-wasm/dictionary.js";
import { beginDecoding } from "../../lib/s2-wasm/dictionary-decoder.js";
import { varintSize, writeVarint } from "../../lib/s2-wasm/varint.js";
import { expectSame } from "./checks.js";
import { noise, patchwork, randomInts, records } from "./inputs.js";
import { modelDecode } from "./model.js";

const UNWRITTEN = 0xee;
const SOURCES = [records(90_000), patchwork(90_000), Buffer.alloc(90_000, "abc"), noise(90_000)];

function modelOf(elements, length, { content, repeat }) {
  const head = Buffer.alloc(varintSize(length));
  writeVarint(head, 0, length);
  return modelDecode(Buffer.concat([head, elements]), content, repeat)?.plain;
}

/** The output's memory is marked first, so that bytes left by an earlier block cannot pass for decoded ones. */
function begin(elements, length, { content, repeat }) {
  const decoding = beginDecoding(content, repeat, elements, 0, length);
  decoding.memory.fill(UNWRITTEN, decoding.start, decoding.end);
  return decoding;
}

function rangeOf(decoding, from, to) {
  const { memory, start } = decoding;
  return decoding.decodeRange(start + from, start + to) ? memory.subarray(start + from, start + to) : undefined;
}

function randomCase(pick, mostBytes) {
  const source = SOURCES[pick(4)];
  const size = [16, 16 + pick(3000), 40_960, 65_536][pick(4)];
  const dictionary = new Dictionary(source.subarray(0, size), pick(size + 1));
  const plain = source.subarray(size, size + 1 + pick(mostBytes));
  const head = pick(3) === 0 ? 0 : 1 + pick(2 ** pick(11));
  const elements = Buffer.from(encodeWith(dictionary, plain, plain.length, 1, head));
  return { dictionary, plain, head, elements };
}

describe("a seekable block", () => {
  it("is ordinary S2, and the same whatever was encoded before", () => {
    for (let seed = 0; seed < 300; seed++) {
      const { dictionary, plain, head, elements } = randomCase(randomInts(seed), 6000);
      expectSame(modelOf(elements, plain.length, dictionary), plain, `seed ${seed}`);
      encodeWith(dictionary, SOURCES[seed % 4], 5000, 1, 700);
      expectSame(encodeWith(dictionary, plain, plain.length, 1, head), elements, `seed ${seed}`);
    }
  });

  it("gives a range without decoding what lies between it and the head", () => {
    const dictionary = new Dictionary(SOURCES[0].subarray(0, 20_000));
    const plain = SOURCES[0].subarray(20_000, 24_000);
    const skipsMiddle = (head) => {
      const decoding = begin(Buffer.from(encodeWith(dictionary, plain, 4000, 1, head)), 4000, dictionary);
      decoding.decodeTo(decoding.start + 300);
      expectSame(rangeOf(decoding, 3500, 3700), plain.subarray(3500, 3700));
      return decoding.memory.subarray(decoding.start + 1000, decoding.start + 3000).every((byte) => byte === UNWRITTEN);
    };
    expect([skipsMiddle(300), skipsMiddle(0)]).toEqual([true, false]);
  });
});

describe("decoding a range", () => {
  it("gives the right bytes of any block, in any order", () => {
    for (let seed = 0; seed < 1500; seed++) {
      const pick = randomInts(seed);
      const { dictionary, plain, head, elements } = randomCase(pick, 9000);
      const decoding = begin(elements, plain.length, dictionary);
      expect(decoding.decodeTo(decoding.start + (pick(4) === 0 ? pick(plain.length) : head))).toBe(true);
      for (let turn = 0; turn < 5; turn++) {
        const from = pick(plain.length + 1);
        const to = Math.min(plain.length, from + pick(2 ** pick(11)));
        expectSame(rangeOf(decoding, from, to), plain.subarray(from, to), `seed ${seed}, ${from} to ${to}`);
      }
    }
  });

  it("agrees with the model on damaged blocks, and never takes a bad one for whole", () => {
    let sound = 0;
    for (let seed = 0; seed < 4000; seed++) {
      const pick = randomInts(seed);
      const { dictionary, plain, head, elements } = randomCase(pick, 1500);
      for (let edits = 1 + pick(2); edits > 0; edits--) elements[pick(elements.length)] = pick(256);
      const expected = modelOf(elements, plain.length, dictionary);
      const decoding = begin(elements, plain.length, dictionary);
      const from = pick(plain.length);
      const found = decoding.decodeTo(decoding.start + head) ? rangeOf(decoding, from, plain.length) : undefined;
      if (expected) expectSame(found, expected.subarray(from), `seed ${seed}`);
      else expect(found, `seed ${seed}`).toBeUndefined();
      if (expected) sound++;
    }
    expect(sound).toBeGreaterThan(400);
    expect(sound).toBeLessThan(3600);
  });
});
