import { describe, expect, it, vi } from "vitest";
import { firstStanding } from "../../lib/disk/lock-claim.js";
import { takeFallbackLock } from "../../lib/disk/lock-fallback.js";
import { thisHolder } from "../../lib/disk/lock-holder.js";
import { tempFolder } from "../support/folders.js";
import { refusal } from "../support/stores.js";

vi.mock("../../lib/disk/lock-claim.js", async (original) => ({ ...(await original()), firstStanding: vi.fn() }));

/** The rival's claim is not there at the first look, and then stands for so many. */
function clashFor(looks) {
  const rival = { ...thisHolder(), kind: "kernel", path: "rival" };
  let made = 0;
  firstStanding.mockImplementation(async () => (made++ > 0 && made <= 1 + looks ? rival : undefined));
}

describe("the fallback lock, after a clash,", () => {
  it("is taken once a slow rival has stepped back too", async () => {
    clashFor(3);
    const lock = await takeFallbackLock(tempFolder());
    expect(() => lock.check()).not.toThrow();
    await lock.release();
  });

  it("is refused if the rival stays", async () => {
    clashFor(Number.POSITIVE_INFINITY);
    await refusal(takeFallbackLock(tempFolder()), "LOCKED");
  });
});
