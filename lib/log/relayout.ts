import type { Damage } from "../api/stream.js";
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
import { Survivors } from "./survivors.js";

/**
 * Neighbouring closed blocks as they stand at one instant, and the one sealed block that can take their place.
 * A seal, a rewrite and a merge are all this. It never changes which messages live.
 */
export class Relayout {
  readonly #home: StreamHome;
  readonly #group: readonly Block[];
  readonly #survivors: Survivors;
  readonly #gapSeq: number;
  readonly #messages: number[];
  /** The removals from earlier blocks that still need a record. */
  readonly #removals: RangeSet;
  readonly #notes: Note[];
  readonly #ids: IdNote[];

  constructor(home: StreamHome, catalog: Catalog, ledger: Ledger, group: readonly Block[], keepIds: boolean) {
    const [first, last] = [group[0], group[group.length - 1]];
    this.#home = home;
    this.#group = group;
    this.#survivors = new Survivors(catalog.floor, union(group, "dead"));
    this.#gapSeq = catalog.gapSeq;
    this.#messages = group.map((block) => block.messages);
    this.#removals = catalog.stillStored(union(group, "removals").within(catalog.floor, first.firstSeq - 1));
    this.#notes = ledger.recordedIn(first.index, last.header.lastIndex);
    this.#ids = keepIds
      ? [ledger.messageIds, ledger.batchIds].flatMap((ids) => ids.within(first.firstSeq, last.lastSeq))
      : [];
  }

  /** The floor explains the absence of these blocks, and they record nothing that still counts. */
  get needsNoFile(): boolean {
    return (
      this.#group[this.#group.length - 1].lastSeq < this.#survivors.floor && this.#notes.length + this.#ids.length === 0
    );
  }

  /** `onDamage` throws, unless the damage is being given up. The file is borrowed. */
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
      floor: this.#survivors.floor,
      gapSeq: this.#gapSeq,
      previousLength: first.header.previousLength,
    });
    const writer = new SealedWriter(header, setting, protection, clock);
    for (const [at, block] of group.entries()) {
      if (this.#messages[at] === 0 && block.damage.length === 0) continue;
      const copied = await this.#survivors.copy(block, writer, pacer, (hole) => onDamage(block, block.damageAt(hole)));
      if (copied !== this.#messages[at]) {
        block.needsRecount = true;
        throw new StoreError(
          "CORRUPT",
          `${quote(block.path)} holds ${copied} live messages, not ${this.#messages[at]}. Run repair.`,
        );
      }
    }
    // A message that is stored carries its own id.
    const ids = this.#ids.filter((note) => note.type === "batchId" || !writer.idSeqs.has(note.firstSeq));
    const notes = [...this.#notes, ...ids];
    if (!this.#removals.isEmpty) notes.push({ type: "removal", floor: 0, gapSeq: 0, removed: this.#removals });
    const { file, index } = await writer.finish(notes, pacer);
    const block = new SealedBlock(this.#home, header, setting);
    block.describe(index, file.length);
    block.removals = this.#removals;
    return { block, file };
  }

  /** Gives the new block the removals that came while it was being built. */
  handOver(block: Block): void {
    block.dead = union(this.#group, "dead").without(this.#survivors.dead);
    block.messages = this.#group.reduce((sum, each) => sum + each.messages, 0);
    block.bytes = this.#group.reduce((sum, each) => sum + each.bytes, 0);
  }
}

function union(group: readonly Block[], field: "dead" | "removals"): RangeSet {
  const all = new RangeSet();
  for (const block of group) all.addAll(block[field]);
  return all;
}
