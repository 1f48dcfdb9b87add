// Decides what a seal, a rewrite or a merge will write. Each makes one sealed block of the live messages of some
// neighbouring closed blocks, and none changes which messages live.

import { type CompressionSetting, codecNames } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import { type FileHeader, newHeader } from "../../block/header.js";
import { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import type { RewriteOptions } from "../settings.js";
import type { Catalog } from "../state/catalog.js";
import type { ControlState } from "../state/control-state.js";
import type { IdRange } from "../state/id-window.js";

// In a smaller block, a dictionary's two copies would cost more than small chunks could save.
const LEAST_SMALL_CHUNK_BLOCK_BYTES = 128 * 1024;
const MOST_DICTIONARY_BYTES = 40 * 1024;

/** All that a seal needs to know of the log. It is plain data, so that it can be sent to another thread. */
export interface SealPlan {
  /** The new file's header. Messages below its floor are left out. */
  header: FileHeader;
  setting: CompressionSetting;
  withIndexes: boolean;
  /** The most that the dictionary may hold. It is 0 if the block is to have no small chunks. */
  dictionaryBytes: number;
  /** For each of the old blocks, how many live messages it has, and whether it is known to be damaged. */
  sources: { messages: number; isDamaged: boolean }[];
  /** The removed messages, which are left out, as the bounds of a `RangeSet`. */
  dead: number[];
  /** The removals from earlier blocks that still need a record, in the same form. */
  removals: number[];
  /** The other control records that still count, and the ids within the duplicate window. */
  records: ControlRecord[];
  ids: IdRange[];
}

/** Takes the blocks as they stand. What is removed later stays in the new file, until a later rewrite. */
export function planSeal(
  { id, protection }: StreamEnv,
  catalog: Catalog,
  controlState: ControlState,
  group: readonly Block[],
  options: RewriteOptions,
): SealPlan {
  const [first, last] = [group[0], group[group.length - 1]];
  const setting = options.setting ?? (group.find((block) => block.messages > 0) ?? first).setting;
  const bytes = group.reduce((sum, block) => sum + block.bytes, 0);
  const hasSmallChunks = bytes >= LEAST_SMALL_CHUNK_BLOCK_BYTES && !setting.isCold && usesS2(setting, group);
  const removals = union(group, "removals").within(catalog.floor, first.firstSeq - 1);
  const windows = options.dropIds ? [] : [controlState.messageIds, controlState.batchIds];
  return {
    header: newHeader("sealed", id, protection, {
      number: first.number,
      lastNumber: last.header.lastNumber,
      generation: group.reduce((highest, block) => Math.max(highest, block.header.generation), 0) + 1,
      firstSeq: first.firstSeq,
      lastSeq: last.lastSeq,
      lastTime: last.lastTime,
      floor: catalog.floor,
      gapSeq: catalog.gapSeq,
      previousLength: first.header.previousLength,
    }),
    setting,
    withIndexes: true,
    dictionaryBytes: hasSmallChunks ? Math.min(MOST_DICTIONARY_BYTES, Math.floor(bytes / 32)) : 0,
    sources: group.map(({ messages, damage }) => ({ messages, isDamaged: damage.length > 0 })),
    dead: union(group, "dead").toBounds(),
    // A first seal keeps them all, so that a read-only process which has missed the frames still learns of each.
    removals: (first.sealed || group.length > 1 ? catalog.stillStored(removals) : removals).toBounds(),
    records: controlState.recordedIn(first.number, last.header.lastNumber),
    ids: windows.map((ids) => ids.within(first.firstSeq, last.lastSeq)),
  };
}

/** Whether the blocks can simply be unlinked: the floor has passed them, and they record nothing that still counts. */
export function needsNoFile({ header, records, ids }: SealPlan): boolean {
  return header.lastSeq < header.floor && records.length === 0 && ids.every(({ length }) => length === 0);
}

/** Gives the new block its records of removals, and the removals that have come since the plan was made. */
export function handOver(plan: SealPlan, group: readonly Block[], block: Block): void {
  const messages = group.reduce((sum, each) => sum + each.messages, 0);
  const bytes = group.reduce((sum, each) => sum + each.bytes, 0);
  block.restore({ messages, bytes }, union(group, "dead").without(RangeSet.of(plan.dead)), RangeSet.of(plan.removals));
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
