import type { Damage } from "../api/stream.js";
import { Chunk } from "../block/chunk.js";
import type { CompressionSetting } from "../block/compression.js";
import { newHeader } from "../block/header.js";
import type { IdNote, Note } from "../block/notes.js";
import { RangeSet } from "../block/range-set.js";
import { SealedWriter } from "../block/sealed-writer.js";
import { quote, StoreError } from "../message/errors.js";
import type { Block } from "./block.js";
import type { Catalog } from "./catalog.js";
import type { StreamHome } from "./environment.js";
import type { Ledger } from "./ledger.js";
import { SealedBlock } from "./sealed-block.js";

/**
 * Neighbouring closed blocks as they stand at one instant, and the one sealed block that can take their place.
 * A seal, a rewrite and a merge are all this. It never changes which messages live.
 */
export class Relayout {
  readonly #home: StreamHome;
  readonly #group: readonly Block[];
  readonly #floor: number;
  readonly #gapSeq: number;
  readonly #dead: RangeSet;
  readonly #messages: number[];
  /** The removals from earlier blocks that still need a record. */
  readonly #removals: RangeSet;
  readonly #notes: Note[];
  readonly #ids: IdNote[];

  constructor(home: StreamHome, catalog: Catalog, ledger: Ledger, group: readonly Block[], keepIds: boolean) {
    const [first, last] = [group[0], group[group.length - 1]];
    this.#home = home;
    this.#group = group;
    this.#floor = catalog.floor;
    this.#gapSeq = catalog.gapSeq;
    this.#dead = union(group, "dead");
    this.#messages = group.map((block) => block.messages);
    this.#removals = catalog.stillStored(union(group, "removals").within(catalog.floor, first.firstSeq - 1));
    this.#notes = ledger.recordedIn(first.index, last.header.lastIndex);
    this.#ids = keepIds
      ? [ledger.messageIds, ledger.batchIds].flatMap((ids) => ids.within(first.firstSeq, last.lastSeq))
      : [];
  }

  /** The floor explains the absence of these blocks, and they record nothing that still counts. */
  get needsNoFile(): boolean {
    return this.#group[this.#group.length - 1].lastSeq < this.#floor && this.#notes.length + this.#ids.length === 0;
  }

  /** `onDamage` throws, unless the damage is being given up. */
  async build(
    setting: CompressionSetting,
    onDamage: (block: Block, damage: Damage) => void,
  ): Promise<{ block: SealedBlock; file: Buffer }> {
    const { id, protection, clock, pacer } = this.#home;
    const group = this.#group;
    const [first, last] = [group[0], group[group.length - 1]];
    const header = newHeader("sealed", id, protection, {
      index: first.index,
      lastIndex: last.header.lastIndex,
      generation: group.reduce((highest, block) => Math.max(highest, block.header.generation), 0) + 1,
      firstSeq: first.firstSeq,
      lastSeq: last.lastSeq,
      lastTime: last.lastTime,
      floor: this.#floor,
      gapSeq: this.#gapSeq,
      previousLength: first.header.previousLength,
    });
    const writer = new SealedWriter(header, setting, protection, clock);
    const storedIds = new Set<number>();
    for (const [at, block] of group.entries()) {
      if (this.#messages[at] === 0 && block.damage.length === 0) continue;
      const copied = await this.#copy(block, writer, storedIds, onDamage);
      if (copied !== this.#messages[at]) {
        block.needsRecount = true;
        throw new StoreError(
          "CORRUPT",
          `${quote(block.path)} holds ${copied} live messages, not ${this.#messages[at]}. Run repair.`,
        );
      }
    }
    const notes = [
      ...this.#notes,
      ...this.#ids.filter((note) => note.type === "batchId" || !storedIds.has(note.firstSeq)),
    ];
    if (!this.#removals.isEmpty) notes.push({ type: "removal", floor: 0, gapSeq: 0, removed: this.#removals });
    const { file, index } = await writer.finish(notes, pacer);
    const block = new SealedBlock(this.#home, header, setting);
    block.describe(index, file.length);
    block.removals = this.#removals;
    return { block, file };
  }

  /** Gives the new block the removals that came while it was being built. */
  handOver(block: Block): void {
    block.dead = union(this.#group, "dead").without(this.#dead);
    block.messages = this.#group.reduce((sum, each) => sum + each.messages, 0);
    block.bytes = this.#group.reduce((sum, each) => sum + each.bytes, 0);
  }

  async #copy(
    block: Block,
    writer: SealedWriter,
    storedIds: Set<number>,
    onDamage: (block: Block, damage: Damage) => void,
  ): Promise<number> {
    let copied = 0;
    for (const span of await block.spans()) {
      if (!this.#anyLives(span)) continue;
      for (const part of await block.read(span)) {
        if (!(part instanceof Chunk)) {
          if (this.#anyLives(part)) onDamage(block, block.damageAt(part));
          continue;
        }
        const positions = this.#livePositions(part);
        for (const i of part.columns.hasIds ? positions : []) storedIds.add(part.columns.seqAt(i));
        await writer.add(part, positions);
        copied += positions.length;
      }
      await this.#home.pacer.spend(span.bytes / 2);
    }
    return copied;
  }

  #anyLives({ firstSeq, lastSeq }: { firstSeq: number; lastSeq: number }): boolean {
    return this.#dead.skip(Math.max(firstSeq, this.#floor)) <= lastSeq;
  }

  #livePositions({ columns }: Chunk): number[] {
    const dead = this.#dead.overlaps(columns.firstSeq, columns.lastSeq) ? this.#dead : undefined;
    const positions: number[] = [];
    for (let i = columns.positionOf(this.#floor); i < columns.count; i++) {
      if (!dead?.has(columns.seqAt(i))) positions.push(i);
    }
    return positions;
  }
}

function union(group: readonly Block[], field: "dead" | "removals"): RangeSet {
  const all = new RangeSet();
  for (const block of group) all.addAll(block[field]);
  return all;
}
