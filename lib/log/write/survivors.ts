import { Chunk, type DamagedRange } from "../../block/chunk.js";
import type { SealedBlockBuilder } from "../../block/sealed/builder.js";
import type { Pacer } from "../../util/pacer.js";
import type { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { ReadBuffer } from "../blocks/read-buffer.js";

/** The messages that lived at one instant. */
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

  /** Gives a block's to a writer, and returns how many they were. `onHole` is told of those that cannot be read. */
  async copy(
    block: Block,
    writer: SealedBlockBuilder,
    pacer: Pacer,
    onHole: (hole: DamagedRange) => void,
  ): Promise<number> {
    const buffer = new ReadBuffer();
    let copied = 0;
    for (const span of await block.spans()) {
      if (!this.anyWithin(span)) continue;
      for (const part of await block.read(span, buffer.renewFor(span))) {
        if (part instanceof Chunk) {
          const positions = this.#positionsIn(part);
          await writer.add(part, positions);
          copied += positions.length;
        } else if (this.anyWithin(part)) onHole(part);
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
