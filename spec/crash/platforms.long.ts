// Plays many more histories under the rules of Windows and macOS than the quick suite has time for.

import { expect, it } from "vitest";
import { search } from "./simulation.js";

it.each(["windows", "macos"])("random histories with crashes break no promise on %s", async (platform) => {
  const { crashes } = await search({ seed: 19, runs: 150, fixed: { platform } });
  expect(crashes).toBeGreaterThan(300);
});
