import type { Bucket, BucketConfig } from "./bucket.js";
import type { StreamCompression, StreamConfig } from "./config.js";
import type { Damage, Job, MessageStream } from "./stream.js";

/** A key of 32 bytes, or a passphrase. */
export type Secret = { key: Uint8Array } | { passphrase: string };

/** An authenticated cipher. */
export type Cipher = "aes-256-gcm" | "chacha20-poly1305";

/** A secret, and for a new store its cipher. Default `"aes-256-gcm"`. */
export type Encryption = Secret & { cipher?: Cipher | undefined };

/** The limit that removed messages: `maxMessages`, `maxBytes`, a `maxDiskBytes`, or `maxAgeMs` and `ttlMs`. */
export type EvictionReason = "messages" | "bytes" | "disk" | "age";

/** What one consumer has done since the writer opened the store, and what it has left to do. */
export interface ConsumerStats {
  /** Every delivery, redeliveries included. */
  delivered: number;
  redelivered: number;
  acked: number;
  deadLettered: number;
  /** Matches that are neither settled nor exhausted. */
  lag: number;
  /** How long ago the oldest of those that are due was appended, or 0 if there is none. */
  oldestAgeMs: number;
  /** Messages still in the stream that ran out of deliveries. */
  exhausted: number;
}

/** What one stream has done since the writer opened the store. */
export interface StreamStats {
  appended: number;
  /** In logical bytes. */
  appendedBytes: number;
  /** Messages that were not stored, because they had been already. */
  duplicates: number;
  /** Messages that limits or expiry removed: the sum of the `evicted` events. */
  evicted: number;
  /** How often its blocks were synced to make commits durable. */
  syncs: number;
  /** The jobs of a work queue that no consumer matches. It is 0 for any other stream. */
  unmatched: number;
  consumers: Record<string, ConsumerStats>;
}

/** Counts since the writer opened the store, for metrics. A stream appears once it has been opened. */
export interface StoreStats {
  streams: Record<string, StreamStats>;
  cache: { bytes: number; hits: number; misses: number };
}

/** Something that happened in the background. */
export type StoreEvent =
  /** A full block was compressed and swapped in. */
  | { type: "sealed"; stream: string; index: number; logicalBytes: number; fileBytes: number }
  /** A compaction pass ended. */
  | { type: "compacted"; stream: string; removed: number }
  /** Limits or expiry removed messages, the newest at `lastSeq`. At most one a second for each stream and reason. */
  | { type: "evicted"; stream: string; reason: EvictionReason; messages: number; lastSeq: number }
  /** A write that a crash cut short was taken off the end of a file, and kept in `keptIn` if there was room. */
  | { type: "trimmed"; stream: string; file: string; bytes: number; keptIn?: string }
  /**
   * A `restore` raised so many timestamps to the one before them, or met so many that are over a minute in the future.
   * No later message gets a timestamp below `lastTime`.
   */
  | { type: "timestamps"; stream: string; raised: number; future: number; lastTime: number }
  /** Damage was mended with nothing lost. */
  | { type: "healed"; stream?: string; file: string }
  /** Damage was found that could not be mended. */
  | { type: "damage"; stream: string; damage: Damage }
  /** Background work failed, and will be tried again. */
  | { type: "error"; stream?: string; error: Error };

/** Options of `FileStore.open`. */
export interface StoreOptions {
  /**
   * With `"always"`, the default, an append resolves once it is durable. `"inline"` is as durable, and syncs on the
   * calling thread: it is quicker, but a slow disk stalls the event loop. With an interval, an append resolves at once.
   */
  sync?: "always" | "inline" | { intervalMs: number } | undefined;
  /** For streams that set none. Default `"s2"`. */
  compression?: StreamCompression | undefined;
  encryption?: Encryption | undefined;
  /** No lock and no writes; works beside a live writer. */
  readOnly?: boolean | undefined;
  /** Any number of processes, threads or calls that pass this can use the store together. */
  shared?: boolean | undefined;
  /** How long to wait for the lock before `LOCKED`. Default 0. */
  lockWaitMs?: number | undefined;
  /** Default true; false makes a missing store or stream `NOT_FOUND`. */
  create?: boolean | undefined;
  /** One budget for the whole store. Default 64 MiB. */
  cacheBytes?: number | undefined;
  /** A cap on the whole folder, at its peak. A read-only store takes no notice of it. */
  maxDiskBytes?: number | undefined;
  /** Default `Date.now`. */
  now?: (() => number) | undefined;
  onEvent?: ((event: StoreEvent) => void) | undefined;
}

/** Options of `FileStore.backup`. */
export interface BackupOptions extends Job {
  /** The folder may hold an earlier backup of this store, which is brought up to date. */
  incremental?: boolean | undefined;
}

/** What a `FileStore` and a JetStream cluster have in common. */
export interface MessageStore {
  /** Opens the stream, creating it if need be, and applies the config fields given. */
  stream(name: string, config?: StreamConfig): Promise<MessageStream>;
  /** Opens the bucket, creating it if need be, and applies the config fields given. It is the stream `KV_<name>`. */
  bucket(name: string, config?: BucketConfig): Promise<Bucket>;
  streamNames(): Promise<string[]>;
  /** Whether there was such a stream. */
  deleteStream(name: string): Promise<boolean>;
  close(): Promise<void>;
}
