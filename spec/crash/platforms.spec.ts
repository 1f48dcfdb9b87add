// Plays the crash model under the rules of the file systems of Windows and macOS.

import { describe, expect, it } from "vitest";
import { sample, sized } from "../support/scale.js";
import { search } from "./simulation.js";

describe.each(["windows", "macos"])("random histories with crashes, under the rules of %s,", (platform) => {
  it.each(
    sample(
      [
        ["always", undefined],
        ["interval", "aes-256-gcm"],
      ],
      [Number(platform === "macos")],
    ),
  )("break no promise (sync: %s, cipher: %s)", async (syncMode, cipher) => {
    const seed = platform.length + Number(syncMode === "interval");
    const { crashes } = await search({
      seed,
      runs: sized(2, 10),
      fixed: { platform, syncMode, canWriteThrough: false, cipher },
    });
    expect(crashes).toBeGreaterThan(sized(3, 15));
  });
});
