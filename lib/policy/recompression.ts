// Decides which sealed blocks `recompress` rewrites, and in what compression.

import { type CompressionSetting, sameSetting } from "../block/compression.js";
import { FORMAT_VERSION } from "../block/version.js";
import type { BlockView } from "../log/views.js";
import type { Policies } from "./policies.js";

/** The compression that a block should have. A cold block stays cold, and "producer" keeps whatever is there. */
export function settingFor(block: BlockView, { compression, cold }: Policies, now: number): CompressionSetting {
  if (cold && (cold.holds(block) || cold.dueAt(block.lastTime) <= now)) return cold.setting;
  return compression.compression === "producer" ? block.setting : compression;
}

/** Whether `recompress` would rewrite a block: it is in an older format, or lacks the compression that it should have. */
export function isOutdated(block: BlockView, policies: Policies, now: number): boolean {
  const needsOtherSetting = block.messages > 0 && !sameSetting(block.setting, settingFor(block, policies, now));
  return block.sealed && (block.header.version < FORMAT_VERSION || needsOtherSetting);
}
