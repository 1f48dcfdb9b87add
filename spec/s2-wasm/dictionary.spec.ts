// S2 dictionaries: both encoders and the decoder against the model, the edges of the format, and the public calls.

import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { Dictionary, decodeWith, encodeWith } from "../../lib/s2-wasm/dictionary.js";
import { decode, decodeStream, encode, encodeStream, loadDictionary, makeDictionary } from "../../lib/s2-wasm/index.js";
import { varintSize, writeVarint } from "../../lib/s2-wasm/varint.js";
import { expectSame, outcomeOf } from "./checks.js";
import { noise, patchwork, randomInts, records, vectorDictionary, vectorInputs } from "./inputs.js";
import { modelDecode } from "./model.js";
import { referenceLevels } from "./s2ref.js";

const vector = (name) => readFileSync(new URL(`../../data-samples/s2/${name}`, import.meta.url));

function blockOf(length, elements) {
  const head = Buffer.alloc(varintSize(length));
  writeVarint(head, 0, length);
  return Buffer.concat([head, Uint8Array.from(elements)]);
}

const literal = (count) => [(count - 1) << 2, ...noise(count, 9)];
const copy2 = (offset, count) => [((count - 1) << 2) | 2, offset & 255, offset >> 8];
const copy4 = (offset, count) => [((count - 1) << 2) | 3, offset & 255, (offset >> 8) & 255, offset >> 16, 0];
const repeat = (count) => [((count - 4) << 2) | 1, 0];
/** Elements for 265 to 65,800 bytes that need no dictionary. */
const filler = (count) => [0, 97, ...copy2(1, 4), 25, 0, (count - 265) & 255, (count - 265) >> 8];

/** Checks the decoder against the model, and returns whether they accept the block. */
function agrees(block, dictionary, context?) {
  const expected = modelDecode(block, dictionary.content, dictionary.repeat)?.plain;
  const actual = outcomeOf(() => decode(block, { dictionary }));
  if (expected) expectSame(actual, expected, context);
  else expect(actual, context).toMatch(/CORRUPT|MESSAGE_TOO_LARGE/);
  return expected !== undefined;
}

describe.each([1, 2] as const)("encoding a chunk at level %i", (level) => {
  it("round-trips inputs that continue, repeat or ignore the dictionary", () => {
    const sources = [records(140_000), patchwork(140_000), Buffer.alloc(140_000, "abc"), noise(140_000)];
    for (let seed = 0; seed < 1200; seed++) {
      const pick = randomInts(seed);
      const source = sources[pick(4)];
      const size = [0, 16, 16 + pick(100), 16 + pick(65_521), 65_536][pick(5)];
      const dictionary = size ? new Dictionary(source.subarray(0, size), pick(size + 1)) : undefined;
      const plain = source.subarray(Math.max(0, size - pick(2 ** pick(17))));
      const length = seed % 20 === 0 ? 65_530 + pick(40) : pick(2 ** pick(14));
      const elements = Buffer.concat([Buffer.of(255), encodeWith(dictionary, plain, length, level), Buffer.of(255)]);
      const target = Buffer.alloc(length + 2, 7);
      expect(decodeWith(dictionary, elements, 1, elements.length - 1, target, 1, length), `seed ${seed}`).toBe(true);
      expectSame(target, Buffer.concat([Buffer.of(7), plain.subarray(0, length), Buffer.of(7)]), `seed ${seed}`);
      expect(elements.length - 2, `seed ${seed}`).toBeLessThanOrEqual(length + 8);
    }
  });

  it("gives the same bytes whatever was encoded before", () => {
    const dictionaries = [undefined, ...[2, 3, 4, 5, 6].map((seed) => new Dictionary(records(500 * seed, seed)))];
    const plain = records(3000);
    for (let length = 2000; length < 2120; length++) {
      const dictionary = dictionaries[length % 6];
      encodeWith(dictionary, noise(3000), 3000, level);
      const first = encodeWith(dictionary, plain, length, level).slice();
      for (const other of dictionaries) encodeWith(other, plain, 3000, length % 5 ? level : 1);
      encodeWith(dictionary, plain, 3000, level);
      expectSame(encodeWith(dictionary, plain, length, level), first, `length ${length}`);
    }
  });

  it("comes within 3% of the reference's size", () => {
    const block = encode(vectorInputs.records, { level, dictionary: loadDictionary(vectorDictionary) });
    expect(block.length).toBeLessThan(vector(`records.${referenceLevels[level - 1]}.dictionary-block`).length * 1.03);
  });
});

describe("decoding with a dictionary", () => {
  it.each(referenceLevels)("reads the reference's %s encoding", (level) => {
    const dictionary = loadDictionary(vector("records.dictionary"));
    expectSame(decode(vector(`records.${level}.dictionary-block`), { dictionary }), vectorInputs.records);
  });

  it.each([
    ["an opening repeat", true, 100, 10, 8, repeat(8)],
    ["a first repeat after literals", true, 100, 10, 11, [...literal(3), ...repeat(8)]],
    ["a repeat position at the content's end", false, 100, 100, 5, [...literal(1), ...repeat(4)]],
    ["a copy from the first byte", true, 100, 0, 4, copy2(100, 4)],
    ["a copy from before the first byte", false, 100, 0, 4, copy2(101, 4)],
    ["a copy up to the last byte, then a repeat", true, 100, 0, 16, [...copy2(8, 8), ...repeat(8)]],
    ["a copy that runs into the output", false, 100, 0, 29, [...literal(20), ...copy2(28, 9)]],
    ["an offset of 0", false, 100, 0, 4, copy2(0, 4)],
    ["a copy longer than the output", false, 100, 0, 7, copy2(50, 8)],
    ["a copy that starts at byte 65,535", true, 100, 0, 65_599, [...filler(65_535), ...copy4(65_635, 64)]],
    ["a copy that starts at byte 65,536", false, 100, 0, 65_540, [...filler(65_536), ...copy4(65_636, 4)]],
    ["a repeat at byte 65,535", true, 100, 0, 65_543, [...filler(65_531), ...copy4(65_600, 4), ...repeat(8)]],
    ["a repeat at byte 65,536", false, 100, 0, 65_544, [...filler(65_532), ...copy4(65_600, 4), ...repeat(8)]],
    ["the longest offset", true, 65_536, 0, 65_539, [...filler(65_535), ...copy4(131_071, 4)]],
  ])("%s is valid: %s", (_name, isValid, size, position, length, elements) => {
    expect(agrees(blockOf(length, elements), new Dictionary(noise(size), position))).toBe(isValid);
  });

  it("agrees with the model on damaged blocks", () => {
    const cases = [16, 40, 300, 3000, 65_536].flatMap((size) =>
      [records, patchwork].map((shape) => {
        const source = shape(size + 500);
        const dictionary = new Dictionary(source.subarray(0, size), size >> 1);
        return { dictionary, original: encode(source.subarray(Math.max(0, size - 100)), { level: 2, dictionary }) };
      }),
    );
    let accepted = 0;
    for (let seed = 0; seed < 12_000; seed++) {
      const pick = randomInts(seed);
      const { dictionary, original } = cases[seed % cases.length];
      const block = original.slice(0, pick(8) === 0 ? pick(original.length) : undefined);
      for (let edits = 1 + pick(3); edits > 0; edits--) block[pick(block.length)] = pick(4) === 0 ? pick(4) : pick(256);
      if (agrees(block, dictionary, `seed ${seed}`)) accepted++;
    }
    expect(accepted).toBeGreaterThan(1000);
    expect(accepted).toBeLessThan(11_000);
  });

  it("uses the right one among more dictionaries than stay in memory", () => {
    const dictionaries = Array.from({ length: 450 }, (_, seed) => new Dictionary(noise(64, seed + 1)));
    const pick = randomInts(1);
    for (let turn = 0; turn < 3000; turn++) {
      const dictionary = dictionaries[pick(450)];
      expectSame(decode(blockOf(64, copy2(64, 64)), { dictionary }), dictionary.content, `turn ${turn}`);
    }
  });

  it.each([300_000, 4_000_000])("round-trips %i bytes, and refuses a false length", (length) => {
    const dictionary = makeDictionary(noise(1000));
    const input = Buffer.alloc(length, noise(1000));
    expectSame(decode(encode(input, { dictionary }), { dictionary }), input);
    expect(outcomeOf(() => decode(blockOf(length, copy2(64, 64)), { dictionary }))).toBe("CORRUPT");
  });
});

describe("the public calls", () => {
  it("copy the content, and save what they load", () => {
    const content = records(100);
    const dictionary = makeDictionary(content);
    content.fill(0);
    expectSame(dictionary.toBytes(), Buffer.concat([Buffer.of(0), records(100)]));
    expectSame(loadDictionary(vectorDictionary).toBytes(), vectorDictionary);
  });

  it.each([
    () => makeDictionary("sixteen letters or more"),
    () => makeDictionary(noise(15)),
    () => makeDictionary(noise(65_537)),
    () => loadDictionary(null),
    () => encode(noise(4), { dictionary: noise(100) }),
    () => decode(Uint8Array.of(0), { dictionary: { size: 16 } }),
    () => encodeStream(noise(4), { dictionary: makeDictionary(noise(16)) }),
    () => decodeStream(encodeStream(noise(4)), { dictionary: makeDictionary(noise(16)) }),
  ])("refuse %s", (call) => {
    expect(outcomeOf(call)).toBe("INVALID_ARGUMENT");
  });

  it("refuse what is not a stored dictionary", () => {
    for (const stored of [
      Buffer.alloc(0),
      Buffer.alloc(16),
      Buffer.alloc(65_538),
      Buffer.alloc(17, 17),
      Buffer.alloc(40, 255),
    ]) {
      expect(outcomeOf(() => loadDictionary(stored))).toBe("CORRUPT");
    }
  });
});
