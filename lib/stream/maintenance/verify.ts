// Looks for damage in the blocks and the checkpoint of a log. It works in a read-only store too.

import type { Damage, Job } from "../../api/stream.js";
import { checkpointPath } from "../../log/filenames.js";
import { firstWhere } from "../../util/search.js";
import type { StreamContext } from "../context.js";

/** Checks every byte of a log's files, and has the log record the damage that is found. */
export async function verifyLog({ log, closing }: StreamContext, job: Job | undefined): Promise<Damage[]> {
  const found: Damage[] = [];
  const lastNumber = log.catalog.active.number;
  const total = log.catalog.blocks.length;
  for (let number = 0, done = 0; ; ) {
    closing.throwIfAborted();
    job?.signal?.throwIfAborted();
    const { blocks } = log.catalog;
    const block = blocks.at(firstWhere(blocks.length, (at) => blocks[at].header.lastNumber >= number));
    const finished = !block || block.number > lastNumber;
    job?.onProgress?.(finished ? total : Math.min(done, total), total);
    if (finished) break;
    const damage = await log.verify(block);
    // The block was replaced meanwhile, so its replacement is checked next.
    if (!damage) continue;
    found.push(...damage);
    number = block.header.lastNumber + 1;
    done++;
  }
  if (await log.hasDamagedCheckpoint()) {
    found.push({
      file: checkpointPath(log.env.folder),
      reason: "it fails its checks, and can be rebuilt from the blocks",
      healable: true,
    });
  }
  return found;
}
