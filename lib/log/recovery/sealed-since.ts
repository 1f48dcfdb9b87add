// Loads the sealed file that a writer has put in place of a closed block, for a log that only reads.

import type { FileHeader } from "../../block/header.js";
import type { Block } from "../blocks/block.js";
import { SealedBlock } from "../blocks/sealed-block.js";
import type { StreamEnv } from "../environment.js";
import { countLive } from "../state/live-count.js";

/** Returns the block that has this header, or undefined unless it is sound and has the same live messages as `closed`. */
export async function loadSealedSince(
  env: StreamEnv,
  closed: Block,
  header: FileHeader,
  floor: number,
): Promise<SealedBlock | undefined> {
  if (header.kind !== "sealed" || header.lastIndex !== closed.header.lastIndex) return undefined;
  const sealed = new SealedBlock(env, header, closed.setting);
  let isSame = false;
  try {
    const layout = await sealed.layout();
    sealed.describe(layout, layout.fileLength);
    sealed.dead = closed.dead;
    sealed.removals = closed.removals;
    const { messages, bytes, whole } = await countLive(sealed, floor, env.pacer);
    [sealed.messages, sealed.bytes] = [messages, bytes];
    isSame = whole && !layout.salvaged && sealed.lastSeq === closed.lastSeq && messages === closed.messages;
    return isSame ? sealed : undefined;
  } finally {
    if (!isSame) await sealed.retire();
  }
}
