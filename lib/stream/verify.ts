import type { Damage, Job } from "../api/stream.js";
import type { Block } from "../log/block.js";
import { checkpointPath, readCheckpoint } from "../log/checkpoint.js";
import type { StreamParts } from "./parts.js";

/** Checks every byte of a log's files, and makes the log take note of what is found. */
export async function verifyLog({ log, closing }: StreamParts, job: Job | undefined): Promise<Damage[]> {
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
    if (seen.length > 0) await log.doubt(block);
    if (block.retired) continue;

    const damage = assess(block, seen, log.catalog.floor);
    if (JSON.stringify(damage) !== JSON.stringify(block.damage)) log.setDamage(block, damage);
    found.push(...damage);
    index = block.header.lastIndex + 1;
    done++;
  }
  if ((await readCheckpoint(log.home)) === "damaged") {
    found.push({
      file: checkpointPath(log.home.folder),
      reason: "it fails its checks, and can be rebuilt from the blocks",
      healable: true,
    });
  }
  return found;
}

function assess(block: Block, seen: Damage[], floor: number): Damage[] {
  // Bad bytes that held only removed messages cost nothing to rewrite away.
  const damage = seen.map((each) => ({ ...each, healable: !block.isLoss(each, floor) }));
  // Only recovery can tell that a sealed block's notes are lost for good: otherwise the log has them in memory.
  const notesLost =
    block.sealed && seen.length > 0
      ? block.damage.filter(({ healable, firstSeq }) => !healable && firstSeq === undefined)
      : [];
  return [...damage, ...notesLost];
}
