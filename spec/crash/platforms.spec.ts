// Plays the crash model under the rules of the file systems of Windows and macOS.

import { describe, expect, it } from "vitest";
import { search } from "./simulation.js";

describe.each(["windows", "macos"])("random histories with crashes, under the rules of %s,", (platform) => {
  it.each([
    [false, undefined],
    [true, "aes-256-gcm"],
  ])("break no promise (interval sync: %s, cipher: %s)", async (interval, cipher) => {
    const seed = platform.length + Number(interval);
    const { crashes } = await search({ seed, runs: 10, fixed: { platform, interval, cipher } });
    expect(crashes).toBeGreaterThan(15);
  });
});
