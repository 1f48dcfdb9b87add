// Writes what this Node packs with zstd into data-samples/s2. Run it on Node 20 and on Node 24:
//   node --import tsx spec/codec/make-zstd-frames.ts
import { writeFileSync } from "node:fs";
import { pack } from "../../lib/codec/index.js";
import { systemClock } from "../../lib/disk/clock.js";
import { vectorInputs } from "../s2-wasm/inputs.js";

const major = process.versions.node.split(".")[0];
for (const name of ["records", "distant"] as const) {
  const packed = await pack(vectorInputs[name], "zstd", undefined, systemClock());
  writeFileSync(new URL(`../../data-samples/s2/${name}.node${major}.zstd-packed`, import.meta.url), packed);
}
