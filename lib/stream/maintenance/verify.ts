import type { Damage, Job } from "../../api/stream.js";
import { checkpointPath } from "../../log/filenames.js";
import { readCheckpoint } from "../../log/recovery/checkpoint.js";
import type { StreamContext } from "../context.js";

/** Checks every byte of a log's files, and makes the log take record of what is found. */
export async function verifyLog({ log, closing }: StreamContext, job: Job | undefined): Promise<Damage[]> {
  const found: Damage[] = [];
  const lastIndex = log.catalog.active.index;
  const total = log.catalog.blocks.length;
  for (let index = 0, done = 0; ; ) {
    closing.throwIfAborted();
    job?.signal?.throwIfAborted();
    const block = log.catalog.blocks.find(({ header }) => header.lastIndex >= index);
    const finished = !block || block.index > lastIndex;
    job?.onProgress?.(finished ? total : Math.min(done, total), total);
    if (finished) break;
    const seen = await block.inspect();
    if (seen.length > 0) await log.refreshIfReplaced(block);
    if (block.retired) continue;

    const damage = block.assess(seen, log.catalog.floor);
    if (JSON.stringify(damage) !== JSON.stringify(block.damage)) log.setDamage(block, damage);
    found.push(...damage);
    index = block.header.lastIndex + 1;
    done++;
  }
  if ((await readCheckpoint(log.env)) === "damaged") {
    found.push({
      file: checkpointPath(log.env.folder),
      reason: "it fails its checks, and can be rebuilt from the blocks",
      healable: true,
    });
  }
  return found;
}
