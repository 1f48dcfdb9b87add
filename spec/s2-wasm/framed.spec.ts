import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { crc32c } from "../../lib/s2-wasm/engine.js";
import { decodeStream, encodeStream } from "../../lib/s2-wasm/index.js";
import { expectSame, outcomeOf } from "./checks.js";
import { noise, records, vectorInputs } from "./inputs.js";

const chunk = (type, body) => Buffer.from([type, body.length, body.length >> 8, body.length >> 16, ...body]);
const identifier = chunk(0xff, Buffer.from("S2sTwO"));
const input = records(700);
const framed = encodeStream(input);
const dataChunk = framed.subarray(identifier.length);

describe("the framed format", () => {
  it("has CRC-32C's check value", () => {
    expect(crc32c(Buffer.from("123456789"))).toBe(0xe3069283);
  });

  it.each(Object.keys(vectorInputs))("reads the reference's %s", (name) => {
    const vector = readFileSync(new URL(`../../data-samples/s2/${name}.s2`, import.meta.url));
    expectSame(decodeStream(vector), vectorInputs[name]);
  });

  it("round-trips over many chunks, compressed and plain", () => {
    const large = Buffer.concat([records(1_500_000), noise(2_200_000), Buffer.alloc(15_000_000)]);
    for (const length of [0, 1, 2 ** 20, 2 ** 20 + 1, large.length]) {
      const part = large.subarray(0, length);
      expectSame(decodeStream(encodeStream(part)), part, `length ${length}`);
    }
  });

  it("stores plain what does not shrink, and takes a level", () => {
    expect(encodeStream(noise(1000))).toHaveLength(identifier.length + 8 + 1000);
    expect(encodeStream(records(50_000), { level: 2 }).length).toBeLessThan(encodeStream(records(50_000)).length);
  });

  it("reads joined streams, Snappy's identifier, and past skippable chunks", () => {
    const snappy = chunk(0xff, Buffer.from("sNaPpY"));
    const joined = Buffer.concat([framed, chunk(0x80, [1, 2]), snappy, chunk(0xfe, []), dataChunk]);
    expectSame(decodeStream(joined), Buffer.concat([input, input]));
  });

  it.each([
    ["no identifier", [dataChunk]],
    ["another format's identifier", [chunk(0xff, Buffer.from("MinLz1")), dataChunk]],
    ["a reserved chunk", [framed, chunk(0x7f, [])]],
    ["a chunk too short for its checksum", [identifier, chunk(1, [0, 0, 0])]],
    ["a chunk that claims over 4 MiB", [identifier, chunk(0, [0, 0, 0, 0, 0x81, 0x80, 0x80, 2])]],
  ])("refuses %s", (_name, parts) => {
    expect(outcomeOf(() => decodeStream(Buffer.concat(parts)))).toBe("CORRUPT");
  });

  it("refuses a stream cut anywhere inside a chunk", () => {
    for (let length = 1; length < framed.length; length++) {
      if (length !== identifier.length) expect(outcomeOf(() => decodeStream(framed.slice(0, length)))).toBe("CORRUPT");
    }
  });

  it("never returns other bytes after a flip in a chunk's length, checksum or body", () => {
    for (let bit = (identifier.length + 1) * 8; bit < framed.length * 8; bit++) {
      const damaged = framed.slice();
      damaged[bit >> 3] ^= 1 << (bit & 7);
      const outcome = outcomeOf(() => decodeStream(damaged));
      if (outcome !== "CORRUPT") expectSame(outcome, input, `bit ${bit}`);
    }
  });

  it("holds all chunks together to maxBytes", () => {
    const twice = Buffer.concat([framed, framed]);
    expect(decodeStream(twice, { maxBytes: 1400 })).toHaveLength(1400);
    expect(outcomeOf(() => decodeStream(twice, { maxBytes: 1399 }))).toBe("MESSAGE_TOO_LARGE");
  });
});
