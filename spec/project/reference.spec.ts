// Keeps the reference pages true: their examples print what they say, and no call, option or error code is left out.

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { tempFolder } from "../support/folders.js";

const read = (path) => readFileSync(path, "utf8");
const captures = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);

it.each(["docs/api.md", "docs/errors.md"])("the examples in %s print what their comments say", (page) => {
  const app = tempFolder();
  mkdirSync(join(app, "node_modules"));
  symlinkSync(process.cwd(), join(app, "node_modules/blkstore"), "junction");
  const program = captures(read(page), /```js\n(.*?)```/gs).join("\n");
  writeFileSync(join(app, "example.mjs"), program);
  const printed = execFileSync(process.execPath, ["example.mjs"], {
    cwd: app,
    encoding: "utf8",
    env: { ...process.env, FORCE_COLOR: "0" },
  });
  expect(printed.trimEnd().split("\n")).toEqual(captures(program, /console\.log\(.*\); \/\/ (.*)/g));
});

it.each(["store", "stream", "config", "message"])("the API page names every member in lib/api/%s.ts", (file) => {
  const words = new Set(captures(read("docs/api.md"), /`([^`\n]+)`/g).flatMap((code) => code.split(/\W+/)));
  const members = captures(read(`lib/api/${file}.ts`), /^ {2}(?:readonly )?(\w+)[?:(<]/gm);
  expect(members.length).toBeGreaterThan(0);
  expect(members.filter((name) => !words.has(name))).toEqual([]);
});

it("each error code has one row", () => {
  const codes = captures(read("lib/message/errors.ts"), /^ {2}\| "(\w+)"/gm);
  expect(codes).toContain("IO");
  expect(captures(read("docs/errors.md"), /^\| `(\w+)`/gm).sort()).toEqual(codes.sort());
});
