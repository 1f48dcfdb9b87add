import type { Codec } from "./config.js";
import type { Data, MessageOptions, NewMessage } from "./message.js";

/** Places a batch in its producer's order, so that a retry is stored once. */
export interface ProducerStamp {
  id: string;
  epoch: number;
  /** The number of the batch's first message among those sent in this epoch, from 0. */
  sequence: number;
  /** Committed with the batch, for a named producer to resume from. */
  cursor?: string | undefined;
}

/** Options of `appendBatch`. */
export interface BatchOptions {
  /** A second batch with this id within `duplicateWindowMs` is not stored. */
  id?: string | undefined;
  producer?: ProducerStamp | undefined;
  /** The codec that the batch comes in. */
  compression?: Codec | undefined;
  /** Leaves out messages whose ids are duplicates and stores the rest. Otherwise a mix is refused. */
  skipDuplicates?: boolean | undefined;
  /**
   * A time for each message, which is treated as `restore` treats it. Unlike a restore, a batch commits with a cursor.
   * @internal
   */
  timestamps?: number[] | undefined;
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
  id?: string | undefined;
  /** How long a batch waits to fill. Default 0. */
  lingerMs?: number | undefined;
  /** The bytes at which a batch closes. Default 16 KiB. */
  batchSize?: number | undefined;
  /** Batches sent and not yet answered. Default 5, which is also the most with idempotence. */
  maxInFlight?: number | undefined;
  /** Bytes accepted and not yet stored. Default 32 MiB. */
  bufferBytes?: number | undefined;
  /** Default `"none"`. */
  compression?: Codec | "none" | undefined;
  /** Default: until `deliveryTimeoutMs`. */
  retries?: number | undefined;
  /** The first wait before a retry, which then doubles. Default 100. */
  retryBackoffMs?: number | undefined;
  /** How long an answer may take before it counts as lost. Default 30,000. */
  requestTimeoutMs?: number | undefined;
  /** Default 120,000. */
  deliveryTimeoutMs?: number | undefined;
  /** Default true. */
  idempotent?: boolean | undefined;
  /** Puts something between the producer and its stream. */
  link?: ((stream: ProducerLink) => ProducerLink) | undefined;
}

/** Batches, retries and orders appends. */
export interface Producer {
  /** The last cursor stored under this id, committed with its message. */
  readonly cursor?: string;
  send(subject: string, data: Data, options?: MessageOptions & { cursor?: string | undefined }): Promise<AppendResult>;
  /** Resolves when the buffer has room. */
  ready(): Promise<void>;
  /** Resolves when everything sent so far is stored. */
  flush(): Promise<void>;
  /** Flushes, then refuses further sends. */
  close(): Promise<void>;
}
