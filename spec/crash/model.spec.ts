import { describe, expect, it } from "vitest";
import { CIPHERS } from "./history.js";
import { search } from "./simulation.js";

describe.each([false, true])("random histories with crashes (interval sync: %s)", (interval) => {
  it.each([undefined, ...CIPHERS])("break no promise and repeat no nonce (cipher: %s)", async (cipher) => {
    const seed = 2 * CIPHERS.indexOf(cipher) + Number(interval) + 3;
    const { crashes, encryptions } = await search({ seed, runs: 15, fixed: { interval, cipher } });
    expect(crashes).toBeGreaterThan(30);
    if (cipher) expect(encryptions).toBeGreaterThan(100);
  });
});

it.each(["file", "temporary", "folder"])("sees a broken promise when %s syncs do nothing", async (suppress) => {
  const failure = await search({ seed: 1, runs: 200, suppress, shrink: false }).catch((error) => error);
  expect(failure.cause?.code ?? failure.cause?.name).toMatch(/^(Violation|CORRUPT)$/);
});
