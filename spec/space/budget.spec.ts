import { afterEach, describe, expect, it, vi } from "vitest";
import { Budget } from "../../lib/space/budget.js";
import { Admission } from "../../lib/stream/write/admission.js";
import { CommitQueue } from "../../lib/stream/write/commit-queue.js";
import { SimulatedDisk } from "../support/simulated-disk.js";
import { openOn } from "../support/simulated-store.js";
import { fill, range, refusal } from "../support/stores.js";

const KiB = 1024;
const big = { length: 1000, batch: 4 };

afterEach(() => vi.restoreAllMocks());

/** Counts the questions that the store's budget puts to its streams, by the stream's place in the order of opening. */
function countQuestions() {
  const asked = [];
  const { add } = Budget.prototype;
  vi.spyOn(Budget.prototype, "add").mockImplementation(function (member) {
    const at = asked.push(0) - 1;
    for (const method of ["charge", "reclaim", "evict"]) {
      const real = member[method];
      member[method] = (...args) => {
        asked[at]++;
        return real(...args);
      };
    }
    add.call(this, member);
  });
  return asked;
}

describe("a store's budget among many streams", () => {
  it.each(["old", "new"])("asks nothing of the others when one fills it, with discard: %s", async (discard) => {
    const asked = countQuestions();
    const { store, stream } = await openOn(new SimulatedDisk(), { maxDiskBytes: 2048 * KiB }, { discard });
    for (const at of range(1, 30)) await store.stream(`idle${at}`, { discard });
    const overfill = async () => {
      if (discard === "old") return fill(stream, 1200, big);
      await refusal(fill(stream, 1200, big), "STREAM_FULL");
      await refusal(store.stream("more"), "STREAM_FULL");
    };
    // Each stream is looked at once when room is first short.
    await overfill();
    expect(asked).not.toContain(0);
    asked.fill(0);
    await overfill();
    expect((await stream.state()).firstSeq > 1).toBe(discard === "old");
    expect(asked.slice(1)).toEqual(Array(30).fill(0));
  });

  it("looks at each stream a few times in all when the store is opened", async () => {
    const [disk, options] = [new SimulatedDisk(), { maxDiskBytes: 64 * 1024 * KiB }];
    const { store } = await openOn(disk, options);
    for (const at of range(1, 40)) await store.stream(`s${at}`);
    await store.close();
    const asked = countQuestions();
    const again = await openOn(disk, options);
    await again.store.deleteStream("s1");
    await (await again.store.stream("new")).append("a", "x");
    expect(asked).toHaveLength(42);
    expect(Math.max(...asked)).toBeLessThanOrEqual(3);
  });

  it("searches their folders in turn for other programs' files, and finds one in the last", async () => {
    const disk = new SimulatedDisk();
    const { store, stream, clock } = await openOn(disk, { maxDiskBytes: 8192 * KiB }, { discard: "new" });
    for (const at of range(1, 100)) await store.stream(`s${at}`);
    await fill(stream, 4, big);
    const file = await disk.open("/store/streams/s100/dump.bin", "create");
    await file.write(Buffer.alloc(6000 * KiB, 1), 0);
    await file.close();
    await clock.advance(10_000);
    await fill(stream, 100, big);
    await clock.advance(10_000);
    await refusal(fill(stream, 100, big), "STREAM_FULL");
  });
});

describe("a stream's account", () => {
  it("gives back the room of a consumer that is deleted, though nothing is committed", async () => {
    const { store, stream } = await openOn(new SimulatedDisk(), { maxDiskBytes: 1024 * KiB }, { discard: "new" });
    const other = await store.stream("OTHER");
    for (const at of range(1, 20)) await other.consumer(`c${at}`);
    await refusal(fill(stream, 1000, big), "STREAM_FULL");
    for (const at of range(1, 20)) await other.deleteConsumer(`c${at}`);
    await fill(stream, 150, big);
  });
});

describe("a stream that is asked for room", () => {
  it("gives it while its own removal waits for room too", async () => {
    const { store, stream } = await openOn(new SimulatedDisk(), { maxDiskBytes: 1024 * KiB });
    const other = await store.stream("OTHER");
    await fill(stream, 1000, big);
    // A new block has been granted nothing, so the record of the removal has to be paid for.
    await stream.seal();
    const makeRoom = vi.spyOn(CommitQueue.prototype, "makeRoom");
    vi.spyOn(Admission.prototype, "enforce").mockImplementationOnce(async () => {
      while (makeRoom.mock.calls.length === 0) await new Promise(setImmediate);
      // This has the folder measured before the next grant, so the removal cannot be paid for at once.
      await store.deleteStream("none");
    });
    const { lastSeq } = await stream.state();
    const outcomes = await Promise.all([stream.delete(lastSeq), other.append("a", Buffer.alloc(200 * KiB))]);
    expect(outcomes).toEqual([true, { seq: 1, duplicate: false }]);
  });
});
