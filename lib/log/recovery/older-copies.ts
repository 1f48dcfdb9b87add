// Judges block files that were copied back from a backup, and are older than the checkpoint's blocks.

import type { CompressionSetting } from "../../block/compression.js";
import type { FileHeader } from "../../block/header.js";
import { RangeSet } from "../../util/range-set.js";
import { ActiveBlock } from "../blocks/active-block.js";
import type { Block } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import type { Catalog } from "../state/catalog.js";
import { countLive } from "../state/live-count.js";

/**
 * Whether older files can stand in for a block of the checkpoint without bringing a removed message back. A rewrite
 * forgets which messages it left out, so only the count can tell: the files, and whatever they do not cover, must
 * have room for no more messages than the block had.
 */
export async function revivesNothing(
  env: StreamEnv,
  checkpointed: Catalog,
  later: Block,
  headers: readonly FileHeader[],
): Promise<boolean> {
  const [copies, removed] = [[] as Block[], new RangeSet()];
  const { firstSeq, lastSeq } = later;
  for (const { removals } of checkpointed.blocks) removed.addAll(removals.within(firstSeq, lastSeq));
  const holdsAtMost = async (most: number, floor: number, dead: RangeSet): Promise<boolean> => {
    let unknown = RangeSet.of(Math.max(floor, firstSeq) <= lastSeq ? [Math.max(floor, firstSeq), lastSeq] : []);
    let messages = 0;
    for (const copy of copies) {
      copy.restore({}, dead.within(copy.firstSeq, copy.lastSeq), new RangeSet());
      const count = await countLive(copy, floor, env.pacer);
      if (!count.whole) return false;
      messages += count.messages;
      if (copy.lastSeq >= copy.firstSeq) unknown = unknown.without(RangeSet.of([copy.firstSeq, copy.lastSeq]));
    }
    return messages + unknown.without(dead).size <= most;
  };
  try {
    for (const header of headers) if (!(await load(env, header, later.setting, copies, removed))) return false;
    // Damage lowers the count of live messages, so the count of stored ones gets a try too.
    return (
      (await holdsAtMost(later.messages, checkpointed.floor, removed)) ||
      (await holdsAtMost(later.storedMessages, later.header.floor, removed.without(later.dead)))
    );
  } finally {
    await Promise.all(copies.map((copy) => copy.retire()));
  }
}

/** Adds a file to `copies`, and the removals that it records to `removed`. Returns false if it is damaged. */
async function load(
  env: StreamEnv,
  header: FileHeader,
  setting: CompressionSetting,
  copies: Block[],
  removed: RangeSet,
): Promise<boolean> {
  const copy = header.kind === "sealed" ? new SealedBlock(env, header, setting) : new ActiveBlock(env, header, setting);
  copies.push(copy);
  if (copy instanceof ActiveBlock && (await copy.replay()).damaged) return false;
  const records = await copy.records();
  for (const record of records ?? []) if (record.type === "removal") removed.addAll(record.removed);
  return records !== undefined;
}
