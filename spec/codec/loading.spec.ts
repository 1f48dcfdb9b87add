import { execFileSync } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { describe, expect, it } from "vitest";
import { unpack } from "../../lib/codec/index.js";
import { loadWasmZstd } from "../../lib/codec/zstd-wasm.js";
import { systemClock } from "../../lib/disk/clock.js";
import { expectSame } from "../s2-wasm/checks.js";
import { vectorInputs } from "../s2-wasm/inputs.js";
import { tempFolder } from "../support/folders.js";

const root = fileURLToPath(new URL("../..", import.meta.url));

const PROGRAM = `
  import { pack, unpack } from "./lib/codec/index.ts";
  import { systemClock } from "./lib/disk/clock.ts";
  const plain = Buffer.alloc(5000, "bundled");
  const tryOut = async (codec, level) => {
    const packed = await pack(plain, codec, level, systemClock());
    return packed.length < 500 && plain.equals(await unpack(packed, 5000, systemClock()));
  };
  const cases = [["s2"], ["gzip"], ["snappy"], ["lz4"], ["zstd"], ["zstd", 12]];
  Promise.all(cases.map((each) => tryOut(...each).catch((error) => error.code))).then((all) => console.log(all.join()));`;

/** Runs from another folder, and must exit unaided. */
function runBundled(format, { withPackages }) {
  const folder = tempFolder();
  const outfile = join(folder, format === "esm" ? "app.mjs" : "app.cjs");
  const stdin = { contents: PROGRAM, resolveDir: root };
  buildSync({ stdin, outfile, format, bundle: true, platform: "node" });
  if (withPackages) symlinkSync(join(root, "node_modules"), join(folder, "node_modules"), "junction");
  const options = { cwd: tempFolder(), env: { ...process.env, NODE_PATH: "" }, timeout: 60_000 };
  return execFileSync(process.execPath, [outfile], options).toString().trim().split(",");
}

describe("loading codecs", () => {
  it.each(["esm", "cjs"])("works in an %s bundle beside the packages", (format) => {
    expect(runBundled(format, { withPackages: true })).toEqual(Array(6).fill("true"));
  });

  it("reports a missing package as UNSUPPORTED, while the other codecs work", () => {
    const outcomes = runBundled("esm", { withPackages: false });
    expect(outcomes.slice(0, 4)).toEqual(["true", "true", "UNSUPPORTED", "UNSUPPORTED"]);
  });

  it("keeps zstd sound, and the application's too, however many others load its package", async () => {
    const plain = Buffer.alloc(5000, "shared");
    const theirs = createRequire(import.meta.url)("@bokuweb/zstd-wasm");
    await theirs.init();
    const frame = theirs.compress(plain, 3);
    const ours = await loadWasmZstd();
    expect(ours.compress(plain, 3)).toEqual(frame);
    await loadWasmZstd();
    expect([ours.compress(plain, 3), theirs.compress(plain, 3)]).toEqual([frame, frame]);

    await theirs.init();
    await expect.poll(() => theirs.compress(plain, 3)).not.toEqual(frame);
    expect(ours.compress(plain, 3)).toEqual(frame);
    expectSame(ours.decompress(frame, plain.length), plain);
  });

  it.each(["node20", "node24"])("reads zstd that %s wrote", async (writer) => {
    for (const name of ["records", "distant"]) {
      const packed = readFileSync(join(root, `data-samples/s2/${name}.${writer}.zstd-packed`));
      expectSame(await unpack(packed, 2 ** 20, systemClock()), vectorInputs[name]);
    }
  });
});
