import { describe, expect, it } from "vitest";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { range, refusal, seqs } from "../support/stores.js";

const HOUR = 3_600_000;
const config = { blockSize: 16_384, cold: { afterMs: HOUR } };

async function addBlock(stream) {
  await stream.appendBatch(
    range(1, 50).map((n) => ({ subject: `s.${n % 5}`, key: `k${n}`, data: `reading ${n} `.repeat(20) })),
  );
  await stream.seal();
}

const codecs = async (stream) =>
  (await stream.usage()).blocks.filter(({ sealed }) => sealed).map((block) => block.codecs.join());

/** Moves the clock, and waits for the blocks to get these codecs. A codec may run where the simulation cannot see it. */
async function expectAfter(ms, { clock, stream }, wanted) {
  await clock.advance(ms);
  await expect.poll(() => codecs(stream), { timeout: 20_000, interval: 10 }).toEqual(wanted);
}

describe("cold blocks", () => {
  it("are sealed in S2, rewritten in fields once old, and left so by recompress", async () => {
    const disk = new SimulatedDisk();
    const opened = await openOn(disk, {}, config);
    const { stream } = opened;
    await addBlock(stream);
    await expectAfter(HOUR / 2, opened, ["s2"]);
    await addBlock(stream);
    await disk.idle();
    await expectAfter(HOUR / 2 + 1000, opened, ["fields", "s2"]);

    const usage = await stream.usage();
    expect(usage.blocks.map(({ cold, outdated }) => [cold, outdated])).toEqual([
      [true, false],
      [false, false],
      [false, false],
    ]);
    expect(usage.coldBytes).toBe(usage.blocks[0].diskBytes);
    await stream.update({ compression: "none" });
    await stream.recompress();
    expect(await codecs(stream)).toEqual(["fields", "none"]);
    expect(await seqs(stream, { subjects: "s.0", limit: 2 })).toEqual([5, 10]);

    await stream.update({ cold: null });
    await stream.recompress();
    expect(await codecs(stream)).toEqual(["none", "none"]);
  });

  it("go on after a crash, and then cost nothing", async () => {
    const disk = new SimulatedDisk();
    const first = await openOn(
      disk,
      {},
      { ...config, cold: { afterMs: HOUR, compression: "gzip", compressionLevel: 9 } },
    );
    for (let n = 0; n < 3; n++) await addBlock(first.stream);
    const after = disk.powerCut();
    const opened = await openOn(after);
    await opened.clock.advance(1000);
    await after.idle();
    await expectAfter(HOUR, opened, ["gzip"]);
    // The day's scrub is the last upkeep that the appends call for.
    for (const ms of [1000, 1000, 24 * HOUR, 1000]) await opened.clock.advance(ms).then(() => after.idle());
    const { operations } = after;
    await opened.clock.advance(100 * HOUR);
    await after.idle();
    expect([after.operations, await seqs(opened.stream)]).toEqual([operations, range(1, 150)]);
  });

  it.each([
    {},
    { afterMs: -1 },
    { afterMs: 1, compression: "none" },
    { afterMs: 1, compressionLevel: 23 },
    { after: 1 },
    5,
  ])("refuse %o", async (cold) => {
    await refusal((await openOn(new SimulatedDisk())).stream.update({ cold }), "INVALID_CONFIG");
  });
});
