import { join } from "node:path";
import { expect } from "vitest";
import { restore } from "../../lib/archive/index.js";
import { tempFolder } from "../support/folders.js";
import { texts } from "../support/stores.js";
import { withStore } from "../tools/support.js";

export const [HOUR, DAY] = [3_600_000, 86_400_000];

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
