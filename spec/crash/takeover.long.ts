// The crash model of a shared store, on many histories.

import { expect, it } from "vitest";
import { simulateTakeovers } from "./takeover/simulation.js";

it.each([
  ["durable sync", 100, {}],
  ["inline sync", 200, { sync: "inline" }],
  ["interval sync", 300, { sync: { intervalMs: 50 } }],
])("carries out every call once and in order through takeovers, with %s", async (_, firstSeed, options) => {
  let takeovers = 0;
  for (let seed = firstSeed; seed < firstSeed + 15; seed++) takeovers += await simulateTakeovers(seed, options);
  expect(takeovers).toBeGreaterThan(30);
});
