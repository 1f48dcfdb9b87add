// Bundles the library and the commands into the few files that are published, since Node takes far longer to load
// two hundred modules than the same code in ten. It runs after tsc, and replaces the entry points that tsc wrote.
//
// The entry points share chunks, so there is one StoreError class. Whatever the source loads with `import()` becomes a
// chunk of its own. The CommonJS copy is for Jest alone: Node and bundlers take the ES modules even for `require`.

import { cpSync, rmSync, statSync, writeFileSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "rolldown";

const LIBRARY = ["lib/index", "lib/archive/index", "lib/nats/index", "lib/s2-wasm/index"];
const COMMANDS = "tools/cli/main";
// This package has no CommonJS form, so the CommonJS copy takes in the part that it uses, with its licence.
const ESM_ONLY = "@noble/ciphers";

/** Returns the modules that an entry point loads at once. */
function loadedBy(entry, context) {
  // A Set's loop also visits what is added during it, so this follows every chain of static imports.
  const modules = new Set([resolve(`${entry}.ts`)]);
  for (const id of modules) for (const imported of context.getModuleInfo(id)?.importedIds ?? []) modules.add(imported);
  return modules;
}

/**
 * Puts all that the main entry point loads into two chunks, where the bundler would make one for each set of users.
 * The small one holds what `blkstore/s2` and the commands' `--help` need too.
 */
function coreChunks() {
  let loaded;
  const chunkOf = (id, context) => {
    loaded ??= ["lib/index", "lib/s2-wasm/index", COMMANDS].map((entry) => loadedBy(entry, context));
    const [byStore, ...byOthers] = loaded.map((modules) => modules.has(id));
    if (!byStore) return null;
    return byOthers.includes(true) ? "base" : "store";
  };
  const group = (name) => ({ debugName: name, name: (id, context) => (chunkOf(id, context) === name ? name : null) });
  return { groups: [group("base"), group("store")] };
}

function bundle(entries, isExternal, output) {
  return build({
    input: Object.fromEntries(entries.map((entry) => [entry, `${entry}.ts`])),
    platform: "node",
    external: isExternal,
    // Node's global `Buffer` is a getter, and calling it at every use shows in the cost of a lookup or an append.
    transform: { inject: { Buffer: ["node:buffer", "Buffer"] } },
    preserveEntrySignatures: "strict",
    output: {
      chunkFileNames: "chunks/[name].js",
      minifyInternalExports: false,
      codeSplitting: coreChunks(),
      ...output,
    },
  });
}

const isPackage = (name) => !name.startsWith(".") && !isAbsolute(name) && !name.endsWith(".ts");

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
for (const folder of ["dist/chunks", "dist/cjs"]) rmSync(folder, { recursive: true, force: true });

await bundle([...LIBRARY, COMMANDS], isPackage, { dir: "dist", format: "esm" });
await bundle(LIBRARY, (name) => isPackage(name) && !name.startsWith(ESM_ONLY), {
  dir: "dist/cjs",
  format: "cjs",
  strict: true,
  // Jest refuses `import()` unless Node is given an experimental flag.
  dynamicImportInCjs: false,
});
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs", "sideEffects": false }\n');
cpSync(`node_modules/${ESM_ONLY}/LICENSE`, "dist/cjs/LICENSE.noble-ciphers");
cpSync("dist/lib", "dist/cjs/lib", {
  recursive: true,
  filter: (path) => path.endsWith(".d.ts") || statSync(path).isDirectory(),
});
