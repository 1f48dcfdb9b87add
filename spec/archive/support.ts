import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { archive, restore } from "../../lib/archive/index.js";
import { tempFolder } from "../support/folders.js";
import { texts } from "../support/stores.js";
import { withStore } from "../tools/support.js";

export const [HOUR, DAY] = [3_600_000, 86_400_000];
export const SMALL_BLOCKS = { blockSize: 8192 };
export const [KEY, NEXT_KEY] = [{ key: Buffer.alloc(32, 1) }, { key: Buffer.alloc(32, 2) }];
export const outage = () => Promise.reject(new Error("connect ECONNREFUSED"));
export const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 });

/** Follows until `stop` is called. `next` resolves after the snapshot that the change leads to. */
export function follow(store, to, options = {}) {
  const [controller, taken] = [new AbortController(), []];
  const onSnapshot = (snapshot) => taken.push(snapshot);
  const ended = archive(store, to, { follow: true, intervalMs: 5, signal: controller.signal, onSnapshot, ...options });
  const stop = () => {
    controller.abort();
    return ended;
  };
  onTestFinished(() => stop().catch(() => {}));
  const next = async (change) => {
    const count = taken.length;
    await change?.();
    await until(() => expect(taken.length).toBeGreaterThan(count));
  };
  return { taken, stop, next, ended };
}

/** Restores into a new folder, and returns its path. */
export async function restored(from, options = {}) {
  const dir = join(tempFolder(), "restored");
  await restore(from, dir, options);
  return dir;
}

/** The payloads of the stream S in a snapshot, once every byte has been verified. */
export async function restoredTexts(from, options = {}, storeOptions = {}) {
  const read = async (store) => {
    const stream = await store.stream("S");
    expect((await stream.verify()).damage).toEqual([]);
    return texts(stream);
  };
  return withStore(await restored(from, options), read, { ...storeOptions, readOnly: true });
}
