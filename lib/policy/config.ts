// Checks and merges a stream's config, and derives the settings that depend on several of its fields.

import type {
  Codec,
  ColdConfig,
  CompactionConfig,
  StreamCompression,
  StreamConfig,
  StreamSettings,
} from "../api/config.js";
import type { CompressionSetting } from "../block/compression.js";
import { CODECS, levelRule } from "../codec/index.js";
import { quote, StoreError } from "../message/errors.js";
import {
  checkOptions,
  checkValue,
  integer,
  listOf,
  nullable,
  object,
  oneOf,
  type Rule,
  type Rules,
  rule,
  string,
} from "../message/options.js";
import { checkFilter } from "../message/subjects.js";

const [KiB, MiB] = [1024, 1024 * 1024];
const MIN_BLOCK_SIZE = 4 * KiB;
export const DEFAULT_BLOCK_SIZE = 8 * MiB;
export const DEFAULT_DUPLICATE_WINDOW_MS = 120_000;
export const MAX_MESSAGE_SIZE = 64 * MiB;

export const COMPRESSION: Rule = oneOf(...CODECS, "none", "producer");
// As in JetStream, a limit of 0 is no limit.
const LIMIT = nullable(integer(0));

const CONFIG_RULES: Rules<StreamConfig> = {
  subjects: nullable(listOf(string)),
  compression: nullable(COMPRESSION),
  compressionLevel: nullable(rule("a whole number", Number.isSafeInteger)),
  cold: nullable(object),
  blockSize: nullable(integer(MIN_BLOCK_SIZE, 64 * MiB)),
  maxBlockAgeMs: LIMIT,
  retention: nullable(oneOf("limits", "interest", "workqueue")),
  maxMessages: LIMIT,
  maxBytes: LIMIT,
  maxDiskBytes: nullable(
    rule(`a whole number of at least ${64 * KiB}`, (value) => value === 0 || integer(64 * KiB).accepts(value)),
  ),
  maxAgeMs: LIMIT,
  expiryMarkerTtlMs: LIMIT,
  maxMessagesPerSubject: LIMIT,
  maxMessageSize: nullable(integer(0, MAX_MESSAGE_SIZE)),
  discard: nullable(oneOf("old", "new")),
  duplicateWindowMs: LIMIT,
  compaction: nullable(object),
};

const COLD_RULES: Rules<ColdConfig> = {
  afterMs: integer(0),
  compression: oneOf(...CODECS),
  compressionLevel: rule("a whole number", Number.isSafeInteger),
};

const COMPACTION_RULES: Rules<CompactionConfig> = {
  minLagMs: integer(0),
  maxLagMs: integer(1),
  tombstoneRetentionMs: integer(0),
  minDirtyRatio: rule("a number from 0 to 1", (value) => typeof value === "number" && value >= 0 && value <= 1),
};

/** Checks each field on its own, and returns a private copy. */
export function checkConfig(config: StreamConfig | undefined): StreamConfig {
  checkOptions(config, CONFIG_RULES, "the stream's config", "INVALID_CONFIG");
  const { subjects, compaction, cold } = config ?? {};
  if (cold) checkCold(cold);
  for (const filter of subjects ?? []) checkFilter(filter);
  checkOptions(compaction ?? undefined, COMPACTION_RULES, "compaction", "INVALID_CONFIG");
  if ((compaction?.minLagMs ?? 0) > (compaction?.maxLagMs ?? Number.POSITIVE_INFINITY)) {
    throw new StoreError(
      "INVALID_CONFIG",
      "In compaction, minLagMs is above maxLagMs. Lower the one or raise the other.",
    );
  }
  return JSON.parse(JSON.stringify(config ?? {}));
}

/** Applies checked fields to a config, and checks those that depend on each other. The result is frozen. */
export function mergeConfig(
  current: StreamConfig | undefined,
  changes: StreamConfig,
  storeCompression: StreamCompression,
): StreamSettings {
  const merged: StreamConfig = { ...current, ...changes };
  // A level belongs to its codec's scale.
  if (changes.compressionLevel === undefined && (merged.compression ?? undefined) !== current?.compression)
    merged.compressionLevel = null;
  if (typeof changes.compressionLevel === "number")
    checkLevel(merged.compression ?? storeCompression, changes.compressionLevel);
  if (current && (current.retention === "workqueue") !== (merged.retention === "workqueue")) {
    throw new StoreError(
      "INVALID_CONFIG",
      "Retention cannot change to or from workqueue. Create a new stream with the retention you want.",
    );
  }
  if (merged.expiryMarkerTtlMs && merged.compaction) {
    const problem =
      "expiryMarkerTtlMs empties whole subjects, so it cannot be combined with compaction, which keeps each key";
    throw new StoreError("INVALID_CONFIG", `${problem}. Leave one of them out.`);
  }
  const fields = Object.keys(CONFIG_RULES) as (keyof StreamConfig)[];
  const set = fields.filter((field) => merged[field] !== null && merged[field] !== undefined);
  return Object.freeze(Object.fromEntries(set.map((field) => [field, Object.freeze(merged[field])])));
}

export function compressionOf(config: StreamConfig, storeCompression: StreamCompression): CompressionSetting {
  const compression = config.compression ?? storeCompression;
  const level = config.compressionLevel ?? undefined;
  // The store's codec may have changed since the level was set. Level 1 is S2's default under another name.
  const applies = levelsOf(compression)?.accepts(level) && !(compression === "s2" && level === 1);
  return { compression, level: applies ? level : undefined };
}

/** A level with no codec is on the scale of zstd. */
export function coldCodecOf({ compression, compressionLevel }: ColdConfig): Codec {
  return compression ?? (compressionLevel === undefined ? "fields" : "zstd");
}

/** Every compression that a stream with this config writes. */
export function codecsOf(config: StreamConfig, storeCompression: StreamCompression): StreamCompression[] {
  const cold = config.cold ? [coldCodecOf(config.cold)] : [];
  return [config.compression ?? storeCompression, ...cold];
}

/** Space comes back a block at a time, so a small limit, or a small budget for the store, needs small blocks. */
export function blockSizeOf(
  { blockSize, maxBytes, maxDiskBytes }: StreamConfig,
  storeCap = Number.POSITIVE_INFINITY,
): number {
  const cap = maxDiskBytes || Number.POSITIVE_INFINITY;
  const byDefault = Math.min(
    DEFAULT_BLOCK_SIZE,
    Math.max(32 * KiB, (maxBytes || Number.POSITIVE_INFINITY) / 4),
    cap / 16,
    storeCap / 64,
  );
  return Math.floor(Math.max(MIN_BLOCK_SIZE, Math.min(blockSize ?? byDefault, cap / 8, storeCap / 32)));
}

function checkCold(cold: ColdConfig): void {
  checkOptions(cold, COLD_RULES, "cold", "INVALID_CONFIG");
  checkValue(cold.afterMs, integer(0), "afterMs in cold", "INVALID_CONFIG");
  if (cold.compressionLevel !== undefined) checkLevel(coldCodecOf(cold), cold.compressionLevel);
}

function levelsOf(compression: StreamCompression): Rule | undefined {
  return CODECS.includes(compression as Codec) ? levelRule(compression as Codec) : undefined;
}

function checkLevel(compression: StreamCompression, level: number): void {
  const levels = levelsOf(compression);
  if (!levels)
    throw new StoreError(
      "INVALID_CONFIG",
      `The compression ${quote(compression)} has no levels. Leave compressionLevel out.`,
    );
  checkValue(level, levels, `compressionLevel for ${compression}`, "INVALID_CONFIG");
}
