import { existsSync } from "node:fs";
import { expect, it } from "vitest";
import { freshPath, run } from "./support.js";

it.each([
  ["put DIR S --subject-field a --subject-field b", /--subject-field is given twice/],
  ["kv put DIR B k v --ttl 1h --ttl 2h", /--ttl is given twice/],
  ["put DIR S -s a --quotes --no-quotes", /--quotes or --no-quotes, not both/],
  ["put DIR S -s a --format lines --delimiter ;", /options for CSV/],
  ["put DIR S -s a --time-zone UTC", /need --time-field/],
  ["put DIR S -s a.{b", /encloses no field/],
  ["export DIR S DIR.jsonl.zst", /ends in \.zst/],
  ["export DIR S DIR.csv.gz", /ends in \.csv/],
  ["du DIR --html DIR.pdf", /name it \.html/],
  ["du DIR --csv --blocks --subjects", /one table/],
  ["archive DIR DIR.zip", /An archive is a folder/],
  ["backup DIR DIR.tar.gz", /A backup is a folder/],
])("refuses %s", async (line, message) => {
  const dir = freshPath();
  const args = line.split(" ").map((word) => word.replace("DIR", dir));
  expect(await run(args, { input: "x\n" })).toMatchObject({ status: 2, err: expect.stringMatching(message) });
  expect(existsSync(dir)).toBe(false);
});
