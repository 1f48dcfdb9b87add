// The messages that lived when a merge began, which are the ones that it copies.

import { Chunk, type DamagedRange } from "../../block/chunk.js";
import type { SealedBlockBuilder } from "../../block/sealed/builder.js";
import { Sample } from "../../block/sealed/sample.js";
import type { Span } from "../../block/span.js";
import type { Clock } from "../../disk/clock.js";
import type { Pacer } from "../../util/pacer.js";
import type { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { ReadBuffer } from "../blocks/read-buffer.js";

// A sample is taken from this many places, so that it has some of each stretch of a block whose messages drift.
const SAMPLED_SPANS = 32;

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
    onDamaged: (range: DamagedRange) => Promise<void>,
  ): Promise<number> {
    const buffer = new ReadBuffer();
    let copied = 0;
    for (const span of await block.spans()) {
      if (!this.anyWithin(span)) continue;
      for (const part of await block.read(span, buffer)) {
        if (part instanceof Chunk) {
          const positions = this.#positionsIn(part);
          await builder.add(part, positions);
          copied += positions.length;
        } else if (this.anyWithin(part)) await onDamaged(part);
      }
      buffer.end();
      await pacer.spend(span.bytes / 2);
    }
    return copied;
  }

  /** Up to `size` bytes of the blocks' live messages, taken evenly, to serve as a dictionary. */
  async sample(blocks: readonly Block[], size: number, clock: Clock): Promise<Buffer> {
    const all: [Block, Span][] = [];
    for (const block of blocks) {
      for (const span of await block.spans()) if (span.messages > 0 && this.anyWithin(span)) all.push([block, span]);
    }
    const [sample, buffer] = [new Sample(), new ReadBuffer()];
    const places = Math.min(all.length, SAMPLED_SPANS);
    for (let place = 0; place < places; place++) {
      const [block, span] = all[Math.floor(((place + 0.5) * all.length) / places)];
      const limit = Math.floor(((place + 1) * size) / places);
      // Neighbouring messages are alike, so single ones from all over the span make a better dictionary than a run.
      const stride = Math.ceil(span.bytes / Math.max(1, limit - sample.length));
      let passed = 0;
      for (const chunk of await block.read(span, buffer)) {
        if (!(chunk instanceof Chunk)) continue;
        const positions = this.#positionsIn(chunk).filter(() => passed++ % stride === 0);
        if (positions.length > 0) sample.add(chunk.columns, await chunk.bodies(clock), positions, limit);
      }
      buffer.end();
      await clock.nextTurn();
    }
    return sample.finish();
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
