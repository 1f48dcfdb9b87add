// The configuration of `npm run test:long`. It runs the files named *.long.ts, and runs at full size the tests that
// `npm test` scales down through support/scale.ts.

import { readdirSync, readFileSync } from "node:fs";
import { defineConfig } from "vitest/config";
import { common } from "./vitest.config.js";

const scaled = readdirSync("spec", { recursive: true, encoding: "utf8" })
  .map((name) => `spec/${name.replaceAll("\\", "/")}`)
  .filter((path) => path.endsWith(".spec.ts") && readFileSync(path, "utf8").includes("/support/scale.js"));

export default defineConfig({
  test: {
    ...common,
    include: ["spec/**/*.long.ts", ...scaled],
    env: { BLKSTORE_LONG: "1" },
    maxWorkers: "100%",
    testTimeout: 600_000,
  },
});
