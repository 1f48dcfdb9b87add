// Checks which files may import which: the layers of the library, and what the commands take from it.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { describe, expect, it } from "vitest";

// From the top. A folder may import only from those on later lines.
const LAYERS = [
  ["nats", "archive"],
  ["index.ts"],
  ["store"],
  ["shared"],
  ["local"],
  ["producer", "consumer", "kv", "schedule"],
  ["queue"],
  ["stream"],
  ["space"],
  ["policy"],
  ["log"],
  ["block"],
  ["fields"],
  ["codec"],
  ["crypto", "s2-wasm"],
  ["disk"],
  ["util"],
  ["message"],
  ["api"],
];

const sourcesIn = (folder) =>
  readdirSync(folder, { recursive: true }).filter((path) => path.endsWith(".ts") && !path.includes("assembly"));
const folderOf = (path) => path.split(sep)[0];
const depthOf = (path) => LAYERS.findIndex((layer) => layer.includes(folderOf(path)));
const describeImport = ({ file, target }) => `${file} imports ${target}`;

/** Lists the imports of every file in a folder. `file` is relative to that folder, and `target` to `lib`. */
const importsIn = (folder) =>
  sourcesIn(folder).flatMap((file) =>
    [
      ...readFileSync(join(folder, file), "utf8").matchAll(
        /(?:^(?:import|export)( type)?\b[^;"]*?from |^import |(import\())"([^"]+)"/gm,
      ),
    ].map(([, typeOnly, onDemand, name]) => ({
      file,
      name,
      typeOnly,
      onDemand,
      target: name.startsWith(".")
        ? relative("lib", join(folder, dirname(file), name.replace(/\.js$/, ".ts")))
        : undefined,
    })),
  );

const sources = sourcesIn("lib");
const imports = importsIn("lib");

describe("the library's imports", () => {
  it("point down the layers", () => {
    expect(imports.length).toBeGreaterThan(sources.length);
    expect(sources.filter((file) => depthOf(file) < 0)).toEqual([]);
    const upward = imports.filter(
      ({ file, target }) => target && folderOf(target) !== folderOf(file) && depthOf(target) <= depthOf(file),
    );
    expect(upward.map(describeImport)).toEqual([]);
  });

  it("form no circle, even of types alone or within a folder", () => {
    const circles = [];
    const done = new Set();
    const visit = (file, trail) => {
      if (trail.includes(file)) circles.push([...trail.slice(trail.indexOf(file)), file].join(" -> "));
      if (trail.includes(file) || done.has(file)) return;
      for (const each of imports) if (each.file === file && each.target) visit(each.target, [...trail, file]);
      done.add(file);
    };
    for (const file of sources) visit(file, []);
    expect(circles).toEqual([]);
  });

  it("reach the file system only from lib/disk", () => {
    expect(imports.filter(({ file, name }) => /^(node:)?fs(\/|$)/.test(name) && folderOf(file) !== "disk")).toEqual([]);
  });
});

describe("the code of a shared store", () => {
  it("is loaded only on demand", () => {
    const users = imports.filter(
      ({ file, target }) => target && folderOf(target) === "shared" && folderOf(file) !== "shared",
    );
    expect(users.map(({ file, onDemand }) => [file, Boolean(onDemand)])).toEqual([
      [join("store", "file-store.ts"), true],
    ]);
  });

  it("reaches streams only through the back-end interfaces", () => {
    // `queue` is written on the public interfaces, and the others know nothing of streams.
    const folders = ["shared", "queue", "crypto", "disk", "util", "message", "api"];
    const opening = ["local-store.ts", "open.ts", join("meta", "store-meta.ts")];
    const files = ["backend.ts", ...opening].map((name) => join("local", name));
    const stray = imports
      .filter(({ file, target }) => target && folderOf(file) === "shared")
      .filter(({ target }) => !folders.includes(folderOf(target)) && !files.includes(target));
    expect(stray.map(describeImport)).toEqual([]);
  });
});

describe("code outside lib/log", () => {
  const isOutside = (file) => folderOf(file) !== "log";

  it("imports none of the modules that hold, write or recover its state", () => {
    const closedFolders = ["write", "blocks", "state", "recovery"].map((name) => join("log", name) + sep);
    // These describe damage and a client's call. Neither leads to a log's state.
    const open = [join("log", "blocks", "damage.ts"), join("log", "state", "receipts.ts")];
    // Others may be handed a transaction and its counts by subject, but only the log may make them.
    const openAsTypes = [join("log", "write", "transaction.ts"), join("log", "state", "subject-table.ts")];
    const stray = imports
      .filter(({ file, target }) => isOutside(file) && closedFolders.some((folder) => target?.startsWith(folder)))
      .filter(({ target, typeOnly }) => !open.includes(target) && !(typeOnly && openAsTypes.includes(target)));
    expect(stray.map(describeImport)).toEqual([]);
  });

  it("uses neither the log's writer nor its rewriter", () => {
    const use = /log[?!]?\.(re)?writer\b|\{[^{}]*\b(re)?writer\b[^{}]*\} = [\w.#]*log;/i;
    const users = sources.filter((file) => isOutside(file) && use.test(readFileSync(join("lib", file), "utf8")));
    expect(users).toEqual([]);
  });
});

describe("the log and the commit path", () => {
  const saying = (pattern) => sources.filter((file) => pattern.test(readFileSync(join("lib", file), "utf8")));

  it("do not know that budgets exist", () => {
    const folders = ["log", join("stream", "write")];
    expect(saying(/budget/i).filter((file) => folders.some((folder) => file.startsWith(folder + sep)))).toEqual([]);
  });

  it("begin a transaction only in a stream's queue", () => {
    expect(saying(/\.begin\(\)/).sort()).toEqual([
      join("stream", "read", "read-only-queue.ts"),
      join("stream", "write", "commit-queue.ts"),
    ]);
  });
});

describe("the commands' imports", () => {
  const entryPoints = ["index.ts", ...["archive", "nats", "s2-wasm"].map((folder) => join(folder, "index.ts"))];
  const all = importsIn(join("tools", "cli"));
  const fromLibrary = all.filter(({ target }) => target && folderOf(target) !== "..");

  it("reach the library's internals only through internal.ts", () => {
    expect(fromLibrary.length).toBeGreaterThan(0);
    const stray = fromLibrary.filter(({ file, target }) => file !== "internal.ts" && !entryPoints.includes(target));
    expect(stray.map(describeImport)).toEqual([]);
  });

  it("load only a few small modules of the library at start-up", () => {
    // A Set's loop also visits what is added during it, so this follows every chain of static imports.
    const loaded = new Set([join("..", "tools", "cli", "main.ts")]);
    const edges = [...imports, ...all.map((each) => ({ ...each, file: join("..", "tools", "cli", each.file) }))];
    for (const path of loaded)
      for (const { file, target, typeOnly, onDemand } of edges)
        if (file === path && target && !typeOnly && !onDemand) loaded.add(target);
    expect([...loaded].filter((path) => folderOf(path) !== "..").sort()).toEqual([
      join("codec", "compressor.ts"),
      ...["errors.ts", "names.ts", "options.ts", "subjects.ts"].map((name) => join("message", name)),
    ]);
  });
});
