// Writers that outrun compaction are slowed. The simulated clock stands still here, so no background round helps.

import { describe, expect, it } from "vitest";
import { collect, noisy, range } from "../support/stores.js";
import { DAY, KiB, MiB, Rig, SYNC_MODES } from "./rig.js";

/** Eight writers overwrite 50 keys with about 6 MiB. Returns the peak of the disk, and the last value of each key. */
async function overwrite(rig, batches = 600) {
  const values = range(0, 49).map((at) => noisy(at, 1000));
  const last = new Map();
  let [sent, peak] = [0, 0];
  const writer = async () => {
    while (sent < batches) {
      const at = sent++;
      const batch = range(10 * at, 10 * at + 9).map((n) => ({
        subject: `k.${n % 50}`,
        data: `${n} ${values[n % 49]}`,
      }));
      for (const { subject, data } of batch) last.set(subject, data);
      expect((await rig.stream.appendBatch(batch)).firstSeq).toBe(10 * at + 1);
      if (at % 20 === 0) peak = Math.max(peak, rig.disk.usedBytes);
    }
  };
  await Promise.all(range(1, 8).map(writer));
  return { peak, last };
}

const CONFIG = { blockSize: 128 * KiB, compression: "none" };

describe("compaction under busy writers", () => {
  it.each(SYNC_MODES)("keeps the disk bounded and the appends in order, with sync %s", async (_, sync) => {
    const rig = await Rig.open({ ...CONFIG, compaction: {} }, { sync });
    const { peak, last } = await overwrite(rig);
    expect(peak).toBeLessThan(2.5 * MiB);
    await rig.stream.flush();
    await rig.crash();
    const messages = await collect(rig.stream.read());
    expect(new Map(messages.map((message) => [message.subject, message.text()]))).toEqual(last);
    expect(rig.eventsOf("error")).toEqual([]);
  });

  it.each([{ minLagMs: DAY }, { minDirtyRatio: 1 }])("is not forced on data that %j spares", async (compaction) => {
    const rig = await Rig.open({ ...CONFIG, compaction });
    await overwrite(rig, 200);
    expect([rig.eventsOf("compacted"), (await rig.stream.state()).messages]).toEqual([[], 2000]);
  });

  it("lets the store close, and stores what was waiting", async () => {
    const rig = await Rig.open({ ...CONFIG, compaction: {} });
    const data = noisy(1, 10_000);
    const appends = range(1, 300).map(() => rig.stream.append("k", data));
    await appends[150];
    await rig.reopen();
    expect((await Promise.all(appends)).map(({ seq }) => seq)).toEqual(range(1, 300));
    expect((await rig.stream.last("k")).seq).toBe(300);
  });
});
