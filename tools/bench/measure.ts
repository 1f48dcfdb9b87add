import { existsSync, readFileSync } from "node:fs";
import { check, checkMessage, type Stored, Tally } from "./checks.js";
import { randomBelow, type Sample } from "./workloads.js";

/** What one trial measured, by name. */
export type Figures = Partial<Record<string, number>>;

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export async function millisecondsOf(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export async function cpuMillisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000;
}

/** How many a second, for work that does `count`. It starts without earlier work's garbage. */
export async function rateOf(count: number, work: () => unknown): Promise<number> {
  globalThis.gc?.();
  return (count * 1000) / (await millisecondsOf(work));
}

/** Messages a second, for a scan that must give exactly the samples. */
export async function scanRate(samples: Iterable<Sample>, scan: (tally: Tally) => unknown): Promise<number> {
  const [tally, expected] = [new Tally(), Tally.of(samples)];
  const rate = await rateOf(expected.count, () => scan(tally));
  tally.checkEquals(expected);
  return rate;
}

/** Steps a second, one at a time, until `durationMs` has passed or `most` are done. */
export async function rateWithin(
  durationMs: number,
  step: (index: number) => Promise<unknown> | undefined,
  most = Number.POSITIVE_INFINITY,
): Promise<{ rate: number; steps: number }> {
  const start = performance.now();
  let steps = 0;
  while (steps < most && (steps % 16 !== 0 || performance.now() - start < durationMs)) {
    const pending = step(steps++);
    if (pending) await pending;
  }
  return { rate: (steps * 1000) / (performance.now() - start), steps };
}

/** Checked look-ups a second, at random among `count`. A synchronous `find` pays for no promise. */
export async function lookupRate(
  durationMs: number,
  count: number,
  find: (index: number) => Stored | undefined | Promise<Stored | undefined>,
  expected: (index: number) => Sample,
): Promise<number> {
  const below = randomBelow(3);
  const { rate } = await rateWithin(durationMs, () => {
    const index = below(count);
    const found = find(index);
    if (found instanceof Promise) return found.then((stored) => checkMessage(stored, expected(index)));
    checkMessage(found, expected(index));
    return undefined;
  });
  return rate;
}

/** Appends every sample in order, with 1,000 calls waiting at any time. */
export async function keepInFlight(samples: Sample[], append: (sample: Sample) => Promise<unknown>): Promise<void> {
  let next = 0;
  const caller = async (): Promise<void> => {
    while (next < samples.length) await append(samples[next++]);
  };
  await Promise.all(Array.from({ length: 1000 }, caller));
}

/** Polls, for what another process does in its own time. */
export async function waitFor(what: string, isDone: () => boolean | Promise<boolean>): Promise<void> {
  check(await becomesTrue(isDone, 30_000), `${what} took over 30 seconds`);
}

export async function becomesTrue(isDone: () => boolean | Promise<boolean>, withinMs: number): Promise<boolean> {
  const deadline = performance.now() + withinMs;
  while (!(await isDone())) {
    if (performance.now() > deadline) return false;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  return true;
}

/** This process's peak resident memory. On Linux, getrusage would count the parent's too. */
export function peakMegabytes(): number {
  const status = existsSync("/proc/self/status") ? readFileSync("/proc/self/status", "utf8") : "";
  return (Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS) * 1024) / 1e6;
}

export async function liveBytes(): Promise<number> {
  // Buffers are freed a little after the collection that finds them dead.
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc?.();
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}
