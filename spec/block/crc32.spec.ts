// Tests of the CRC-32 checksum and of the optional package that speeds it up.

import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { buildSync } from "esbuild";
import { describe, expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";

// Prints whether every checksum is zlib's, and whether the package was loaded.
const PROGRAM = `
  import { createRequire } from "node:module";
  import zlib from "node:zlib";
  import { crc32 } from "./lib/util/crc32.ts";
  const bytes = Buffer.alloc(2 ** 20, "no two pages of this are alike");
  for (let megabytes = 0; megabytes < Number(process.argv[2]); megabytes++) crc32(bytes);
  process.once("beforeExit", () => {
    const cases = Array.from({ length: 2000 }, (_, n) => [bytes.subarray(n % 7, n ** 2 >> 3), Math.imul(n, 0x9e3779b1) >>> 0]);
    const loaded = Object.keys(createRequire(process.execPath).cache).some((file) => file.includes("@node-rs"));
    console.log(cases.every(([part, start]) => crc32(part, start) === zlib.crc32(part, start)), loaded);
  });`;

function runBundled(format, megabytes, install) {
  const folder = tempFolder();
  const outfile = join(folder, format === "esm" ? "app.mjs" : "app.cjs");
  buildSync({ stdin: { contents: PROGRAM, resolveDir: resolve() }, outfile, format, bundle: true, platform: "node" });
  install(join(folder, "node_modules"));
  return execFileSync(process.execPath, [outfile, String(megabytes)], { encoding: "utf8", timeout: 60_000 }).trim();
}

const real = (modules) => symlinkSync(resolve("node_modules"), modules, "junction");

describe("crc32, in a bundle,", () => {
  it.each(["esm", "cjs"])("gives zlib's checksums with the faster package (%s)", (format) => {
    expect(runBundled(format, 40, real)).toBe("true true");
  });

  it("does not load it for a little work", () => {
    expect(runBundled("esm", 4, real)).toBe("true false");
  });

  it("does without it", () => {
    expect(runBundled("esm", 40, () => {})).toBe("true false");
  });

  it("does not use one that gives other checksums", () => {
    const faulty = (modules) => {
      mkdirSync(join(modules, "@node-rs/crc32"), { recursive: true });
      writeFileSync(join(modules, "@node-rs/crc32/index.js"), "exports.crc32 = () => 1;");
    };
    expect(runBundled("esm", 40, faulty)).toBe("true true");
  });
});
