// Decides which closed blocks are worth rewriting or merging to get disk space back.

import { sameSetting } from "../block/compression.js";
import type { BlockView, CatalogView } from "../log/views.js";
import type { Cold } from "./cold.js";

// Merging costs next to nothing up to this size, whatever the neighbours' sizes.
const TINY_BYTES = 64 * 1024;
// However small a merged cold block is on disk, an erase has to decode and encode all of it, and a weaker codec makes
// it large again. So its logical size is bounded too: by this many times the block size, and by this many bytes.
const MOST_COLD_BLOCKS = 16;
const MOST_COLD_BYTES = 32 * 1024 * 1024;

export interface ReclaimTerms {
  blockSize: number;
  /** Any removed message makes a block worth rewriting, and any neighbours that fit are merged. */
  eager: boolean;
  merge: boolean;
  cold?: Cold;
  /** Ids stamped before this have left the duplicate window. */
  idsSince: number;
}

/**
 * Which closed blocks to rewrite together, the cheapest first, so that on a full disk each makes room for the next.
 * Unless eager, a block is rewritten when half of it is removed, and merged only with neighbours that add half
 * its size. Each byte is then copied a bounded number of times.
 */
export function planReclaim(catalog: CatalogView, terms: ReclaimTerms): BlockView[][] {
  const { blockSize, eager, merge, cold, idsSince } = terms;
  const weight = (block: BlockView): number =>
    block.idsBefore > idsSince
      ? Math.max(block.storedBytes, block.fileBytes)
      : cold?.holds(block)
        ? coldWeight(block, blockSize)
        : block.bytes;
  const total = (blocks: BlockView[]): number => blocks.reduce((sum, block) => sum + weight(block), 0);
  const isWasteful = (block: BlockView): boolean =>
    (block.storedMessages > block.messages && (eager || 2 * block.bytes <= block.storedBytes)) ||
    (block.idsBefore > 0 && block.idsBefore <= idsSince && block.fileBytes > mostWithoutStaleIds(block));

  const worthRewriting = (run: BlockView[]): BlockView[][] => {
    if (run.length < 2) return run.filter(isWasteful).map((block) => [block]);
    const largest = run.reduce((a, b) => (weight(b) > weight(a) ? b : a));
    if (eager || isWasteful(largest) || weight(largest) <= Math.max(TINY_BYTES, 2 * (total(run) - weight(largest))))
      return [run];
    const at = run.indexOf(largest);
    return [...worthRewriting(run.slice(0, at)), ...worthRewriting(run.slice(at + 1))];
  };

  const runs: BlockView[][] = [];
  let open: { run: BlockView[]; bytes: number; live?: BlockView } | undefined;
  for (const block of catalog.closed) {
    const belowFloor = block.lastSeq < catalog.floor;
    if (block.hasLoss(catalog.floor) || block.totalsAreStale || !(isWasteful(block) || 2 * weight(block) < blockSize)) {
      open = undefined;
      continue;
    }
    // A merge keeps each message in the codec that it has, and leaves what the floor will drop whole to be dropped.
    const alike = block.messages === 0 || !open?.live || sameSetting(open.live.setting, block.setting);
    const sameSide = open && open.run[0].lastSeq < catalog.floor === belowFloor;
    if (!open || !merge || !alike || !sameSide || open.bytes + weight(block) > blockSize) {
      open = { run: [], bytes: 0 };
      runs.push(open.run);
    }
    open.run.push(block);
    open.bytes += weight(block);
    if (block.messages > 0) open.live = block;
  }
  return runs.flatMap(worthRewriting).sort((a, b) => total(a) - total(b));
}

/** How much of a cold block of `blockSize` this one's live messages would fill, on disk or by the logical bound. */
export function coldWeight({ bytes, storedBytes, fileBytes }: BlockView, blockSize: number): number {
  const mostTimes = Math.max(1, Math.min(MOST_COLD_BLOCKS, MOST_COLD_BYTES / blockSize));
  return bytes === 0 ? 0 : Math.max(bytes / mostTimes, (fileBytes * bytes) / storedBytes);
}

/** A file larger than this is mostly the ids of removed messages. An id is at most 1 KiB. */
function mostWithoutStaleIds({ storedBytes, storedMessages }: BlockView): number {
  return 2 * (storedBytes + 1024 * storedMessages) + 1024;
}
