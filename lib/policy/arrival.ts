// When messages really arrived, for the lags. A timestamp is ahead of the arrival if the clock had gone back before the
// append. The arrival itself is too late if the clock was ahead then, which shows once a later message arrives earlier.

import type { BlockView } from "../log/views.js";

/**
 * For each of some neighbouring blocks, a time by which its newest message had arrived. That is the block's last
 * timestamp, unless a later block shows an earlier arrival, so the active block should be the last that is given.
 */
export function lastArrivals(blocks: readonly BlockView[]): number[] {
  const times = new Array<number>(blocks.length);
  for (let at = blocks.length - 1, later = Number.POSITIVE_INFINITY; at >= 0; at--) {
    times[at] = Math.min(blocks[at].lastTime, later);
    later = Math.min(later, blocks[at].oldestSkewed);
  }
  return times;
}
