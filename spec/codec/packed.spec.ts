import { describe, expect, it } from "vitest";
import { CODECS, codecOf, levelRule, pack, unpack, unpackRange } from "../../lib/codec/index.js";
import { systemClock } from "../../lib/disk/clock.js";
import { decode } from "../../lib/s2-wasm/index.js";
import { expectSame } from "../s2-wasm/checks.js";
import { noise, randomInts, records } from "../s2-wasm/inputs.js";

const clock = systemClock();
const PIECE = 256 * 1024;
const MAX = 2 ** 30;
const corrupt = { name: "StoreError", code: "CORRUPT" };
const mixed = Buffer.concat([records(PIECE), noise(PIECE), records(PIECE + 5, 2)]);

describe.each([...CODECS, "none" as const])("%s", (codec) => {
  it("round-trips at every kind of length", async () => {
    for (const length of [0, 1, 200, 300, 70_000, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, mixed.length]) {
      const plain = mixed.subarray(0, length);
      const packed = await pack(plain, codec, undefined, clock);
      if (length >= 300) expect(codecOf(packed)).toBe(codec);
      expectSame(await unpack(packed, length, clock), plain, `length ${length}`);
    }
  });

  it("stores raw what does not shrink", async () => {
    for (const plain of [noise(20_000), noise(2 * PIECE + 1)]) {
      const packed = await pack(plain, codec, undefined, clock);
      expect([codecOf(packed), packed.length]).toEqual(["none", plain.length + 4]);
      expectSame(await unpack(packed, MAX, clock), plain);
    }
  });

  it("reads ranges within and across pieces", async () => {
    const packed = await pack(mixed, codec, undefined, clock);
    const edges = [0, 1, 777, PIECE - 1, PIECE, PIECE + 1, 3 * PIECE, mixed.length];
    for (const start of edges) {
      for (const end of edges.filter((edge) => edge >= start)) {
        expectSame(await unpackRange(packed, start, end, MAX, clock), mixed.subarray(start, end), `${start} to ${end}`);
      }
    }
    await expect(unpackRange(packed, 0, mixed.length + 1, MAX, clock)).rejects.toMatchObject(corrupt);
    await expect(unpackRange(packed, 5, 4, MAX, clock)).rejects.toMatchObject(corrupt);
  });

  it("keeps calls that overlap apart, and shares no memory", async () => {
    const inputs = [1, 2, 3, 4, 5, 6].map((seed) => records(seed % 2 ? 900 : PIECE + 900, seed));
    const packed = await Promise.all(inputs.map((plain) => pack(plain, codec, undefined, clock)));
    const unpacked = await Promise.all(packed.map((each) => unpack(each, MAX, clock)));
    for (const bytes of [...packed, ...unpacked]) expect(bytes.buffer.byteLength).toBe(bytes.length);
    for (const each of packed) each.fill(0);
    for (const [index, plain] of inputs.entries()) expectSame(unpacked[index], plain);
  });

  it("lets the event loop turn at least once a mebibyte", async () => {
    let turns = 0;
    const counting = { ...clock, nextTurn: async () => void turns++ };
    const packed = await pack(Buffer.alloc(9 * 2 ** 20), codec, undefined, counting);
    expect(turns).toBeGreaterThanOrEqual(8);
    turns = 0;
    await unpack(packed, MAX, counting);
    expect(turns).toBeGreaterThanOrEqual(8);
  });

  it("refuses a length over the limit, a false one, and data cut short", async () => {
    const packed = await pack(records(1000), codec, undefined, clock);
    await expect(unpack(packed, 999, clock)).rejects.toMatchObject(corrupt);
    for (const change of [-1, 1]) {
      await expect(unpack(packed.with(1, packed[1] + change), MAX, clock)).rejects.toMatchObject(corrupt);
    }
    for (let length = 0; length < packed.length; length++) {
      await expect(unpack(packed.subarray(0, length), MAX, clock), `at ${length}`).rejects.toMatchObject(corrupt);
    }
  });

  it("answers random damage with CORRUPT or with bytes within the limit", async () => {
    const samples = [records(2000), Buffer.alloc(PIECE + 2000, "abcdefgh")];
    const packed = await Promise.all(samples.map((plain) => pack(plain, codec, undefined, clock)));
    for (let seed = 0; seed < 400; seed++) {
      const pick = randomInts(seed);
      const damaged = Buffer.from(packed[seed % 2]);
      damaged[pick(pick(2) ? 20 : damaged.length)] = pick(256);
      const outcome = await unpack(damaged, 2 * PIECE, clock).catch((error) => error);
      if (outcome instanceof Error) expect(outcome, `seed ${seed}`).toMatchObject(corrupt);
      else expect(outcome.length, `seed ${seed}`).toBe(samples[seed % 2].length);
    }
  });
});

describe("the packed format", () => {
  it("keeps its codec bytes", async () => {
    const codecs = ["none", "s2", "snappy", "lz4", "zstd", "gzip"] as const;
    for (const [byte, codec] of codecs.entries()) {
      expect([...(await pack(records(1000), codec, undefined, clock)).subarray(0, 3)]).toEqual([byte, 0xe8, 7]);
    }
    expect(() => codecOf(Uint8Array.of(7, 0))).toThrow(/no known codec/);
  });

  it("is one byte and an S2 block, for one piece of S2", async () => {
    expectSame(decode((await pack(records(9000), "s2", 1, clock)).subarray(1)), records(9000));
  });

  it.each([
    ["snappy", [2, 100, 0xff, 0xff, 0xff, 0xff, 0x0f, 0, 97]],
    ["lz4", [3, 100, 0xff, 0xff, 0xff, 0xff, 0x10, 97]],
    ["zstd", [4, 100, 0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0xff, 0xff, 0xff, 0x7f, 1, 0, 0]],
  ])("keeps from the %s decoder a piece that claims gigabytes", async (_codec, bytes) => {
    const error = await unpack(Uint8Array.from(bytes), MAX, clock).catch((thrown) => thrown);
    expect(error).toMatchObject(corrupt);
    expect(error.cause).toBeUndefined();
  });
});

describe("levels", () => {
  it.each([
    ["s2", 2],
    ["gzip", 9],
    ["zstd", 22],
  ] as const)("of %s run from 1 to %i, and change the size", async (codec, highest) => {
    const accepted = [0, 1, 1.5, highest, highest + 1].filter(levelRule(codec).accepts);
    expect(accepted).toEqual([1, highest]);
    const plain = records(60_000);
    const [low, high] = await Promise.all(accepted.map((level) => pack(plain, codec, level, clock)));
    expect(high.length).toBeLessThan(low.length);
    expectSame(await unpack(high, MAX, clock), plain);
  });

  it.each(["snappy", "lz4"] as const)("are refused for %s, which has none", async (codec) => {
    expect(levelRule(codec)).toBeUndefined();
    await expect(pack(records(100), codec, 1, clock)).rejects.toMatchObject({ code: "INVALID_CONFIG" });
  });

  it("that are slow run off this thread", async () => {
    const plain = records(PIECE);
    await pack(records(100), "zstd", 19, clock);
    let done = false;
    const packing = pack(plain, "zstd", 19, clock).finally(() => {
      done = true;
    });
    await clock.nextTurn();
    expect(done).toBe(false);
    expectSame(await unpack(await packing, MAX, clock), plain);
  });
});
