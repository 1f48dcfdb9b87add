/** A compression algorithm. `"fields"` splits messages into their fields, and compresses like with like. */
export type Codec = "s2" | "snappy" | "lz4" | "zstd" | "gzip" | "fields";

/** A codec, `"none"`, or `"producer"`: each batch keeps the codec that it came in. */
export type StreamCompression = Codec | "none" | "producer";

/** When compaction runs and what it leaves alone. */
export interface CompactionConfig {
  /** Messages younger than this are left alone. Default 0. */
  minLagMs?: number | undefined;
  /** A message this old forces a pass, even on a quiet stream. Default: no deadline. */
  maxLagMs?: number | undefined;
  /** How long a tombstone stays after the first pass that keeps it. Default one day. */
  tombstoneRetentionMs?: number | undefined;
  /** The share of closed blocks not yet compacted above which a pass starts. Default 0.5. */
  minDirtyRatio?: number | undefined;
}

/** When old blocks are compressed again, and how. */
export interface ColdConfig {
  /** A sealed block goes cold when its newest message is this old. */
  afterMs: number;
  /** Default `"fields"`, or `"zstd"` if only a level is given. */
  compression?: Codec | undefined;
  compressionLevel?: number | undefined;
}

/** A stream's settings. A field left out keeps its value; null puts it back to its default. */
export interface StreamConfig {
  /** Filters that a subject must match. Default: any subject. */
  subjects?: string[] | null | undefined;
  /** Default: the store's. */
  compression?: StreamCompression | null | undefined;
  /** For s2, 1 is fast and 2 better; other codecs have their own scale. */
  compressionLevel?: number | null | undefined;
  /** Present: old blocks are rewritten in a stronger codec. An update replaces it whole. */
  cold?: ColdConfig | null | undefined;
  /** 4 KiB to 64 MiB. Default 8 MiB, or less under a small byte limit. */
  blockSize?: number | null | undefined;
  /** Seals a block whose first message is this old, even if it has gone quiet. */
  maxBlockAgeMs?: number | null | undefined;
  /** Whether acks remove messages. Default `"limits"`: they do not. */
  retention?: "limits" | "interest" | "workqueue" | null | undefined;
  maxMessages?: number | null | undefined;
  /** In logical bytes. */
  maxBytes?: number | null | undefined;
  /** The stream's folder at its peak, temporary files included. */
  maxDiskBytes?: number | null | undefined;
  maxAgeMs?: number | null | undefined;
  /**
   * When a subject's newest message expires, its older ones go too, and a tombstone that lives this long is appended,
   * so that followers hear of it. A tombstone that expires leaves none.
   */
  expiryMarkerTtlMs?: number | null | undefined;
  /** Takes no notice of keys. */
  maxMessagesPerSubject?: number | null | undefined;
  /** Data, key and headers together. Default 8 MiB; at most 64 MiB. */
  maxMessageSize?: number | null | undefined;
  /** What gives way at a limit. Default `"old"`, or `"new"` for a workqueue. */
  discard?: "old" | "new" | null | undefined;
  /** How long an id is remembered. Default 120,000. */
  duplicateWindowMs?: number | null | undefined;
  /** Present: on. An update replaces it whole. */
  compaction?: CompactionConfig | null | undefined;
}

/** The fields of a stream's config that have been set. None is null. */
export type StreamSettings = { readonly [Field in keyof StreamConfig]?: NonNullable<StreamConfig[Field]> };
