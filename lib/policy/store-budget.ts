// The arithmetic of a store's `maxDiskBytes`, which all of its streams share.

import { PAGE_BYTES, sealedSizeOf } from "../block/sealed/trailer.js";
import { RESERVE_BYTES } from "../disk/reserve.js";
import { StoreError } from "../message/errors.js";
import { blockSizeOf } from "./config.js";
import { allocated, FIXED_PAGES } from "./disk-budget.js";

/** The reserve, the store's two folders, `store.json` with its copy and its temporary file, and the lock's files. */
export const STORE_BYTES = RESERVE_BYTES + 8 * PAGE_BYTES;
/** What a stream with no messages may take: its folders and settings, two checkpoints and its first block. */
export const EMPTY_STREAM_BYTES = (FIXED_PAGES + 3) * PAGE_BYTES;

/** What a closed block may take, with its entry in the folder. Sealing makes a block larger if it does not compress. */
export function blockBytes({ sealed, fileBytes }: { sealed: boolean; fileBytes: number }): number {
  return allocated(sealed ? fileBytes : sealedSizeOf(fileBytes)) + 48;
}

/** The size at which a consumer's journal is started afresh. */
export function journalBytesUnder(maxDiskBytes: number): number {
  return Math.floor(Math.max(PAGE_BYTES, Math.min(64 * 1024, maxDiskBytes / 512)));
}

/** The room that appends leave free, so that acks and removals, which are never refused, can be recorded. */
export function headroomOf(maxDiskBytes: number): number {
  return Math.floor(Math.max(4 * PAGE_BYTES, Math.min(maxDiskBytes / 64, 16 * 1024 * 1024)));
}

/** The room for the temporary file of one rewrite. */
export function rewriteRoom(largestBlockBytes: number): number {
  return allocated(sealedSizeOf(largestBlockBytes));
}

/** What a store cannot give up, whatever its budget. */
export interface Needs {
  /** Files that are not the store's, the streams' fixed costs, and the messages that are never evicted. */
  bytes: number;
  /** The most that the consumers' journals may take under the present budget. */
  journalBytes: number;
  largestBlockBytes: number;
  /** The block size that the streams would have under a budget. */
  blockSizeUnder(maxDiskBytes: number): number;
}

export const NEW_STORE_NEEDS: Needs = {
  bytes: EMPTY_STREAM_BYTES,
  journalBytes: 0,
  largestBlockBytes: 0,
  blockSizeUnder: (maxDiskBytes) => blockSizeOf({}, maxDiskBytes),
};

/** Throws unless the budget covers these needs, and leaves room to fill a block and to rewrite one. */
export function checkBudget(maxDiskBytes: number, needs: Needs): void {
  const neededUnder = (budget: number): number => {
    const blockSize = needs.blockSizeUnder(budget);
    const journals = Math.ceil((needs.journalBytes * journalBytesUnder(budget)) / journalBytesUnder(maxDiskBytes));
    const working = rewriteRoom(blockSize) + rewriteRoom(Math.max(blockSize, needs.largestBlockBytes));
    return STORE_BYTES + needs.bytes + journals + working + headroomOf(budget);
  };
  // Blocks and journals grow with the budget, so the least is found by raising the budget until it covers them too.
  let least = maxDiskBytes;
  while (neededUnder(least) > least) least = neededUnder(least);
  if (least === maxDiskBytes) return;
  const problem = `A maxDiskBytes of ${maxDiskBytes} is too small for this store, which needs at least ${least}`;
  const what = "That covers its own files, any that are not its own, and the messages that are never evicted";
  throw new StoreError("INVALID_ARGUMENT", `${problem}. ${what}. Raise it, or remove some of those first.`);
}
