// The messages that lived when a merge began, which are the ones that it copies.

import { Chunk, type DamagedRange } from "../../block/chunk.js";
import type { SealedBlockBuilder } from "../../block/sealed/builder.js";
import type { Pacer } from "../../util/pacer.js";
import type { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { ReadBuffer } from "../blocks/read-buffer.js";

export class LiveSet {
  readonly floor: number;
  readonly dead: RangeSet;

  constructor(floor: number, dead: RangeSet) {
    this.floor = floor;
    this.dead = dead;
  }

  anyWithin({ firstSeq, lastSeq }: { firstSeq: number; lastSeq: number }): boolean {
    return this.dead.skip(Math.max(firstSeq, this.floor)) <= lastSeq;
  }

  /** Copies a block's live messages to the builder, and returns their number. `onDamaged` hears of unreadable ones. */
  async copy(
    block: Block,
    builder: SealedBlockBuilder,
    pacer: Pacer,
    onDamaged: (range: DamagedRange) => void,
  ): Promise<number> {
    const buffer = new ReadBuffer();
    let copied = 0;
    for (const span of await block.spans()) {
      if (!this.anyWithin(span)) continue;
      for (const part of await block.read(span, buffer.renewFor(span))) {
        if (part instanceof Chunk) {
          const positions = this.#positionsIn(part);
          await builder.add(part, positions);
          copied += positions.length;
        } else if (this.anyWithin(part)) onDamaged(part);
      }
      buffer.end();
      await pacer.spend(span.bytes / 2);
    }
    return copied;
  }

  #positionsIn({ columns }: Chunk): number[] {
    const dead = this.dead.overlaps(columns.firstSeq, columns.lastSeq) ? this.dead : undefined;
    const positions: number[] = [];
    for (let i = columns.positionOf(this.floor); i < columns.count; i++) {
      if (!dead?.has(columns.seqAt(i))) positions.push(i);
    }
    return positions;
  }
}
