// Decides which blocks the daily scrub rewrites: those that hold a removed message, or a lapsed id without its message.

import type { BlockView } from "../log/views.js";

export const SCRUB_EVERY_MS = 86_400_000;

/** What reading a block's records has shown, so that a scrub with nothing to do reads nothing. */
const oldestIds = new WeakMap<BlockView, { fileBytes: number; time: number }>();

/** The time from which the block holds something that has to leave the disk. A damaged block waits for `repair`. */
export async function staleFrom(block: BlockView, floor: number, windowMs: number): Promise<number> {
  if (block.retired || block.hasLoss(floor) || block.totalsAreStale) return Number.POSITIVE_INFINITY;
  if (block.storedMessages > block.messages) return Number.NEGATIVE_INFINITY;
  return block.idsBefore > 0 ? (await oldestIdRecordIn(block)) + windowMs : Number.POSITIVE_INFINITY;
}

async function oldestIdRecordIn(block: BlockView): Promise<number> {
  const { fileBytes } = block;
  const known = oldestIds.get(block);
  if (known?.fileBytes === fileBytes) return known.time;
  let time = Number.POSITIVE_INFINITY;
  for (const record of (await block.records()) ?? [])
    if (record.type === "messageId" || record.type === "batchId") time = Math.min(time, record.time);
  oldestIds.set(block, { fileBytes, time });
  return time;
}
