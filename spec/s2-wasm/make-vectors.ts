// Rewrites data-samples/s2 with the reference's encodings of our inputs:
//   BLKSTORE_PEERS=... npx tsx spec/s2-wasm/make-vectors.ts
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { vectorDictionary, vectorInputs } from "./inputs.js";
import { referenceLevels, s2ref } from "./s2ref.js";

const folder = new URL("../../data-samples/s2/", import.meta.url);
for (const [name, input] of Object.entries(vectorInputs)) {
  for (const level of referenceLevels) {
    writeFileSync(new URL(`${name}.${level}.block`, folder), s2ref("encode", input, level));
  }
  writeFileSync(new URL(`${name}.s2`, folder), s2ref("encode-stream", input));
}

const dictionaryFile = fileURLToPath(new URL("records.dictionary", folder));
writeFileSync(dictionaryFile, vectorDictionary);
for (const level of referenceLevels) {
  const block = s2ref("encode", vectorInputs.records, level, dictionaryFile);
  writeFileSync(new URL(`records.${level}.dictionary-block`, folder), block);
}
