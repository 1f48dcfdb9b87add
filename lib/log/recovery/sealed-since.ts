// Loads the blocks that a writer has sealed since a read-only log last looked.

import type { CompressionSetting } from "../../block/compression.js";
import type { ControlRecord } from "../../block/control-record.js";
import type { FileHeader } from "../../block/header.js";
import { RangeSet } from "../../util/range-set.js";
import type { Block } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import { countLive } from "../state/live-count.js";
import { readOwnHeader } from "./inventory.js";

/** Blocks that were both made and sealed between two looks. */
export interface MissedBlocks {
  /** The blocks in order, each with the control records that its frames held. */
  sealed: Map<SealedBlock, ControlRecord[]>;
  /** The header of the block of frames that follows them. */
  next: FileHeader;
}

/**
 * Loads the sealed blocks from this header on. It returns undefined if one is damaged or has been rewritten since its
 * first seal, because a rewrite leaves out the removals whose messages have left the disk.
 */
export async function loadMissedBlocks(
  env: StreamEnv,
  first: FileHeader,
  setting: CompressionSetting,
): Promise<MissedBlocks | undefined> {
  const sealed = new Map<SealedBlock, ControlRecord[]>();
  let header: FileHeader | undefined = first;
  try {
    while (header && isFirstSeal(header)) {
      const block: SealedBlock = new SealedBlock(env, header, setting);
      sealed.set(block, []);
      const layout = await block.layout();
      const records = await block.records();
      if (!records || layout.salvaged) return undefined;
      block.describe(layout, layout.fileLength);
      // The header has the floor as it was at the seal. If that lies in a later block, that block will say so again.
      const [floor, gapSeq] = [Math.min(header.floor, block.lastSeq + 1), Math.min(header.gapSeq, block.lastSeq)];
      sealed.set(block, [{ type: "removal", floor, gapSeq, removed: new RangeSet() }, ...records]);
      header = await readOwnHeader(env, block.number + 1, 0);
    }
    return header?.kind === "active" ? { sealed, next: header } : undefined;
  } finally {
    if (header?.kind !== "active") await Promise.all([...sealed.keys()].map((block) => block.retire()));
  }
}

/** Release 1.0, which writes format 1, leaves removals out of a first seal too. */
function isFirstSeal({ kind, generation, number, lastNumber, version }: FileHeader): boolean {
  return kind === "sealed" && generation === 1 && number === lastNumber && version >= 2;
}

/** Returns the block that has this header, or undefined unless it is sound and has the same live messages as `closed`. */
export async function loadSealedSince(
  env: StreamEnv,
  closed: Block,
  header: FileHeader,
  floor: number,
): Promise<SealedBlock | undefined> {
  if (header.kind !== "sealed" || header.lastNumber !== closed.header.lastNumber) return undefined;
  const sealed = new SealedBlock(env, header, closed.setting);
  let isSame = false;
  try {
    const layout = await sealed.layout();
    sealed.describe(layout, layout.fileLength);
    sealed.restore(
      { messages: closed.messages, bytes: closed.bytes },
      closed.dead.within(0),
      closed.removals.within(0),
    );
    const { messages, whole } = await countLive(sealed, floor, env.pacer);
    isSame = whole && !layout.salvaged && sealed.lastSeq === closed.lastSeq && messages === closed.messages;
    return isSame ? sealed : undefined;
  } finally {
    if (!isSame) await sealed.retire();
  }
}
