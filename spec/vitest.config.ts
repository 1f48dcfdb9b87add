import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

/** These replace modules of the library or depend on which are loaded, so each needs a process of its own. */
const ISOLATED = [
  "spec/block/version.spec.ts",
  "spec/codec/*.spec.ts",
  "spec/disk/lock-clash.spec.ts",
  "spec/nats/cluster.spec.ts",
  "spec/store/fake-timers.spec.ts",
];

export const common = {
  setupFiles: ["spec/support/scribbling.ts"],
  restoreMocks: true,
  testTimeout: 120_000,
  hookTimeout: 120_000,
};

export default defineConfig({
  test: {
    // Much of the time goes on syncs and child processes, so there is one worker more than there are cores.
    maxWorkers: availableParallelism() + 1,
    projects: [
      // Loading the library takes longer than most files' tests, so a worker loads it once for all of them.
      { test: { ...common, name: "shared", include: ["spec/**/*.spec.ts"], exclude: ISOLATED, isolate: false } },
      { test: { ...common, name: "isolated", include: ISOLATED } },
    ],
  },
});
