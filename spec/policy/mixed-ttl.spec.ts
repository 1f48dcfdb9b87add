// Expiry when lifetimes come in no order, in spans that are large enough to keep a list of what is due next.

import { describe, expect, it } from "vitest";
import { Random } from "../support/random.js";
import { noisy, range } from "../support/stores.js";
import { Rig } from "./rig.js";

async function withLifetimes(seed, count, longestMs) {
  const [rig, random] = [await Rig.open({}, { seed }), new Random(seed)];
  const ttls = range(1, count).map(() => (random.chance(0.1) ? undefined : 1 + random.below(longestMs)));
  await rig.stream.appendBatch(ttls.map((ttlMs, at) => ({ subject: "a", data: noisy(at), ttlMs })));
  const liveAfter = (elapsed) => range(1, count).filter((seq) => (ttls[seq - 1] ?? Infinity) > elapsed);
  return { rig, random, liveAfter };
}

describe("ttlMs in no order", () => {
  it.each([
    [1, true, 3000],
    [2, false, 3000],
    [3, true, 8],
  ])("is exact through failed commits (seed %i, sealed: %s, up to %i ms)", async (seed, sealed, longestMs) => {
    const { rig, random, liveAfter } = await withLifetimes(seed, 1500, longestMs);
    if (sealed) await rig.stream.seal();
    for (let elapsed = 0; elapsed < longestMs; ) {
      const step = 1 + random.below(Math.ceil(longestMs / (random.chance(0.1) ? 8 : 100)));
      rig.clock.jump(step);
      elapsed += step;
      if (random.chance(0.2)) {
        rig.disk.faultRate = 0.5;
        await rig.stream.state().catch(() => {});
        rig.disk.faultRate = 0;
      }
      expect((await rig.stream.state()).messages, `after ${elapsed} ms`).toBe(liveAfter(elapsed).length);
    }
    expect(await rig.live()).toEqual(liveAfter(longestMs));
  });
});
