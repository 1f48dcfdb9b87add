// Compiles each `assembly` folder into the binary.ts beside it. A module travels as text so that bundlers keep it.
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import asc from "assemblyscript/asc";

const flags =
  "--outFile out.wasm --optimizeLevel 3 --shrinkLevel 0 --runtime stub --enable simd --noAssert --use abort=";

for (const name of ["s2-wasm", "fields"]) {
  const folder = new URL(`../lib/${name}/`, import.meta.url);
  let binary;
  const { error } = await asc.main(["assembly/index.ts", "--baseDir", fileURLToPath(folder), ...flags.split(" ")], {
    stderr: process.stderr,
    writeFile(_name, contents) {
      binary = Buffer.from(contents);
    },
  });
  if (error) throw error;

  writeFileSync(
    new URL("binary.ts", folder),
    `// Made by tools/build-wasm.mjs from ./assembly.\nexport const BINARY: string = "${binary.toString("base64")}";\n`,
  );
}
