// What files cost against a `maxDiskBytes`, whether that is a stream's or the store's.

import { PAGE_BYTES, sealedSizeOf } from "../block/sealed/trailer.js";
import { RESERVE_BYTES } from "../disk/reserve.js";
import { StoreError } from "../message/errors.js";
import { blockSizeOf } from "../policy/config.js";
import type { Policies } from "../policy/policies.js";

// The stream's folder and its blocks' folder, two copies of meta.json and their temporary file, and the
// header of the next block.
const FIXED_PAGES = 6;
const FOLDER_ENTRY_BYTES = 48;
// A job that waits for a retry has an entry in a snapshot, in the changes after it, and in the next snapshot.
const JOURNAL_BYTES_A_JOB = 3 * 12;
// A dead letter adds an id and five headers to its job. Little but the id is left of those once they are compressed.
const LETTER_BYTES = 256;
const SEALED_LETTER_BYTES = 96;

/** The reserve, the store's two folders, `store.json` with its copy and its temporary file, and the lock's files. */
export const STORE_BYTES = RESERVE_BYTES + 8 * PAGE_BYTES;
/** What a stream with no messages may take: its folders and settings, two checkpoints and its first block. */
export const EMPTY_STREAM_BYTES = streamBytes(0, PAGE_BYTES, 0);

/** What a file of this length takes on disk. */
export function allocated(fileBytes: number): number {
  return Math.ceil(fileBytes / PAGE_BYTES) * PAGE_BYTES;
}

/** What a `store.json` or `meta.json` of this length, its copy and its temporary file take beyond their first pages. */
export function largeMetaBytes(fileBytes: number): number {
  return 3 * Math.max(0, allocated(fileBytes) - PAGE_BYTES);
}

/** What a closed block of this length takes, with its entry in the folder. */
export function blockBytes(fileBytes: number): number {
  return allocated(fileBytes) + FOLDER_ENTRY_BYTES;
}

/**
 * What a stream's folder takes, with room to replace its checkpoint. `otherBytes` are its closed blocks, its journals
 * and whatever else it holds.
 */
export function streamBytes(otherBytes: number, activeBytes: number, checkpointBytes: number): number {
  return FIXED_PAGES * PAGE_BYTES + 2 * allocated(Math.max(1, checkpointBytes)) + allocated(activeBytes) + otherBytes;
}

/** The room for the temporary file of one rewrite. Sealing makes a block larger if it does not compress. */
export function rewriteRoom(largestBlockBytes: number): number {
  return allocated(sealedSizeOf(largestBlockBytes));
}

/** The room that appends leave free in a store, so that acks and removals, which are never refused, can be recorded. */
export function headroomOf(maxDiskBytes: number): number {
  return Math.floor(Math.max(4 * PAGE_BYTES, Math.min(maxDiskBytes / 64, 16 * 1024 * 1024)));
}

/** The size at which a consumer's journal is started afresh. */
export function journalLimit({ storeMaxDiskBytes, config }: Policies): number {
  return journalLimitUnder(storeMaxDiskBytes, config.maxDiskBytes || undefined);
}

/** The most that the journals of so many consumers may take on disk, if they take `presentBytes` now. */
export function journalAllowance(policies: Policies, consumers: number, presentBytes = 0): number {
  // Each consumer needs room for its journal, a replacement and some slack. Their folder takes one page.
  const limits = consumers * journalLimit(policies);
  return consumers === 0 ? 0 : PAGE_BYTES + limits + 2 * Math.max(limits, presentBytes);
}

/** The room that it may take to work off a queue's jobs, even if they all fail, before that has given any back. */
export function workingRoom(
  { retention, blockSize }: Policies,
  { messages, bytes }: { messages: number; bytes: number },
  hasDeadLetters: boolean,
): number {
  if (retention === "limits") return 0;
  const forJournals = retention === "workqueue" ? messages * JOURNAL_BYTES_A_JOB : 0;
  if (!hasDeadLetters || messages === 0) return forJournals;
  // The letters fill a block, and have it sealed, before the block that held their jobs is gone.
  const forBlocks = 2 * Math.min(blockSize, bytes + messages * LETTER_BYTES);
  return forJournals + EMPTY_STREAM_BYTES + forBlocks + messages * SEALED_LETTER_BYTES;
}

function journalLimitUnder(storeCap = Number.POSITIVE_INFINITY, streamCap = Number.POSITIVE_INFINITY): number {
  return Math.floor(Math.max(PAGE_BYTES, Math.min(64 * 1024, storeCap / 512, streamCap / 128)));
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

/** Throws unless a store's budget covers these needs, and leaves room to fill a block and to rewrite one. */
export function checkBudget(maxDiskBytes: number, needs: Needs): void {
  const neededUnder = (budget: number): number => {
    const blockSize = needs.blockSizeUnder(budget);
    const journals = Math.ceil((needs.journalBytes * journalLimitUnder(budget)) / journalLimitUnder(maxDiskBytes));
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
