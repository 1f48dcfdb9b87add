// Lays out a sealed file from a plan and the old blocks' bytes. It neither sees nor changes the log.

import { Chunk, type DamagedRange } from "../../block/chunk.js";
import { SealedBlockBuilder } from "../../block/sealed/builder.js";
import type { Contents } from "../../block/sealed/footer.js";
import { Sample } from "../../block/sealed/sample.js";
import type { Span } from "../../block/span.js";
import type { Clock } from "../../disk/clock.js";
import { RangeSet } from "../../util/range-set.js";
import { ReadBuffer } from "../blocks/read-buffer.js";
import type { Environment } from "../environment.js";
import { idRecords } from "../state/id-window.js";
import type { BlockView } from "../views.js";
import type { SealPlan } from "./seal-plan.js";

// A sample is taken from this many places, so that it has some of each stretch of a block whose messages drift.
const SAMPLED_SPANS = 32;

/** Reads one old block's file, a span at a time, so that a seal never holds all of it. */
export type SealSource = Pick<BlockView, "spans" | "read">;

export interface Sealed {
  /** It lies in a borrowed buffer. */
  file: Buffer;
  contents: Contents;
  /** For each source, how many messages were copied, and the ranges with live messages that could not be read. */
  copied: { messages: number; damage: DamagedRange[] }[];
}

/** The file lacks whatever could not be read, so the caller must look at `copied` before it uses the file. */
export async function seal(
  plan: SealPlan,
  sources: readonly SealSource[],
  { protection, clock, pacer }: Pick<Environment, "protection" | "clock" | "pacer">,
): Promise<Sealed> {
  const live = new LiveSet(plan);
  const builder = new SealedBlockBuilder(plan.header, plan.setting, protection, clock);
  if (plan.dictionaryBytes > 0) {
    const withMessages = sources.filter((_, at) => plan.sources[at].messages > 0);
    await builder.useSmallChunks(await sampleOf(withMessages, live, plan.dictionaryBytes, clock));
  }

  const copied: Sealed["copied"] = sources.map(() => ({ messages: 0, damage: [] }));
  const buffer = new ReadBuffer();
  for (const [at, source] of sources.entries()) {
    if (plan.sources[at].messages === 0 && !plan.sources[at].isDamaged) continue;
    for (const span of await source.spans()) {
      if (!live.anyWithin(span)) continue;
      for (const part of await source.read(span, buffer)) {
        if (part instanceof Chunk) {
          const positions = live.positionsIn(part);
          await builder.add(part, positions);
          copied[at].messages += positions.length;
        } else if (live.anyWithin(part)) copied[at].damage.push(part);
      }
      buffer.end();
      await pacer.spend(span.bytes / 2);
    }
  }

  // A message that is stored carries its own id.
  const ids = plan.ids.flatMap((range) =>
    idRecords(range, (seq) => range.type === "batchId" || !builder.idSeqs.has(seq)),
  );
  const records = [...plan.records, ...ids];
  const removed = RangeSet.of(plan.removals);
  if (!removed.isEmpty) records.push({ type: "removal", floor: 0, gapSeq: 0, removed });
  return { ...(await builder.finish(records, plan.withIndexes, pacer)), copied };
}

/** Up to `size` bytes of the live messages, taken evenly, to serve as a dictionary. */
async function sampleOf(sources: readonly SealSource[], live: LiveSet, size: number, clock: Clock): Promise<Buffer> {
  const all: [SealSource, Span][] = [];
  for (const source of sources) {
    for (const span of await source.spans()) if (span.messages > 0 && live.anyWithin(span)) all.push([source, span]);
  }
  const [sample, buffer] = [new Sample(), new ReadBuffer()];
  const places = Math.min(all.length, SAMPLED_SPANS);
  for (let place = 0; place < places; place++) {
    const [source, span] = all[Math.floor(((place + 0.5) * all.length) / places)];
    const limit = Math.floor(((place + 1) * size) / places);
    // Neighbouring messages are alike, so single ones from all over the span make a better dictionary than a run.
    const stride = Math.ceil(span.bytes / Math.max(1, limit - sample.length));
    let passed = 0;
    for (const chunk of await source.read(span, buffer)) {
      if (!(chunk instanceof Chunk)) continue;
      const positions = live.positionsIn(chunk).filter(() => passed++ % stride === 0);
      if (positions.length > 0) sample.add(chunk.columns, await chunk.bodies(clock), positions, limit);
    }
    buffer.end();
    await clock.nextTurn();
  }
  return sample.finish();
}

/** The messages that lived when the plan was made. */
class LiveSet {
  readonly #floor: number;
  readonly #dead: RangeSet;

  constructor({ header, dead }: SealPlan) {
    this.#floor = header.floor;
    this.#dead = RangeSet.of(dead);
  }

  anyWithin({ firstSeq, lastSeq }: { firstSeq: number; lastSeq: number }): boolean {
    return this.#dead.skip(Math.max(firstSeq, this.#floor)) <= lastSeq;
  }

  positionsIn({ columns }: Chunk): number[] {
    const positions = columns.positionsFrom(this.#floor);
    if (!this.#dead.overlaps(columns.firstSeq, columns.lastSeq)) return positions;
    return positions.filter((i) => !this.#dead.has(columns.seqAt(i)));
  }
}
