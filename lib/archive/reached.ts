// Keeps track of the sequences that the archive has seen, so that a restored store can skip them.

import type { StoreKey } from "../crypto/store-key.js";
import { markOf, sequenceOf } from "../local/meta/sequence-mark.js";
import { type Manifest, marksOf } from "./manifest.js";

/**
 * Returns the sequences that earlier manifests know and these files do not show: of streams that have gone, and of
 * other copies of the store. `orders` are those of the oldest snapshot and of the new one.
 */
export function reachedBeyond(
  files: Manifest["files"],
  last: Manifest | undefined,
  others: readonly Manifest[],
  orders: { oldest: number; now: number },
  key: StoreKey | undefined,
): Manifest["reached"] {
  const own = new Map(marksOf({ files, reached: new Map() }));
  const reached = new Map(last?.reached);
  for (const [id, mark] of (last ? [last, ...others] : others).flatMap(marksOf)) {
    const seq = mark === own.get(id) ? 0 : sequenceOf(mark, id, key);
    if (seq > sequenceOf(reached.get(id)?.[0], id, key)) reached.set(id, [markOf(seq, id, key), orders.now]);
  }
  for (const [id, [mark, order]] of reached) {
    // Once every snapshot is from after a stream went, no restore can bring the stream back.
    const isNeedless = own.has(id)
      ? sequenceOf(own.get(id), id, key) >= sequenceOf(mark, id, key)
      : order <= orders.oldest;
    if (isNeedless) reached.delete(id);
    else if (key && typeof mark === "number") reached.set(id, [markOf(mark, id, key), order]);
  }
  return reached;
}
