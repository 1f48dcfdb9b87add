// What a stream's config means to its log.

import type { CompressionSetting } from "../block/compression.js";

export interface LogSettings {
  compression: CompressionSetting;
  blockSize: number;
  duplicateWindowMs: number;
  /** How many more bytes the stream's folder may hold just now. */
  spareDiskBytes(): number;
}
