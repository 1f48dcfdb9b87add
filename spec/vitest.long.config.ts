// The configuration of `npm run test:long`. It runs the files named *.long.ts, and runs at full size the tests that
// `npm test` scales down through support/scale.ts.

import { readdirSync, readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";
import { common } from "./vitest.config.js";

const scaled = readdirSync("spec", { recursive: true, encoding: "utf8" })
  .map((name) => `spec/${name.replaceAll("\\", "/")}`)
  .filter((path) => path.endsWith(".spec.ts") && readFileSync(path, "utf8").includes("/support/scale.js"));

/** Vitest starts with the largest files, but these small ones take the longest, and would end the run on one core. */
class LimitsFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => Number(!moduleId.includes("/spec/limits/"));
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    ...common,
    include: ["spec/**/*.long.ts", ...scaled],
    env: { BLKSTORE_LONG: "1" },
    // Much of the time goes on waiting for servers and syncs, so there is one worker more than there are cores.
    maxWorkers: availableParallelism() + 1,
    sequence: { sequencer: LimitsFirst },
    testTimeout: 600_000,
  },
});
