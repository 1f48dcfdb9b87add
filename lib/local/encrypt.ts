// Encrypts a plain store in place, by rewriting every file that is still in clear.

import { join } from "node:path";
import type { Job } from "../api/stream.js";
import type { Files } from "../disk/files.js";
import { measure } from "../disk/measure.js";
import type { StoreMeta } from "./meta/store-meta.js";
import { finishDeletions } from "./stream-deletion.js";
import { STREAMS_FOLDER } from "./stream-folders.js";
import type { OpenStream, StreamRegistry } from "./stream-registry.js";

/** Converts every stream of a store that has its key, and then records that plain files are no longer accepted. */
export async function finishEncrypting(
  files: Files,
  dir: string,
  storeMeta: StoreMeta,
  streams: StreamRegistry,
  closing: AbortSignal,
  job: Job | undefined,
): Promise<void> {
  let all = await streams.openAll();
  // A stream that is being deleted is passed over. If the deletion fails, the next round finds it again. Streams that
  // are created meanwhile are never in clear, so they cannot keep the rounds going.
  for (let passedOver = await convertStreams(all.open, job); passedOver.length > 0; ) {
    closing.throwIfAborted();
    const { unopened } = all;
    all = await streams.openAll();
    const isLeft = ({ id, name }: OpenStream): boolean =>
      passedOver.includes(id) || unopened.some((each) => each.name === name);
    passedOver = await convertStreams(all.open.filter(isLeft), job);
  }
  closing.throwIfAborted();
  for (const { name, error } of all.unopened) {
    // The files of a stream that cannot be opened would be left behind in clear.
    const sizes = await measure(files, join(dir, STREAMS_FOLDER, name));
    if (error.code !== "CORRUPT" || [...sizes.values()].some(({ fileBytes }) => fileBytes > 0)) throw error;
  }
  await streams.mutex.run(async () => {
    // A deleted stream that could not be removed would still be there in clear.
    await files.sweep(join(dir, STREAMS_FOLDER));
    await finishDeletions(files, join(dir, STREAMS_FOLDER));
    await files.syncFolder(join(dir, STREAMS_FOLDER));
    await storeMeta.finishEncrypting();
  });
}

/**
 * Rewrites all that these streams still have in clear, once the store has its key. It returns the ids of those that
 * were closed meanwhile.
 */
async function convertStreams(streams: OpenStream[], job: Job | undefined): Promise<string[]> {
  const plainBlocks = streams.map(({ log }) => log.catalog.blocks.filter(({ header }) => !header.encrypted).length);
  const total = plainBlocks.reduce((sum, count) => sum + count, 0);
  const passedOver: string[] = [];
  let done = 0;
  for (const [at, stream] of streams.entries()) {
    const onProgress = (blocks: number): void => job?.onProgress?.(done + Math.min(blocks, plainBlocks[at]), total);
    try {
      await stream.encrypt({ signal: job?.signal, onProgress });
    } catch (error) {
      if (!stream.closing.aborted) throw error;
      passedOver.push(stream.id);
    }
    done += plainBlocks[at];
  }
  job?.onProgress?.(total, total);
  return passedOver;
}
