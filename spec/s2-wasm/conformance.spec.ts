import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, it, onTestFinished } from "vitest";
import { decode, decodeStream, encode, encodeStream, makeDictionary } from "../../lib/s2-wasm/index.js";
import { sample, sized } from "../support/scale.js";
import { expectSame } from "./checks.js";
import { noise, patchwork, records } from "./inputs.js";
import { peers, referenceLevels, s2ref } from "./s2ref.js";

const LENGTHS = sized([0, 13, 65_537], [0, 1, 13, 100, 5000, 65_536, 65_537, 1_100_000, 20_000_000]);
const shapes = { records, patchwork, noise, zeros: (length) => Buffer.alloc(length) };

describe.skipIf(!peers).each(Object.keys(shapes))("%s against s2ref (needs BLKSTORE_PEERS)", (shape) => {
  it.each(LENGTHS)("both ways at %i bytes", (length) => {
    const input = shapes[shape](length);
    for (const level of [1, 2] as const) {
      expectSame(s2ref("decode", encode(input, { level })), input, `our block at level ${level}`);
      expectSame(s2ref("decode-stream", encodeStream(input, { level })), input, `our stream at level ${level}`);
    }
    for (const level of referenceLevels) {
      expectSame(decode(s2ref("encode", input, level)), input, `its ${level} block`);
      expectSame(decodeStream(s2ref("encode-stream", input, level)), input, `its ${level} stream`);
    }
  });

  it.each(sample([16, 32_768, 65_536], [1]))("both ways with a dictionary of %i bytes", (size) => {
    const folder = mkdtempSync(join(tmpdir(), "s2-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const file = join(folder, "dictionary");
    const source = shapes[shape](size + 200_000);
    const dictionary = makeDictionary(source.subarray(0, size));
    writeFileSync(file, dictionary.toBytes());
    for (const length of [13, 4096, 200_000]) {
      const input = source.subarray(size >> 1, (size >> 1) + length);
      for (const level of [1, 2] as const) {
        expectSame(
          s2ref("decode", encode(input, { level, dictionary }), "fast", file),
          input,
          `${length} at level ${level}`,
        );
      }
      for (const level of referenceLevels) {
        expectSame(
          decode(s2ref("encode", input, level, file), { dictionary }),
          input,
          `its ${level} block of ${length}`,
        );
      }
    }
  });
});
