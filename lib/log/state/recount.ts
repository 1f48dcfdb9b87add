import { Chunk } from "../../block/chunk.js";
import { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import type { Catalog } from "./catalog.js";

/**
 * Works live totals out anew where they are out of date: stored, less removed, less unreadable.
 * It reads only the chunks that are partly removed or damaged. No commit may run meanwhile.
 */
export async function recount(
  catalog: Catalog,
  env: StreamEnv,
  onHole: (block: Block) => void = () => {},
): Promise<void> {
  for (const block of catalog.blocks.filter((each) => each.totalsAreStale)) {
    const { floor } = catalog;
    let [messages, bytes, removedAboveFloor, whole] = [0, 0, false, true];
    for (const span of block.lastSeq < floor ? [] : await block.spans()) {
      const { firstSeq, lastSeq } = span;
      if (lastSeq < floor || lastSeq < firstSeq) continue;
      const partlyDead = block.dead.overlaps(firstSeq, lastSeq);
      if (partlyDead && block.dead.skip(Math.max(firstSeq, floor)) > lastSeq) removedAboveFloor = true;
      else if (!partlyDead && firstSeq >= floor && block.damage.length === 0) {
        messages += span.messages;
        bytes += span.bytes;
      } else {
        for (const part of await block.read(span)) {
          if (!(part instanceof Chunk)) {
            whole = false;
            continue;
          }
          const { columns } = part;
          for (let i = columns.positionOf(floor); i < columns.count; i++) {
            if (block.dead.has(columns.seqAt(i))) removedAboveFloor = true;
            else {
              messages++;
              bytes += columns.rowAt(i, undefined, "").size;
            }
          }
        }
        await env.pacer.spend(span.bytes);
      }
    }
    if (!whole) onHole(block);
    // Marks on messages that a rewrite has already left out would keep their removal records alive for nothing.
    if (!removedAboveFloor && whole) block.dead = new RangeSet();
    Object.assign(block, { messages, bytes, totalsAreStale: false });
  }
  catalog.retotal();
}
