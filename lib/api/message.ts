/** A payload. A string is stored as UTF-8; null is a tombstone. */
export type Data = Uint8Array | string | null;

/** Bytes in memory that is not shared, as `Response` and `Blob` ask. This spelling also compiles before TypeScript 5.7. */
export type Bytes = ReturnType<Uint8Array["slice"]>;

/** A name with one value reads back as a string, and one with several as an array. */
export type Headers = Record<string, string | string[]>;

/** What a message may carry besides its subject and payload. */
export interface MessageOptions {
  /** Compaction keeps the newest message for each pair of subject and key. */
  key?: string | undefined;
  headers?: Headers | undefined;
  /** A second message with this id within `duplicateWindowMs` is not stored. */
  id?: string | undefined;
  /** The message expires this long after its timestamp. */
  ttlMs?: number | undefined;
  /** Replaces the subject's history. */
  rollup?: boolean | undefined;
  /** No consumer is given the message until this long after the append. Reads see it at once. */
  delayMs?: number | undefined;
  /** No consumer is given the message before this time. Pass this or `delayMs`, not both. */
  deliverAt?: number | Date | undefined;
}

/** Conditions on an append, which fails with `WRONG_LAST_SEQ` if they do not hold. 0 means none yet. */
export interface Expectations {
  expectLastSeq?: number | undefined;
  expectLastSubjectSeq?: number | undefined;
}

/** Options of `append`. */
export type AppendOptions = MessageOptions & Expectations;

/** One message of an `appendBatch`. */
export type NewMessage = { subject: string; data: Data } & AppendOptions;

/** A stored message. */
export interface Message {
  seq: number;
  subject: string;
  /** Milliseconds since 1970. Never decreases along a stream. */
  timestamp: number;
  /** The caller's own; empty for a tombstone. It may be a view of a larger buffer. */
  data: Bytes;
  tombstone: boolean;
  key?: string;
  headers?: Headers;
  id?: string;
  ttlMs?: number;
  /** No consumer is given the message before this time, in milliseconds since 1970. */
  deliverAt?: number;
  /** Nanoseconds past `timestamp`, below a million. Only restored messages have them. */
  nanos?: number;
  /** Where its `appendBatch` ends; `seq` for a lone message. */
  batchLastSeq: number;
  /** The payload as UTF-8. */
  text(): string;
  /** The payload parsed as JSON. */
  json<T = unknown>(): T;
}

/** A message from elsewhere that keeps its sequence and time. */
export interface RestoredMessage {
  seq: number;
  subject: string;
  timestamp: number;
  data: Data;
  key?: string | undefined;
  /** Bytes are taken as NATS's wire form and stored as they are. */
  headers?: Headers | Uint8Array | undefined;
  id?: string | undefined;
  ttlMs?: number | undefined;
  deliverAt?: number | undefined;
  nanos?: number | undefined;
  batchLastSeq?: number | undefined;
}
