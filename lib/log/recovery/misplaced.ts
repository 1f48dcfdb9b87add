// Keeps `repair` from giving up a block whose path holds a sound file, only not the one that the log expects.

import { join } from "node:path";
import { decodeHeader } from "../../block/header.js";
import { quote, StoreError } from "../../message/errors.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import { BLOCKS_FOLDER, blockNumbers, blockPath, checkpointPath } from "../filenames.js";
import { readHeader } from "../read-header.js";
import type { Catalog } from "../state/catalog.js";

/** Throws `CORRUPT` if giving the block up would destroy a file with messages that the log has nowhere else. */
export async function checkNothingIsReadable(env: StreamEnv, catalog: Catalog, block: Block): Promise<void> {
  const { files, folder, protection } = env;
  if (!block.hasLoss(catalog.floor)) return;
  const numbers = blockNumbers(await files.list(join(folder, BLOCKS_FOLDER)));
  for (const number of numbers.filter((each) => each >= block.number && each <= block.header.lastNumber)) {
    const path = blockPath(folder, number);
    const found = await readHeader(files, path, (bytes) => decodeHeader(bytes, protection));
    if (found?.streamId !== env.id || found.kind === "checkpoint") continue;
    if (found.number !== number) {
      if (!catalog.blocks.find((each) => each.number === found.number)?.hasLoss(catalog.floor)) continue;
      const wayOut = `Close the store, and move it to ${quote(blockPath(folder, found.number))}.`;
      throw new StoreError("CORRUPT", `${quote(path)} is another block, so repair does not give it up. ${wayOut}`);
    }
    // A sound file at the block's own number replaces those at its later numbers.
    if (found.salt === block.header.salt) return;
    throw new StoreError(
      "CORRUPT",
      `${quote(path)} is another copy of the block, so repair does not give it up. Open the store again to take it in. ` +
        "If it stays damaged, it may hold messages that have been removed since. Then put a later copy there, " +
        `or delete ${quote(checkpointPath(folder))} to have all its messages back, or delete the copy to give them up.`,
    );
  }
}
