// The `cold` setting of a stream: when a sealed block is old, and how it is compressed from then on.

import type { ColdConfig } from "../api/config.js";
import { type CompressionSetting, sameSetting } from "../block/compression.js";
import type { BlockView } from "../log/views.js";
import { coldCodecOf, compressionOf } from "./config.js";

export class Cold {
  readonly setting: CompressionSetting;
  readonly #afterMs: number;

  constructor(config: ColdConfig) {
    const setting = compressionOf({ compressionLevel: config.compressionLevel }, coldCodecOf(config));
    this.setting = setting.compression === "fields" ? setting : { ...setting, isCold: true };
    this.#afterMs = config.afterMs;
  }

  /** When a block is due to go cold, if its newest message arrived at this time. */
  dueAt(lastArrival: number): number {
    return lastArrival + this.#afterMs;
  }

  /** Whether the block is sealed with the cold compression. */
  holds(block: BlockView): boolean {
    return block.sealed && sameSetting(block.setting, this.setting);
  }
}
