// Installs the package outside the checkout, from `npm pack` and from git, and uses it in every way that we promise.
//   usage: node tools/check-package.mjs [NODE...]
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { buildSync } from "esbuild";

const NATIVE_PACKAGES = ["fs-native-extensions", "snappy", "lz4-napi"];
const checkout = fileURLToPath(new URL("..", import.meta.url));
const nodes = process.argv.length > 2 ? process.argv.slice(2) : [process.execPath];
const scratch = mkdtempSync(join(tmpdir(), "blkstore-package-"));

const EVERY_CODEC = `
  const store = await FileStore.open("./codecs-" + process.pid + "-" + Date.now());
  for (const compression of ["s2", "snappy", "lz4", "zstd", "gzip", "fields"]) {
    if (compression === "zstd" && process.argv[2] === "only-built-in-zstd" && !process.versions.zstd) continue;
    const stream = await store.stream(compression, { compression });
    await stream.append("a", "text ".repeat(100));
    await stream.seal();
    const [{ codecs }] = (await stream.usage()).blocks;
    if (codecs[0] !== compression || (await stream.get(1)).text().length !== 500) throw new Error(compression);
  }
  await store.close();
  if (Buffer.from(decode(encode(Buffer.from("ok")))).toString() === "ok") console.log("ok");`;

const PROGRAMS = {
  "import.mjs": `import { FileStore } from "blkstore"; import { decode, encode } from "blkstore/s2";
    (async () => { ${EVERY_CODEC} })();`,
  "require.cjs": `const { FileStore } = require("blkstore"); const { decode, encode } = require("blkstore/s2");
    require("blkstore/nats");
    (async () => { ${EVERY_CODEC} })();`,
  "worker.mjs": `import { Worker } from "node:worker_threads"; new Worker("./import.mjs");`,
  "quiet.mjs": `const listeners = () => JSON.stringify(process.eventNames().map((name) => [String(name), process.listenerCount(name)]));
    const before = listeners();
    for (const entry of ["blkstore", "blkstore/s2", "blkstore/nats"]) await import(entry);
    if (listeners() === before) console.log("ok");`,
};

const TYPED = `import { FileStore, type Message, StoreError } from "blkstore";
  import { encode } from "blkstore/s2";
  import { mirror } from "blkstore/nats";
  const stream = await (await FileStore.open("x")).stream("S", { maxAgeMs: null });
  export const used: [Message | undefined, unknown[]] = [await stream.get(1), [StoreError, encode, mirror]];`;

/** Returns all that a program printed. Anything on standard error counts too. */
function run(cwd, program, ...args) {
  return execFileSync("sh", ["-c", 'exec "$@" 2>&1', "sh", program, ...args], { cwd, encoding: "utf8" });
}

function install(name, source) {
  const app = join(scratch, name);
  mkdirSync(app);
  writeFileSync(join(app, "package.json"), '{ "private": true, "type": "module" }');
  run(app, "npm", "install", "--no-audit", "--no-fund", source);
  const [, example] = readFileSync(join(checkout, "README.md"), "utf8").match(/```js\n(.*?)```/s);
  for (const [file, text] of Object.entries({ ...PROGRAMS, "readme.mjs": example, "typed.ts": TYPED }))
    writeFileSync(join(app, file), text);
  return app;
}

function checkUse(app, node) {
  rmSync(join(app, "data"), { recursive: true, force: true });
  run(app, node, "readme.mjs");
  assert.equal(run(app, node, "node_modules/.bin/blkstore", "cat", "data", "ORDERS"), '{"total":12}\n');
  assert.equal(JSON.parse(run(app, node, "node_modules/.bin/du-report", "data", "--json")).streams[0].messages, 1);
  for (const file of Object.keys(PROGRAMS)) assert.equal(run(app, node, file), "ok\n", file);
}

/** The bundles run where only the native packages are installed. Before Node 22.15, zstd needs its package too. */
function checkBundles(app) {
  const bare = join(scratch, "bundled");
  const { dependencies } = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8"));
  const add = (names) =>
    run(bare, "npm", "install", "--no-audit", "--no-fund", ...names.map((name) => `${name}@${dependencies[name]}`));
  const bundles = { esm: "bundle.mjs", cjs: "bundle.cjs" };
  const runAll = (...args) => {
    for (const file of Object.values(bundles))
      for (const node of nodes) assert.equal(run(bare, node, file, ...args), "ok\n", file);
  };
  mkdirSync(bare);
  writeFileSync(join(bare, "package.json"), "{}");
  for (const [format, file] of Object.entries(bundles)) {
    const options = { bundle: true, platform: "node", format, external: NATIVE_PACKAGES, outfile: join(bare, file) };
    assert.deepEqual(buildSync({ entryPoints: [join(app, "import.mjs")], ...options }).warnings, []);
  }
  add(NATIVE_PACKAGES);
  runAll("only-built-in-zstd");
  add(["@bokuweb/zstd-wasm"]);
  runAll();
}

try {
  const [{ filename }] = JSON.parse(
    execFileSync("npm", ["pack", "--json", "--ignore-scripts", "--pack-destination", scratch], { cwd: checkout }),
  );
  const apps = [install("packed", join(scratch, filename)), install("from-git", `git+${pathToFileURL(checkout)}`)];
  for (const app of apps) for (const node of nodes) checkUse(app, node);
  const types = ["--typeRoots", join(checkout, "node_modules/@types"), "--types", "node"];
  run(
    apps[0],
    join(checkout, "node_modules/.bin/tsc"),
    "--noEmit",
    "--strict",
    "--module",
    "nodenext",
    "--target",
    "es2022",
    ...types,
    "typed.ts",
  );
  checkBundles(apps[0]);
  console.log(
    `The package works, packed and from git, on ${nodes.map((node) => run(scratch, node, "--version").trim()).join(" and ")}.`,
  );
} catch (error) {
  console.error(error.stdout ?? "");
  throw error;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
