import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import { describe, expect, it, vi } from "vitest";
import { Engine } from "../../lib/fields/engine.js";
import { decodeFields } from "../../lib/fields/index.js";
import { ByteReader, ByteWriter } from "../../lib/util/bytes.js";
import { randomInts } from "../s2-wasm/inputs.js";
import { chunkOf, clock, encode, times } from "./inputs.js";

const corrupt = { name: "StoreError", code: "CORRUPT" };

function wrap(streams, length = streams.length) {
  const packed = brotliCompressSync(streams, { params: { [constants.BROTLI_PARAM_QUALITY]: 0 } });
  return Buffer.concat([new ByteWriter(8).varint(length).finish(), packed]);
}

/** A chunk with only the column of messages. */
function handMade(text, codes, operands = []) {
  const directory = new ByteWriter(32);
  for (const value of [2, 0, 0, text.length, codes.length, 0, operands.length, 0, 0, 0]) directory.varint(value);
  return wrap(Buffer.concat([directory.finish(), ...[text, codes, operands].map((bytes) => Buffer.from(bytes))]));
}

const decodeOne = (packed, bytes) => decodeFields(packed, new Uint32Array(1), 0, 1, bytes, clock);

describe("the decoder", () => {
  it("reads a chunk that is made by hand", async () => {
    const packed = handMade([97, 1, 1, 2, 0, 0, 1, 2, 1], [1, 2], [75]);
    expect((await decodeOne(packed, 7)).toString()).toBe("a-07.5\0");
  });

  it.each([
    ["a length that is too large", wrap(Buffer.alloc(10), 2 ** 40), 1],
    ["more bytes than it claims", wrap(Buffer.alloc(2 ** 24), 100), 1],
    ["too many columns", wrap(Buffer.of(0xff, 0xff, 0xff, 0x7f)), 1],
    ["a stream that runs past the end", wrap(Buffer.of(2, 0, 0, 0xff, 0xff, 0xff, 0x7f, 0, 0, 0, 0, 0, 0)), 1],
    ["bodies that are too large", handMade([97, 0], [1]), 2 ** 31],
    ["a body that is longer than its length", handMade([97, 97, 0], [1]), 1],
    ["a body that is shorter than its length", handMade([97, 0], [1]), 2],
    ["a template without an end", handMade([97, 2], [1]), 1],
    ["a value that holds itself", handMade([1, 1, 0], [1, 3], [0]), 1],
    ["nesting without end", handMade([1, 1, 0], [1, ...Array(100_000).fill(4)]), 1],
    ["a number that is too wide", handMade([0, 200, 0], [2], [1]), 200],
  ])("refuses %s", async (_name, packed, bytes) => {
    await expect(decodeOne(packed, bytes)).rejects.toMatchObject(corrupt);
  });

  it("answers damaged streams with the right length or CORRUPT, and is none the worse", async () => {
    const line = (at) =>
      `{"at":"2024-01-01T00:00:${10 + (at % 50)}Z","by":"u${at % 7}","v":[${at * 1.5},"\x01f0e1d2c${at}"]}`;
    const { bodies, subjects, ...rest } = chunkOf(times(60, line), (at) => at % 3);
    const packed = await encode({ bodies, subjects, ...rest });
    const reader = new ByteReader(packed);
    reader.varint();
    const streams = brotliDecompressSync(reader.rest());
    const decode = (bytes) => decodeFields(bytes, subjects, 0, 60, bodies.length, clock);
    const outcomes = new Set();
    for (let seed = 1; seed <= 4000; seed++) {
      const pick = randomInts(seed);
      const isInner = seed % 8 > 0;
      const damaged = Buffer.from(isInner ? streams : packed);
      for (let left = 1 + pick(3); left > 0; left--) damaged[pick(damaged.length)] = pick(pick(2) ? 256 : 10);
      const outcome = await decode(isInner ? wrap(damaged) : damaged).then(
        ({ length }) => length,
        ({ code }) => code,
      );
      expect([bodies.length, "CORRUPT"], `seed ${seed}`).toContain(outcome);
      outcomes.add(outcome);
    }
    expect(outcomes.size).toBe(2);
    expect((await decode(packed)).equals(bodies)).toBe(true);
  });
});

describe("the encoder", () => {
  const shapes = {
    "deep nesting": (at) => `${"[".repeat(1000)}${at}`,
    "keys that are data": (at) => `{${times(80, (key) => `"k${at}x${key}":${key}`)}}`,
    "tiny values": (at) => `[${times(250, (n) => (at * n) % 97)},${at}]`,
    "new strings": (at) => `[${times(100, (n) => `"${(100 * at + n).toString(36)}_"`)}]`,
    "bytes to escape": (at) => `${"\x01".repeat(1000)} ${at}`,
    "open quotes": (at) => `${at} ${'"\\{"'.repeat(250)}`,
  };

  it("does not start on a message that is too large for one step", async () => {
    const lines = times(5000, (at) => `{"at":${at},"note":"${"x".repeat(100)}"}`);
    expect(await encode(chunkOf([...lines, "y".repeat(1_000_000)]))).toBeDefined();
    expect(await encode(chunkOf([...lines, "y".repeat(1_100_000)]))).toBeUndefined();
  });

  it.each(Object.keys(shapes))("takes memory in proportion to %s, and gives the event loop turns", async (shape) => {
    const chunk = chunkOf(times(1000, shapes[shape]));
    const load = Engine.prototype.load;
    const used = [];
    const spy = vi.spyOn(Engine.prototype, "load").mockImplementation(function (bytes) {
      used.push(this.wasm);
      return load.call(this, bytes);
    });
    let [turns, most] = [0, 0];
    const nextTurn = async () => {
      turns++;
      most = Math.max(most, used.at(-1).allocate(0));
    };
    await encode(chunk, { nextTurn }).finally(() => spy.mockRestore());
    expect(turns).toBeGreaterThan(chunk.bodies.length / 100_000);
    expect(most).toBeLessThan(32 * chunk.bodies.length);
  });
});
