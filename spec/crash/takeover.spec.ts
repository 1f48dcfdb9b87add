// The crash model of a shared store, on a few histories. `takeover.long.ts` plays many more.

import { expect, it } from "vitest";
import { sample } from "../support/scale.js";
import { simulateTakeovers } from "./takeover/simulation.js";

it.each(
  sample([
    ["durable sync", 1, {}],
    ["interval sync", 11, { sync: { intervalMs: 50 } }],
    ["encryption", 21, { encryption: { key: new Uint8Array(32).fill(7) } }],
  ]),
)("carries out every call once and in order through takeovers, with %s", async (_, firstSeed, options) => {
  let takeovers = 0;
  for (let seed = firstSeed; seed < firstSeed + 2; seed++) takeovers += await simulateTakeovers(seed, options);
  expect(takeovers).toBeGreaterThan(2);
});
