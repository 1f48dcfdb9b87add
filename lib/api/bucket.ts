import type { Bytes } from "./message.js";

// The public types of key-value buckets.

/** A bucket's settings. A field left out keeps its value; null removes a limit. */
export interface BucketConfig {
  /** How many revisions of each key are kept, deletions included. Default 1. */
  history?: number | undefined;
  /** Every value expires at this age. */
  ttlMs?: number | null | undefined;
  /** In logical bytes. A full bucket refuses with `STREAM_FULL`, and never evicts. */
  maxBytes?: number | null | undefined;
}

/** One revision of a key. */
export interface BucketEntry {
  key: string;
  /** The sequence of its message. */
  revision: number;
  /** Milliseconds since 1970. */
  timestamp: number;
  /** The key was deleted or expired at this revision, and `data` is empty. */
  deleted: boolean;
  data: Bytes;
  /** The value as UTF-8. */
  text(): string;
  /** The value parsed as JSON. */
  json<T = unknown>(): T;
}

/** One change of a `batch`. */
export interface BucketChange {
  key: string;
  /** Null deletes the key. */
  value: string | Uint8Array | null;
  ifRevision?: number;
  ttlMs?: number | undefined;
}

/** Options of `watch`. */
export interface WatchOptions {
  filter?: string | undefined;
  /** Gives the changes from this revision on, in place of the present entries. `GAP` if a deletion has been missed. */
  from?: number | undefined;
  /** Called once, when the loop has been given all that was there at its start. */
  onCaughtUp?: (() => void) | undefined;
  /** An abort throws its reason. */
  signal?: AbortSignal | undefined;
}

/** A durable map. A key is any non-empty string. A filter has subject wildcards, over keys split at dots. */
export interface Bucket {
  readonly name: string;
  /** Undefined if the key is absent, deleted or expired. */
  get(key: string): Promise<BucketEntry | undefined>;
  /**
   * Returns the revision. With `ifRevision`, it fails with `WRONG_LAST_SEQ` unless that is the key's newest revision;
   * 0 means only if `get` would find nothing.
   */
  put(
    key: string,
    value: string | Uint8Array,
    options?: { ifRevision?: number; ttlMs?: number | undefined },
  ): Promise<number>;
  /** With `erase`, no file holds any of the key's values afterwards. */
  delete(key: string, options?: { ifRevision?: number; erase?: boolean | undefined }): Promise<void>;
  /** All or nothing. Conditions see the bucket as it was before the batch. Returns the last revision. */
  batch(changes: BucketChange[]): Promise<number>;
  /** The keys that have a value, in order of revision. */
  keys(filter?: string): AsyncIterable<string>;
  /** The present values, in order of revision. */
  entries(filter?: string): AsyncIterable<BucketEntry>;
  /** What is kept of one key, oldest first, deletions included. */
  history(key: string): Promise<BucketEntry[]>;
  /** The present entries, then every change, in order of revision. */
  watch(options?: WatchOptions): AsyncIterable<BucketEntry>;
}
