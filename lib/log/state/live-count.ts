// Counts a block's live messages: those stored, less those removed, less those that cannot be read.

import { Chunk } from "../../block/chunk.js";
import type { Pacer } from "../../util/pacer.js";
import type { BlockView } from "../views.js";

/** A number of messages, and their logical bytes. */
export interface Amount {
  messages: number;
  bytes: number;
}

export interface LiveCount extends Amount {
  /** The file still holds a removed message at or above the floor. */
  storesRemoved: boolean;
  /** Every span that had to be read could be. */
  whole: boolean;
}

/** Reads only the spans that are partly removed or may be damaged. */
export async function countLive(block: BlockView, floor: number, pacer: Pacer): Promise<LiveCount> {
  const count: LiveCount = { messages: 0, bytes: 0, storesRemoved: false, whole: true };
  for (const span of block.lastSeq < floor ? [] : await block.spans()) {
    const { firstSeq, lastSeq } = span;
    if (lastSeq < floor || lastSeq < firstSeq) continue;
    const partlyDead = block.dead.overlaps(firstSeq, lastSeq);
    if (partlyDead && block.dead.skip(Math.max(firstSeq, floor)) > lastSeq) count.storesRemoved = true;
    // A span that counts no message may stand for bytes that could not be read, which only reading it shows.
    else if (!partlyDead && firstSeq >= floor && block.damage.length === 0 && span.messages > 0) {
      count.messages += span.messages;
      count.bytes += span.bytes;
    } else {
      for (const chunk of await block.read(span)) {
        if (chunk instanceof Chunk) countChunk(chunk, block, floor, count);
        else count.whole = false;
      }
      await pacer.spend(span.bytes);
    }
  }
  return count;
}

function countChunk({ columns }: Chunk, block: BlockView, floor: number, count: LiveCount): void {
  for (let i = columns.positionOf(floor); i < columns.count; i++) {
    if (block.dead.has(columns.seqAt(i))) count.storesRemoved = true;
    else {
      count.messages++;
      count.bytes += columns.sizeAt(i);
    }
  }
}
