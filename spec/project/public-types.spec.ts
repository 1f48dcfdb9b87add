import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { expect, it } from "vitest";

/** The declarations that an entry point leads to, without their comments. */
function declarations(entry, seen = new Map()) {
  if (seen.has(entry)) return seen;
  const text = readFileSync(entry, "utf8").replace(/^\s*\/\*\*.*?\*\/\n/gms, "");
  seen.set(entry, text);
  for (const [, name] of text.matchAll(/"(\.[^"]+)\.js"/g)) declarations(join(dirname(entry), `${name}.d.ts`), seen);
  return seen;
}

// A program written against a release keeps working. If the difference only adds, accept it with `npm test -- -u`.
it("the public types are as released", async () => {
  const seen = new Map();
  for (const { types } of Object.values(JSON.parse(readFileSync("package.json", "utf8")).exports))
    if (types) declarations(join(types), seen);
  const files = [...seen].map(([path, text]) => `// ${relative("dist/lib", path)}\n${text}`).sort();
  await expect(files.join("\n")).toMatchFileSnapshot("public-types.txt");
});

it("a strict application compiles against the built package", () => {
  const options = "--ignoreConfig --noEmit --strict --exactOptionalPropertyTypes --module nodenext --target es2023";
  const libraries = "--lib es2023,esnext.disposable,dom --types node --skipLibCheck";
  const args = `node_modules/typescript/bin/tsc ${options} ${libraries} spec/project/application.mts`.split(" ");
  const { status, stdout } = spawnSync(process.execPath, args, { encoding: "utf8" });
  expect([stdout, status]).toEqual(["", 0]);
});
