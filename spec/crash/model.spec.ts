import { describe, expect, it } from "vitest";
import { sample, sized } from "../support/scale.js";
import { CIPHERS, SYNC_MODES } from "./history.js";
import { search } from "./simulation.js";

describe.each(sample(SYNC_MODES, [0, 2]))("random histories with crashes (sync: %s)", (syncMode) => {
  it.each(sample([undefined, ...CIPHERS], [SYNC_MODES.indexOf(syncMode)]))(
    "break no promise and repeat no nonce (cipher: %s)",
    async (cipher) => {
      const seed = 3 * CIPHERS.indexOf(cipher) + SYNC_MODES.indexOf(syncMode) + 4;
      const { crashes, encryptions } = await search({ seed, runs: sized(4, 15), fixed: { syncMode, cipher } });
      expect(crashes).toBeGreaterThan(sized(8, 30));
      if (cipher) expect(encryptions).toBeGreaterThan(100);
    },
  );

  it.each(["file", "temporary", "folder"])("sees a broken promise when %s syncs do nothing", async (suppress) => {
    const failure = await search({ seed: 1, runs: 200, fixed: { syncMode }, suppress, shrink: false }).catch(
      (error) => error,
    );
    expect(failure.cause?.code ?? failure.cause?.name).toMatch(/^(Violation|CORRUPT)$/);
  });
});

it("keeps a store within its budget through random histories", async () => {
  expect((await search({ seed: 22, runs: sized(5, 20), fixed: { maxDiskBytes: 360_000 } })).crashes).toBeGreaterThan(
    sized(8, 30),
  );
});
