// A bug in the library halts the stream's writes. An exception from one of the application's callbacks does not.

import { describe, expect, it, onTestFinished, vi } from "vitest";
import { StoreError } from "../../lib/index.js";
import { WritableLog } from "../../lib/log/writable-log.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { fill, refusal, testStore, texts } from "../support/stores.js";

const BUG = new TypeError("undefined is not a function");

function plantBug(method) {
  const spy = vi.spyOn(WritableLog.prototype, method).mockRejectedValueOnce(BUG);
  onTestFinished(() => spy.mockRestore());
  return spy;
}

async function expectBug(promise) {
  const error = await promise.then(
    () => expect.unreachable("expected a bug"),
    (thrown) => thrown,
  );
  expect(error).not.toBeInstanceOf(StoreError);
  expect(error.message).toContain("bug in blkstore");
  expect(error.cause).toBe(BUG);
}

describe("a bug", () => {
  it("in a commit stops writes, leaves reads working, and lets the store be opened again", async () => {
    const fixture = await testStore();
    const { stream } = fixture;
    await stream.append("a", "before");
    plantBug("commit");
    await expectBug(stream.append("a", "during"));
    await expectBug(stream.append("a", "after"));
    await expectBug(stream.delete(1));
    expect(await texts(stream)).toEqual(["before"]);
    expect(await stream.subjects()).toEqual(new Map([["a", 1]]));
    await (await fixture.store.stream("other")).append("a", "unaffected");

    await (await fixture.reopen()).append("a", "again");
    expect(await texts(fixture.stream)).toEqual(["before", "again"]);
  });

  it("in writing acknowledged appends is not retried, and makes flush and close fail", async () => {
    const clock = new SimulatedClock();
    const fixture = await testStore({ sync: { intervalMs: 1000 } }, undefined, { clock });
    const { stream } = fixture;
    await stream.append("a", "before");
    await stream.flush();
    const commit = plantBug("commit");
    await stream.append("a", "acknowledged");
    await expectBug(stream.flush());
    await clock.advance(120_000);
    expect(commit).toHaveBeenCalledTimes(1);
    expect(fixture.eventsOf("error")).toHaveLength(1);
    await expectBug(stream.append("a", "after"));
    expect(await texts(stream)).toEqual(["before"]);

    await expectBug(fixture.store.close());
    expect(await texts(await fixture.open())).toEqual(["before"]);
  });

  it("in background maintenance is reported once, and no more rounds run", async () => {
    const clock = new SimulatedClock();
    const fixture = await testStore({}, undefined, { clock });
    await fixture.stream.append("a", "before");
    const step = plantBug("checkpointIfDue");
    await clock.advance(1000);
    await vi.waitFor(() => expect(fixture.eventsOf("error")).toHaveLength(1), 10_000);
    await clock.advance(600_000);
    expect(step).toHaveBeenCalledTimes(1);
    // The one timer left is that of the store's scrub.
    expect(clock.pendingTimers).toBe(1);
    await expectBug(Promise.reject(fixture.eventsOf("error")[0].error));
    await expectBug(fixture.stream.append("a", "after"));
    expect(await texts(fixture.stream)).toEqual(["before"]);
  });
});

describe("an exception from the application", () => {
  const thrown = new TypeError("the application's own");

  it("in now fails the call, and the stream goes on", async () => {
    let broken = false;
    const now = () => {
      if (broken) throw thrown;
      return 1_000_000;
    };
    const { stream } = await testStore({ now });
    const queued = stream.append("a", "queued");
    broken = true;
    await expect(stream.append("a", "refused")).rejects.toBe(thrown);
    await expect(stream.get(1)).rejects.toBe(thrown);
    expect((await refusal(queued, "IO")).cause).toBe(thrown);
    broken = false;
    await stream.append("a", "stored");
    expect(await texts(stream)).toEqual(["stored"]);
  });

  it("in onProgress fails the job, and the stream goes on", async () => {
    const { stream } = await testStore({}, { compaction: {} });
    await fill(stream, 20);
    const onProgress = () => {
      throw thrown;
    };
    for (const job of ["verify", "compact", "reclaim", "recompress"])
      await expect(stream[job]({ onProgress }), job).rejects.toBe(thrown);
    expect((await stream.append("a", "stored")).seq).toBe(21);
  });
});
