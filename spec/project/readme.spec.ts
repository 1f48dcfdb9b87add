// Checks the manual: its programs run and print what it shows, and its links lead somewhere.

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";

/** The contents of a page's code blocks in one language. */
function blocksOf(page, language) {
  const blocks = readFileSync(page, "utf8").matchAll(/^```(\w*)\n(.*?)^```$/gms);
  return [...blocks].filter((block) => block[1] === language).map((block) => block[2]);
}

/** Runs a program in a new project that has the package installed, and returns what it printed. */
function run(program) {
  const app = tempFolder();
  mkdirSync(join(app, "node_modules"));
  symlinkSync(process.cwd(), join(app, "node_modules/blkstore"), "junction");
  writeFileSync(join(app, "example.mjs"), program);
  return execFileSync(process.execPath, ["example.mjs"], {
    cwd: app,
    encoding: "utf8",
    env: { ...process.env, FORCE_COLOR: "0" },
  });
}

it("the README's example runs", () => {
  expect(run(blocksOf("README.md", "js")[0])).toMatch(/^\{ total: 12 \}\n54 logical bytes, \d+ on disk\n$/);
});

it.each(["docs/getting-started.md", "docs/modelling.md"])("the code of %s prints what the page shows", (page) => {
  const shown = blocksOf(page, "text").join("");
  expect(shown).not.toBe("");
  expect(run(blocksOf(page, "js").join("\n"))).toBe(shown);
});

it("every link in the manual leads somewhere", () => {
  const anchorsOf = (page) =>
    [...readFileSync(page, "utf8").matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const pages = [
    "README.md",
    "CONTRIBUTING.md",
    ...readdirSync("docs")
      .filter((name) => name.endsWith(".md"))
      .map((name) => join("docs", name)),
  ];
  const broken = pages.flatMap((page) =>
    [...readFileSync(page, "utf8").matchAll(/\]\(([\w./-]*)(?:#([\w-]+))?\)/g)]
      .filter(([, path, anchor]) => {
        const target = path ? join(dirname(page), path) : page;
        return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

it("the README links every page of the manual", () => {
  const readme = readFileSync("README.md", "utf8");
  const pages = readdirSync("docs").filter((name) => name.endsWith(".md"));
  expect(pages.filter((name) => !readme.includes(`](docs/${name})`))).toEqual([]);
});
