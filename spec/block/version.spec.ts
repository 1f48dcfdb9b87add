// Files keep the format version that they were written in, and still read once a later version is the one written.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { decodeUnverified, encodeHeader, HEADER_BYTES, newHeader } from "../../lib/block/header.js";
import { FORMAT_VERSION } from "../../lib/block/version.js";
import { Files } from "../../lib/disk/files.js";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { MirroredJson } from "../../lib/local/meta/mirrored-json.js";
import { SimulatedDisk } from "../support/simulated-disk.js";

// These tests run as the next format's release would, with the version that is written raised by one.
vi.mock("../../lib/block/version.js", async (original) => {
  const real = await original();
  const next = real.FORMAT_VERSION + 1;
  return { ...real, FORMAT_VERSION: next, READABLE_VERSIONS: [...real.READABLE_VERSIONS, next] };
});

const PLAIN = { acceptsPlain: true };
const SAMPLES = "data-samples/format-1";
const fresh = newHeader("sealed", "ab".repeat(16), PLAIN);

function sampleFiles(pattern) {
  const names = readdirSync(SAMPLES, { recursive: true }).filter((name) => pattern.test(name));
  expect(names.length).toBeGreaterThan(20);
  return names.map((name) => join(SAMPLES, name));
}

async function readJson(text, isGate = false) {
  const files = new Files(new SimulatedDisk());
  await files.makeFolder("/store");
  await files.write("/store/a.json", Buffer.from(text));
  return new MirroredJson(files, "/store/a.json", isGate).readOne("/store/a.json");
}

describe("a header", () => {
  it("is in the version that is written when it is new", () => {
    expect(decodeUnverified(encodeHeader(fresh, PLAIN)).version).toBe(FORMAT_VERSION);
  });

  it("of format 1 keeps its version, and encodes to the same bytes", () => {
    for (const path of sampleFiles(/(\.blk|checkpoint)$/)) {
      const bytes = readFileSync(path).subarray(0, HEADER_BYTES);
      const header = decodeUnverified(bytes);
      expect(header.version, path).toBe(1);
      if (!header.encrypted) expect(encodeHeader(header, PLAIN), path).toEqual(bytes);
    }
  });

  it("is unsound in version 0, and refused in a newer version", () => {
    const decodeAs = (version) => decodeUnverified(encodeHeader({ ...fresh, version }, PLAIN));
    expect(decodeAs(0)).toBeUndefined();
    expect(() => decodeAs(FORMAT_VERSION + 1)).toThrow(/A newer blkstore/);
  });
});

describe("a mirrored JSON file", () => {
  it("is in the version that is written when it is new", async () => {
    expect(await readJson(MirroredJson.format({ a: 1 }))).toMatchObject({ version: FORMAT_VERSION, fields: { a: 1 } });
  });

  it("of format 1 is read, and says so", async () => {
    for (const path of sampleFiles(/(store|meta)\.json$/)) {
      const copies = await new MirroredJson(new Files(nodeDisk), path, true).read();
      for (const copy of copies) expect(copy, copy.path).toMatchObject({ version: 1, fields: { format: 1 } });
    }
  });

  it("is bad in version 0, and refused in a newer version", async () => {
    expect((await readJson(MirroredJson.format({ format: 0 }))).fields).toBeUndefined();
    await expect(readJson(MirroredJson.format({ format: FORMAT_VERSION + 1 }))).rejects.toThrow(/A newer blkstore/);
  });

  it("is bad if only its number has changed, though a gate is then refused", async () => {
    const renumbered = (format) => JSON.stringify({ ...JSON.parse(MirroredJson.format({ format: 1 })), format });
    for (const format of [0, FORMAT_VERSION, FORMAT_VERSION + 1])
      expect((await readJson(renumbered(format))).fields, `format ${format}`).toBeUndefined();
    await expect(readJson(renumbered(FORMAT_VERSION + 1), true)).rejects.toThrow(/the number is damaged/);
  });
});
