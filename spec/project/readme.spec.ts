import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";

it("the README's example runs", () => {
  const app = tempFolder();
  mkdirSync(join(app, "node_modules"));
  symlinkSync(process.cwd(), join(app, "node_modules/blkstore"), "junction");
  writeFileSync(join(app, "example.mjs"), readFileSync("README.md", "utf8").match(/```js\n(.*?)```/s)[1]);
  const printed = execFileSync(process.execPath, ["example.mjs"], {
    cwd: app,
    encoding: "utf8",
    env: { ...process.env, FORCE_COLOR: "0" },
  });
  expect(printed).toMatch(/^\{ total: 12 \}\n54 logical bytes, \d+ on disk\n$/);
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
