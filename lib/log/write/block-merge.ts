// One seal, rewrite or merge: neighbouring closed blocks become one sealed block of their live messages.

import type { Damage } from "../../api/stream.js";
import { type CompressionSetting, codecNames } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { newHeader } from "../../block/header.js";
import { SealedBlockBuilder } from "../../block/sealed/builder.js";
import { quote, StoreError } from "../../message/errors.js";
import { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import type { IdRange } from "../state/id-window.js";
import { LiveSet } from "./live-set.js";

// In a smaller block, a dictionary's two copies would cost more than small chunks could save.
const LEAST_SMALL_CHUNK_BLOCK_BYTES = 128 * 1024;
const MOST_DICTIONARY_BYTES = 40 * 1024;

/** It takes the blocks as they stand when it is made, and never changes which messages live. */
export class BlockMerge {
  readonly #env: StreamEnv;
  readonly #group: readonly Block[];
  readonly #live: LiveSet;
  readonly #gapSeq: number;
  readonly #messages: number[];
  /** The removals from earlier blocks that still need a record. */
  readonly #removals: RangeSet;
  readonly #records: ControlRecord[];
  readonly #ids: IdRange[];

  constructor(env: StreamEnv, catalog: Catalog, controlState: ControlState, group: readonly Block[], keepIds: boolean) {
    const [first, last] = [group[0], group[group.length - 1]];
    this.#env = env;
    this.#group = group;
    this.#live = new LiveSet(catalog.floor, union(group, "dead"));
    this.#gapSeq = catalog.gapSeq;
    this.#messages = group.map((block) => block.messages);
    const removals = union(group, "removals").within(catalog.floor, first.firstSeq - 1);
    // A first seal keeps them all, so that a read-only process which has missed the frames still learns of each.
    this.#removals = first.sealed || group.length > 1 ? catalog.stillStored(removals) : removals;
    this.#records = controlState.recordedIn(first.number, last.header.lastNumber);
    this.#ids = keepIds
      ? [controlState.messageIds, controlState.batchIds].map((ids) => ids.within(first.firstSeq, last.lastSeq))
      : [];
  }

  /** Whether the blocks can simply be unlinked: the floor has passed them, and they record nothing that still counts. */
  get needsNoFile(): boolean {
    return (
      this.#group[this.#group.length - 1].lastSeq < this.#live.floor &&
      this.#records.length === 0 &&
      this.#ids.every(({ length }) => length === 0)
    );
  }

  /** Lays the new file out in a borrowed buffer. `onDamage` must reject, unless the damage is being given up. */
  async build(
    setting: CompressionSetting,
    withIndexes: boolean,
    onDamage: (block: Block, damage: Damage) => Promise<void>,
  ): Promise<{ block: SealedBlock; file: Buffer }> {
    const { id, protection, clock, pacer } = this.#env;
    const group = this.#group;
    const [first, last] = [group[0], group[group.length - 1]];
    const header = newHeader("sealed", id, protection, {
      number: first.number,
      lastNumber: last.header.lastNumber,
      generation: group.reduce((highest, block) => Math.max(highest, block.header.generation), 0) + 1,
      firstSeq: first.firstSeq,
      lastSeq: last.lastSeq,
      lastTime: last.lastTime,
      floor: this.#live.floor,
      gapSeq: this.#gapSeq,
      previousLength: first.header.previousLength,
    });
    const builder = new SealedBlockBuilder(header, setting, protection, clock);
    const bytes = group.reduce((sum, block) => sum + block.bytes, 0);
    if (bytes >= LEAST_SMALL_CHUNK_BLOCK_BYTES && usesS2(setting, group)) {
      const size = Math.min(MOST_DICTIONARY_BYTES, Math.floor(bytes / 32));
      const sources = group.filter((_, at) => this.#messages[at] > 0);
      await builder.useSmallChunks(await this.#live.sample(sources, size, clock));
    }
    for (const [at, block] of group.entries()) {
      if (this.#messages[at] === 0 && block.damage.length === 0) continue;
      const copied = await this.#live.copy(block, builder, pacer, (range) => onDamage(block, block.damageAt(range)));
      if (copied !== this.#messages[at]) {
        block.totalsAreStale = true;
        throw new StoreError(
          "CORRUPT",
          `${quote(block.path)} holds ${copied} live messages, not ${this.#messages[at]}. Run repair.`,
        );
      }
    }
    // A message that is stored carries its own id.
    const ids = this.#ids.flatMap((range) =>
      range.records((seq) => range.type === "batchId" || !builder.idSeqs.has(seq)),
    );
    const records = [...this.#records, ...ids];
    if (!this.#removals.isEmpty) records.push({ type: "removal", floor: 0, gapSeq: 0, removed: this.#removals });
    const { file, contents } = await builder.finish(records, withIndexes, pacer);
    const block = new SealedBlock(this.#env, header, setting);
    block.describe(contents, file.length);
    block.removals = this.#removals;
    return { block, file };
  }

  /** Gives the new block the removals that came while it was being built. */
  handOver(block: Block): void {
    block.dead = union(this.#group, "dead").without(this.#live.dead);
    block.messages = this.#group.reduce((sum, each) => sum + each.messages, 0);
    block.bytes = this.#group.reduce((sum, each) => sum + each.bytes, 0);
  }
}

function union(group: readonly Block[], field: "dead" | "removals"): RangeSet {
  const all = new RangeSet();
  for (const block of group) all.addAll(block[field]);
  return all;
}

function usesS2({ compression }: CompressionSetting, group: readonly Block[]): boolean {
  return compression === "producer"
    ? group.some(({ codecs }) => codecNames(codecs).includes("s2"))
    : compression === "s2";
}
