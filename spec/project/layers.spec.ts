import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { describe, expect, it } from "vitest";

// From the top. A folder may import only from those on later lines.
const LAYERS = [
  ["nats"],
  ["index.ts"],
  ["store"],
  ["producer", "consumer"],
  ["stream"],
  ["policy"],
  ["log"],
  ["block"],
  ["codec"],
  ["crypto", "s2-wasm"],
  ["disk"],
  ["util"],
  ["message"],
  ["api"],
];

const sources = readdirSync("lib", { recursive: true }).filter(
  (path) => path.endsWith(".ts") && !path.includes("assembly"),
);
const folderOf = (path) => path.split(sep)[0];
const depthOf = (path) => LAYERS.findIndex((layer) => layer.includes(folderOf(path)));

const imports = sources.flatMap((file) =>
  [
    ...readFileSync(join("lib", file), "utf8").matchAll(
      /(?:^(?:import|export)( type)?\b[^;"]*?from |import\()"([^"]+)"/gm,
    ),
  ].map(([, typeOnly, name]) => ({
    file,
    name,
    typeOnly,
    target: name.startsWith(".")
      ? relative("lib", join("lib", dirname(file), name.replace(/\.js$/, ".ts")))
      : undefined,
  })),
);

describe("the library's imports", () => {
  it("point down the layers", () => {
    expect(imports.length).toBeGreaterThan(sources.length);
    expect(sources.filter((file) => depthOf(file) < 0)).toEqual([]);
    const upward = imports.filter(
      ({ file, target }) => target && folderOf(target) !== folderOf(file) && depthOf(target) <= depthOf(file),
    );
    expect(upward.map(({ file, target }) => `${file} imports ${target}`)).toEqual([]);
  });

  it("form no cycle at run time", () => {
    const done = new Set();
    const visit = (file, trail) => {
      expect(trail, file).not.toContain(file);
      if (done.has(file)) return;
      for (const each of imports)
        if (each.file === file && each.target && !each.typeOnly) visit(each.target, [...trail, file]);
      done.add(file);
    };
    for (const file of sources) visit(file, []);
  });

  it("reach the file system only from lib/disk", () => {
    expect(imports.filter(({ file, name }) => /^(node:)?fs(\/|$)/.test(name) && folderOf(file) !== "disk")).toEqual([]);
  });
});
