// What a log is told from outside: what the stream's config means to it, and how a rewrite is to be done.

import type { CompressionSetting } from "../block/compression.js";

export interface LogSettings {
  compression: CompressionSetting;
  blockSize: number;
  duplicateWindowMs: number;
  /** How many more bytes the stream's folder may hold just now. */
  spareDiskBytes(): number;
}

export interface RewriteOptions {
  /** By default, the new block gets the compression of the blocks that it replaces. */
  setting?: CompressionSetting;
  /** Gives up what cannot be read. */
  giveUp?: boolean;
  /** Lets the ids of removed messages go from the disk before their window has passed. */
  dropIds?: boolean;
}
