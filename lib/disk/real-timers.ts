// Timers that go on working while an application's tests have fake timers installed. They are for waits that concern
// the event loop or the file system, and have nothing to do with the store's time.

import timers from "node:timers";
import { scheduler } from "node:timers/promises";

/** Resolves once the event loop has had a turn. Unlike `setImmediate`, no test framework replaces this. */
export const nextTurn: () => Promise<void> = scheduler.yield.bind(scheduler);

/** Resolves after a delay. It is bound at import, because `node:test` replaces the method when it mocks timers. */
export const sleep: (delayMs: number) => Promise<void> = scheduler.wait.bind(scheduler);

const { setInterval, clearInterval, setTimeout, clearTimeout } = timers;

/** Calls back once, unless the returned function is called first. It holds the process open only with `keepAlive`. */
export function after(delayMs: number, callback: () => void, keepAlive = false): () => void {
  const timer = setTimeout(callback, delayMs);
  if (!keepAlive) timer.unref();
  return () => clearTimeout(timer);
}

/** Calls back at every interval without holding the process open, until the returned function is called. */
export function repeat(intervalMs: number, callback: () => void): () => void {
  const timer = setInterval(callback, intervalMs).unref();
  return () => clearInterval(timer);
}
