import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { decodeFields } from "../../lib/fields/index.js";
import { noise } from "../s2-wasm/inputs.js";
import * as inputs from "./inputs.js";

const { chunkOf, clock, encode, expectRoundTrip, times } = inputs;

describe("every byte comes back", () => {
  const kinds = {
    numbers: inputs.numbers,
    times: inputs.moments,
    "escapes and broken UTF-8": inputs.strings,
    "JSON, with duplicate keys": inputs.json,
    "JSON that is cut short": fc.tuple(inputs.json, fc.nat(40)).map(([text, length]) => text.slice(0, length)),
    rows: inputs.rows,
    "any bytes": inputs.bytes,
  };
  const settings = [(text) => text, (text) => `{"a":${text},"b":"${text}"}`, (text) => `at ${text} and x/${text}`];

  it.each(Object.keys(kinds))("%s", async (kind) => {
    const texts = fc.array(kinds[kind], { minLength: 1, maxLength: 40, size: "max" });
    const order = fc.array(fc.nat(), { maxLength: 150, size: "max" });
    const property = fc.asyncProperty(texts, order, fc.constantFrom(...settings), (drawn, picks, set) => {
      // The repeats make the chunk worth splitting, and bring in the codes for earlier values.
      const all = [...drawn, ...picks.map((pick) => drawn[pick % drawn.length]), ...drawn].map(set);
      const chunk = chunkOf([...all, ...times(8, () => "padding")], (at) => (picks[at] ?? 0) % 3);
      return expectRoundTrip(chunk).then(() => {});
    });
    await fc.assert(property, { seed: 30, numRuns: 60 });
  });

  it.each([23, 24, 25, 26, 20_000])("nested %i deep", async (depth) => {
    const nest = (levels, at) => `${'{"a":['.repeat(levels)}${at}${"]}".repeat(levels)}`;
    const arrays = (levels) => `${"[".repeat(levels)}"x 1"${"]".repeat(levels)}`;
    const texts = [arrays(3), arrays(depth), arrays(depth + 2), nest(depth, 1), nest(depth, 2), "[".repeat(depth)];
    await expectRoundTrip(chunkOf([...texts, ...texts]));
  });

  it("with more keys than there can be columns", async () => {
    const object = (at) => Object.fromEntries(times(100, (key) => [`k${key}`, { [`id${at % 3}-${key}`]: `v${at}` }]));
    await expectRoundTrip(chunkOf(times(200, (at) => JSON.stringify({ [`group${at % 20}`]: object(at) }))));
  });

  it("around a message that is too large to scan", async () => {
    const small = times(9000, (at) => `{"n":${at}}`);
    await expectRoundTrip(chunkOf([...small, JSON.stringify(times(60_000, (at) => at)), "", ...small]));
  });

  it("of any range, while other chunks are being decoded", async () => {
    const chunks = times(3, (n) => chunkOf(times(20_000, (at) => `{"n":${at * at * n},"by":"u${at % 77}"}`)));
    const packed = await Promise.all(chunks.map((chunk) => encode(chunk)));
    const checks = chunks.flatMap(({ messages, subjects }, n) =>
      [0, 15, 16, 17, 19_000].map(async (first) => {
        const wanted = Buffer.concat(messages.slice(first, first + 1000));
        const decoded = await decodeFields(packed[n], subjects, first, first + 1000, wanted.length, clock);
        expect(decoded.equals(wanted)).toBe(true);
      }),
    );
    await Promise.all(checks);
  });
});

describe("the encoder gives up", () => {
  it("on noise, on nothing and on too much", async () => {
    const random = times(50, (at) => noise(1000, at + 1).toString("latin1"));
    for (const texts of [random, [], [""], times(9, () => "a".repeat(2 ** 20))])
      expect(await encode(chunkOf(texts))).toBeUndefined();
  });

  it("when it fails, and works again afterwards", async () => {
    const chunk = chunkOf(times(100, (at) => `{"n":${at}}`));
    expect(await encode({ ...chunk, subjects: chunk.subjects.map(() => 7) })).toBeUndefined();
    expect(await encode({ ...chunk, lengths: chunk.lengths.map(() => 3) })).toBeUndefined();
    await expectRoundTrip(chunk);
  });
});
