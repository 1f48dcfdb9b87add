// The configuration of `npm run test:long`, which runs the tests that take too long for `npm test`.

import { defineConfig } from "vitest/config";
import quick from "./vitest.config.js";

export default defineConfig({
  test: { ...quick.test, include: ["spec/**/*.long.ts"], testTimeout: 600_000 },
});
