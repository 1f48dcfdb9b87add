import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { decodeElements, encodeElements } from "../../lib/s2-wasm/engine.js";
import { decode, encode } from "../../lib/s2-wasm/index.js";
import { expectSame, outcomeOf } from "./checks.js";
import { noise, patchwork, randomInts, records, vectorInputs } from "./inputs.js";
import { modelDecode } from "./model.js";
import { referenceLevels } from "./s2ref.js";

const vector = (name) => readFileSync(new URL(`../../data-samples/s2/${name}.block`, import.meta.url));

describe.each([1, 2] as const)("encoding at level %i", (level) => {
  it("writes valid blocks at every small length", () => {
    for (const source of [records(400), patchwork(400), Buffer.alloc(400, "a"), Buffer.alloc(400, "abc")]) {
      for (let length = 0; length <= source.length; length++) {
        const input = source.subarray(0, length);
        const block = encode(input, { level });
        expectSame(modelDecode(block)?.plain, input, `length ${length}`);
        expectSame(decode(block), input, `length ${length}`);
      }
    }
  });

  it("round-trips random mixtures of literals and matches", () => {
    for (let seed = 0; seed < 150; seed++) {
      const input = patchwork(randomInts(seed)(2 ** (10 + (seed % 10))), seed);
      expectSame(decode(encode(input, { level })), input, `seed ${seed}`);
    }
  });

  it("round-trips matches at the edges of every form", () => {
    const lengths = [4, 8, 9, 11, 12, 36, 64, 65, 67, 68, 72, 73, 128, 129, 271, 272, 327, 328, 65_804, 65_859, 65_860];
    for (const offset of [1, 15, 16, 33, 2047, 2048, 65_535, 65_536]) {
      for (const length of lengths) {
        const pattern = Buffer.concat([noise(Math.min(offset, 40)), Buffer.alloc(Math.max(0, offset - 40))]);
        const input = Buffer.concat([Buffer.alloc(offset + length, pattern), noise(20, 2)]);
        expectSame(decode(encode(input, { level })), input, `offset ${offset}, length ${length}`);
      }
    }
  });

  it("uses repeats and long offsets", () => {
    const block = encode(vectorInputs.distant, { level });
    expect([...modelDecode(block).kinds]).toEqual(expect.arrayContaining(["repeat", "copy4"]));
    expect(block.length).toBeLessThan(340);
  });

  it("splits a match longer than one repeat can be", () => {
    const input = Buffer.alloc(17_000_000);
    const block = encode(input, { level });
    expect(block.length).toBeLessThan(24);
    expectSame(decode(block), input);
  });

  it("adds at most ten bytes to what does not compress", () => {
    for (const length of [1, 60, 61, 257, 65_537, 1_000_000]) {
      expect(encode(noise(length), { level }).length).toBeLessThanOrEqual(length + 10);
    }
  });

  it("gives the same bytes whatever was encoded before", () => {
    const longer = records(3000);
    for (let length = 2000; length < 2100; length++) {
      encode(noise(3000));
      const first = encode(longer.subarray(0, length), { level });
      encode(longer);
      expectSame(encode(longer.subarray(0, length), { level }), first, `length ${length}`);
    }
  });

  it("comes within 3% of the reference's size", () => {
    const reference = vector(`records.${referenceLevels[level - 1]}`);
    expect(encode(vectorInputs.records, { level }).length).toBeLessThan(reference.length * 1.03);
  });
});

describe("decoding", () => {
  it.each(Object.keys(vectorInputs))("reads the reference's three encodings of %s", (name) => {
    for (const level of referenceLevels) expectSame(decode(vector(`${name}.${level}`)), vectorInputs[name], level);
  });

  it.each([
    ["nothing", []],
    ["an unfinished length", [0x80]],
    ["a length over 32 bits", [0xff, 0xff, 0xff, 0xff, 0x10]],
    ["too little output", [2, 0, 97]],
    ["too much output", [1, 4, 97, 98]],
    ["elements after the end", [1, 0, 97, 0, 98]],
    ["a literal cut short", [3, 8, 97, 98]],
    ["a literal of 2 ** 32 bytes", [1, 0xfc, 0xff, 0xff, 0xff, 0xff, 97]],
    ["a repeat before any copy", [5, 0, 97, 1, 0]],
    ["a two-byte offset of 0", [9, 0, 97, 1, 1, 14, 0, 0]],
    ["a four-byte offset of 0", [9, 0, 97, 1, 1, 15, 0, 0, 0, 0]],
    ["an offset before the start", [5, 0, 97, 1, 2]],
    ["a copy cut short", [5, 0, 97, 14, 1]],
  ])("refuses %s", (_name, bytes) => {
    expect(outcomeOf(() => decode(Uint8Array.from(bytes)))).toBe("CORRUPT");
  });

  it("agrees with a plain decoder on damaged blocks", () => {
    const blocks = [1, 2, 3, 4, 5, 6].map((seed) => encode(patchwork(200 * seed, seed), { level: 2 }));
    blocks.push(encode(records(900)), encode(records(900), { level: 2 }));
    let accepted = 0;
    for (let seed = 0; seed < 20_000; seed++) {
      const pick = randomInts(seed);
      const original = blocks[seed % blocks.length];
      const block = original.slice(0, pick(8) === 0 ? pick(original.length) : undefined);
      for (let edits = 1 + pick(3); edits > 0; edits--) block[pick(block.length)] = pick(4) === 0 ? pick(4) : pick(256);
      const expected = modelDecode(block)?.plain;
      const actual = outcomeOf(() => decode(block));
      if (expected) expectSame(actual, expected, `seed ${seed}`);
      else expect(actual, `seed ${seed}`).toMatch(/CORRUPT|MESSAGE_TOO_LARGE/);
      if (expected) accepted++;
    }
    expect(accepted).toBeGreaterThan(2000);
    expect(accepted).toBeLessThan(18_000);
  });

  it("stops early for a range, and never makes up bytes for a block cut short", () => {
    const input = patchwork(3000);
    const elements = encodeElements(input, 2).slice();
    const cut = elements.subarray(0, elements.length >> 1);
    let readable = 0;
    for (let end = 0; end <= input.length; end++) {
      expectSame(decodeElements(elements, input.length, end >> 1, end), input.subarray(end >> 1, end));
      const partial = decodeElements(cut, input.length, 0, end);
      if (partial) expectSame(partial, input.subarray(0, readable++));
    }
    expect(readable).toBeGreaterThan(0);
    expect(readable).toBeLessThan(input.length);
  });

  it("holds to maxBytes, which is 256 MiB by default", () => {
    const block = encode(records(1000));
    expect(decode(block, { maxBytes: 1000 })).toHaveLength(1000);
    expect(outcomeOf(() => decode(block, { maxBytes: 999 }))).toBe("MESSAGE_TOO_LARGE");
    expect(outcomeOf(() => decode(Uint8Array.of(0x80, 0x80, 0x80, 0x80, 1)))).toBe("CORRUPT");
    expect(outcomeOf(() => decode(Uint8Array.of(0x81, 0x80, 0x80, 0x80, 1)))).toBe("MESSAGE_TOO_LARGE");
    expect(() => decode(Uint8Array.of(0xff, 0xff, 0xff, 0xff, 15), { maxBytes: 2 ** 40 })).toThrow(/1 GiB/);
  });
});

describe("the entry point", () => {
  it("returns bytes that later calls leave alone", () => {
    const block = encode(records(5000));
    const plain = decode(block);
    decode(encode(noise(2_000_000)));
    decode(encode(noise(5000)));
    expectSame(plain, records(5000));
    expect([block.buffer.byteLength, plain.buffer.byteLength]).toEqual([block.length, plain.length]);
  });

  it.each([
    () => encode("text"),
    () => encode(new Uint16Array(4)),
    () => encode(noise(4), { level: 3 }),
    () => encode(noise(4), { levle: 1 }),
    () => decode(null),
    () => decode(Uint8Array.of(0), { maxBytes: Number.NaN }),
    () => decode(Uint8Array.of(0), { maxBytes: -1 }),
  ])("refuses %s", (call) => {
    expect(outcomeOf(call)).toBe("INVALID_ARGUMENT");
  });

  const run = (flag, script) => {
    const entry = JSON.stringify(new URL("../../dist/lib/s2-wasm/index.js", import.meta.url));
    const source = `import(${entry}).then(async ({ encode, decode }) => { ${script} })`;
    return execFileSync(process.execPath, [flag, "-e", source], { encoding: "utf8", stdio: "pipe" }).trim();
  };

  it("takes no memory for a false claim, and gives back what a large input took", () => {
    const script = `
      const megabytes = () => Math.floor(process.memoryUsage().external / 2 ** 20);
      try { decode(Uint8Array.of(0x80, 0x80, 0x80, 0x80, 1, 0, 97)); } catch {}
      const afterClaim = megabytes();
      decode(encode(new Uint8Array(50e6)));
      for (let turn = 0; turn < 100 && megabytes() >= 16; turn++) await new Promise((done) => setTimeout(done, 10, gc()));
      console.log(Math.max(afterClaim, megabytes()));`;
    expect(Number(run("--expose-gc", script))).toBeLessThan(16);
  });

  it("loads without WebAssembly, and says so on first use", () => {
    const script = "try { encode(new Uint8Array(1)); } catch (error) { console.log(error.code); }";
    expect(run("--jitless", script)).toBe("UNSUPPORTED");
  });
});
