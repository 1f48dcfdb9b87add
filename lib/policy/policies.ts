// A stream's config with its defaults filled in, as the policies that it calls for.

import type { StreamCompression, StreamSettings } from "../api/config.js";
import type { CompressionSetting } from "../block/compression.js";
import { SubjectFilter } from "../message/subjects.js";
import { sameJson } from "../util/same-json.js";
import { Cold } from "./cold.js";
import { Compaction } from "./compaction.js";
import { blockSizeOf, compressionOf, DEFAULT_DUPLICATE_WINDOW_MS } from "./config.js";
import { Deduplication } from "./deduplication.js";
import { Expiry } from "./expiry.js";
import { Limits } from "./limits.js";

/** They never change: an update of the config makes new ones. */
export class Policies {
  readonly config: StreamSettings;
  readonly subjects: SubjectFilter | undefined;
  readonly compression: CompressionSetting;
  readonly cold: Cold | undefined;
  readonly blockSize: number;
  readonly maxBlockAgeMs: number;
  readonly maxMessageSize: number;
  readonly retention: "limits" | "interest" | "workqueue";
  readonly limits: Limits;
  readonly expiry: Expiry;
  readonly deduplication: Deduplication;
  readonly compaction: Compaction | undefined;

  /** The budget of the whole store, if it has one. */
  readonly storeMaxDiskBytes: number | undefined;

  readonly #storeCompression: StreamCompression;

  constructor(
    config: StreamSettings,
    storeCompression: StreamCompression,
    storeMaxDiskBytes?: number,
    compaction?: Compaction,
  ) {
    this.storeMaxDiskBytes = storeMaxDiskBytes;
    this.#storeCompression = storeCompression;
    const unlimited = Number.POSITIVE_INFINITY;
    this.config = config;
    this.subjects = config.subjects?.length ? new SubjectFilter(config.subjects) : undefined;
    this.compression = compressionOf(config, storeCompression);
    this.cold = config.cold ? new Cold(config.cold) : undefined;
    this.blockSize = blockSizeOf(config, storeMaxDiskBytes);
    this.maxBlockAgeMs = config.maxBlockAgeMs || unlimited;
    this.maxMessageSize = config.maxMessageSize || 8 * 1024 * 1024;
    this.retention = config.retention ?? "limits";
    this.limits = new Limits({
      maxMessages: config.maxMessages || unlimited,
      maxBytes: config.maxBytes || unlimited,
      maxPerSubject: config.maxMessagesPerSubject || unlimited,
      discard: config.discard ?? (this.retention === "workqueue" ? "new" : "old"),
    });
    this.expiry = new Expiry(
      config.maxAgeMs || unlimited,
      config.expiryMarkerTtlMs || undefined,
      Boolean(config.compaction),
    );
    this.deduplication = new Deduplication(config.duplicateWindowMs || DEFAULT_DUPLICATE_WINDOW_MS);
    this.compaction = config.compaction ? (compaction ?? new Compaction(config.compaction)) : undefined;
  }

  /** The policies for a new config. A compaction pass under way goes on for as long as its policy is the same object. */
  updated(config: StreamSettings): Policies {
    const isSame = sameJson(config.compaction, this.config.compaction);
    return new Policies(config, this.#storeCompression, this.storeMaxDiskBytes, isSame ? this.compaction : undefined);
  }
}
