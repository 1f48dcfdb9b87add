// Tests that an application's fake timers stop no ordinary call. tools/runtimes tries the other test frameworks.

import { expect, it, onTestFinished, vi } from "vitest";
import { FileStore } from "../../lib/index.js";

it("a queue is worked to its end, and a delayed job waits until the test moves the time", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const store = await FileStore.memory();
  const stream = await store.stream("JOBS");
  const consumer = await stream.consumer("worker");
  await stream.append("job", "now");
  await stream.append("job", "later", { delayMs: 3_600_000 });
  const [done, stop] = [[], new AbortController()];
  const working = consumer.work((job) => done.push(job.text()), { signal: stop.signal });

  await consumer.drained();
  expect(done).toEqual(["now"]);
  vi.advanceTimersByTime(3_600_000);
  await consumer.drained();
  expect(done).toEqual(["now", "later"]);
  stop.abort();
  await working;
  await store.close();
});
