import type { Job } from "../api/stream.js";
import { refuseDamage } from "../log/blocks/damage.js";
import type { OpenStream } from "./stream-registry.js";

/**
 * Rewrites all that these streams still have in clear, once the store has its key. It can be run again,
 * and must be if it returns false: a stream was closed under it.
 */
export async function convertStreams(streams: OpenStream[], job: Job | undefined): Promise<boolean> {
  const plainBlocks = streams.map(
    ({ runtime }) => runtime.log.catalog.blocks.filter(({ header }) => !header.encrypted).length,
  );
  const total = plainBlocks.reduce((sum, count) => sum + count, 0);
  let done = 0;
  for (const [at, open] of streams.entries()) {
    const onProgress = (blocks: number): void => job?.onProgress?.(done + Math.min(blocks, plainBlocks[at]), total);
    const conversion = convert(open, { signal: job?.signal, onProgress });
    open.calls.add(conversion);
    try {
      await conversion;
    } catch (error) {
      if (open.runtime.closing.aborted) return false;
      throw error;
    } finally {
      open.calls.delete(conversion);
    }
    done += plainBlocks[at];
  }
  job?.onProgress?.(total, total);
  return true;
}

async function convert({ runtime, clients }: OpenStream, job: Job): Promise<void> {
  runtime.closing.throwIfAborted();
  const { commitQueue, maintenance } = runtime.writing;
  // A damaged file cannot be rewritten, and must not be left behind in clear.
  for (const damage of [...(await runtime.meta.verify()), ...(await clients.consumers.verify())])
    if (!damage.healable) refuseDamage(damage);
  await commitQueue.exclusive(() => runtime.meta.save(runtime.policies.config));
  await clients.consumers.rewriteAll();
  await maintenance.encrypt(job);
}
