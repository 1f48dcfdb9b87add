import { defineConfig } from "vitest/config";

// Much of the time goes on syncs and child processes, so every core gets a worker.
export default defineConfig({
  test: {
    include: ["spec/**/*.spec.ts"],
    setupFiles: ["spec/support/scribbling.ts"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: "100%",
  },
});
