import type { Codec } from "./config.js";
import type { Data, MessageOptions, NewMessage } from "./message.js";

/** Places a batch in its producer's order, so that a retry is stored once. */
export interface ProducerStamp {
  id: string;
  epoch: number;
  /** The number of the batch's first message among those sent in this epoch, from 0. */
  sequence: number;
  /** Committed with the batch, for a named producer to resume from. */
  cursor?: string;
}

/** Options of `appendBatch`. */
export interface BatchOptions {
  /** A second batch with this id within `duplicateWindowMs` is not stored. */
  id?: string;
  producer?: ProducerStamp;
  /** The codec that the batch comes in. */
  compression?: Codec;
  /** Leaves out messages whose ids are duplicates and stores the rest. Otherwise a mix is refused. */
  skipDuplicates?: boolean;
  /**
   * A time for each message, which is treated as `restore` treats it. Unlike a restore, a batch commits with a cursor.
   * @internal
   */
  timestamps?: number[];
}

/** Where a message was stored; for a duplicate, where the original was. */
export interface AppendResult {
  seq: number;
  duplicate: boolean;
}

/** Where a batch was stored; for a duplicate, where the original was. */
export interface BatchResult {
  firstSeq: number;
  lastSeq: number;
  duplicate: boolean;
  /** One a message, when `skipDuplicates` left any out. Here `duplicate` is about ids alone. */
  results?: AppendResult[];
}

/** All that a producer writes to. A stream is one; wrap it to put a network or a fault in between. */
export interface ProducerLink {
  appendBatch(messages: NewMessage[], options?: BatchOptions): Promise<BatchResult>;
}

/** Options of `producer`. */
export interface ProducerOptions {
  /** A named producer never expires, resumes from its cursor, and fences its earlier holder. */
  id?: string;
  /** How long a batch waits to fill. Default 0. */
  lingerMs?: number;
  /** The bytes at which a batch closes. Default 16 KiB. */
  batchSize?: number;
  /** Batches sent and not yet answered. Default 5, which is also the most with idempotence. */
  maxInFlight?: number;
  /** Bytes accepted and not yet stored. Default 32 MiB. */
  bufferBytes?: number;
  /** Default `"none"`. */
  compression?: Codec | "none";
  /** Default: until `deliveryTimeoutMs`. */
  retries?: number;
  /** The first wait before a retry, which then doubles. Default 100. */
  retryBackoffMs?: number;
  /** How long an answer may take before it counts as lost. Default 30,000. */
  requestTimeoutMs?: number;
  /** Default 120,000. */
  deliveryTimeoutMs?: number;
  /** Default true. */
  idempotent?: boolean;
  /** Puts something between the producer and its stream. */
  link?: (stream: ProducerLink) => ProducerLink;
}

/** Batches, retries and orders appends. */
export interface Producer {
  /** The last cursor stored under this id, committed with its message. */
  readonly cursor?: string;
  send(subject: string, data: Data, options?: MessageOptions & { cursor?: string }): Promise<AppendResult>;
  /** Resolves when the buffer has room. */
  ready(): Promise<void>;
  /** Resolves when everything sent so far is stored. */
  flush(): Promise<void>;
  /** Flushes, then refuses further sends. */
  close(): Promise<void>;
}
