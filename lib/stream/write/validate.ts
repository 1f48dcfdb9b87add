// The rules that a message, a batch and a restore must meet, and the checks that apply them.
// The NATS adapter uses the same checks, so that it refuses the same input.

import { isUint8Array } from "node:util/types";
import type { AppendOptions, Data, Headers, MessageOptions, NewMessage, RestoredMessage } from "../../api/message.js";
import type { BatchOptions, ProducerStamp } from "../../api/producer.js";
import { Row } from "../../block/columns/row.js";
import { CODECS } from "../../codec/index.js";
import { quote, StoreError } from "../../message/errors.js";
import { encodeHeaders } from "../../message/headers.js";
import { logicalSize } from "../../message/message.js";
import {
  boolean,
  checkOptions,
  checkValue,
  integer,
  listOf,
  object,
  oneOf,
  type Rules,
  rule,
  text,
  time,
} from "../../message/options.js";
import { checkSubject, isPlainSubject, type SubjectFilter } from "../../message/subjects.js";

// This is far enough below 2^53 that no stream runs out of sequences.
const MAX_RESTORED = 2 ** 52;

/** This is the latest time that a `Date` can hold. */
export const LAST_TIME = 8.64e15;

const ID = text(1, 1024);
const CHECKED_LATER = rule("anything", () => true);
const HEADERS = rule("a plain object of strings", (value) => object.accepts(value) && !ArrayBuffer.isView(value));

export const APPEND_RULES: Rules<AppendOptions> = {
  key: text(0, 64 * 1024 * 1024),
  headers: HEADERS,
  id: ID,
  ttlMs: integer(1),
  rollup: boolean,
  delayMs: integer(0, LAST_TIME),
  deliverAt: rule(time.expected, (value) => time.accepts(value) && Number(value) >= 0 && Number(value) <= LAST_TIME),
  expectLastSeq: integer(0),
  expectLastSubjectSeq: integer(0),
};
const MESSAGE_RULES: Rules<NewMessage> = { subject: CHECKED_LATER, data: CHECKED_LATER, ...APPEND_RULES };
const BATCH_RULES: Rules<BatchOptions> = {
  id: ID,
  producer: object,
  compression: oneOf(...CODECS),
  skipDuplicates: boolean,
  timestamps: listOf(integer(0, LAST_TIME)),
};
const STAMP_RULES: Rules<ProducerStamp> = {
  id: ID,
  epoch: integer(0, MAX_RESTORED),
  sequence: integer(0, MAX_RESTORED),
  cursor: text(0, 64 * 1024),
};
const RESTORED_RULES: Rules<RestoredMessage> = {
  seq: integer(1, MAX_RESTORED),
  subject: CHECKED_LATER,
  timestamp: integer(0, LAST_TIME),
  data: CHECKED_LATER,
  key: APPEND_RULES.key,
  headers: object,
  id: ID,
  ttlMs: APPEND_RULES.ttlMs,
  deliverAt: integer(0, LAST_TIME),
  nanos: integer(0, 999_999),
  batchLastSeq: integer(1, MAX_RESTORED),
};

export interface RestoreOptions {
  lastSeq?: number;
  lastTime?: number;
}

/** What a stream asks of every message. */
export interface Admissible {
  subjects: SubjectFilter | undefined;
  maxMessageSize: number;
  /** This is present if the stream is compacted. */
  compaction?: object;
  limits?: { checkFits(row: Row): void };
  expiry?: { maxAgeMs: number };
}

type RowOptions = Omit<MessageOptions, "headers"> & { headers?: Headers | Uint8Array };

const NO_BYTES = Buffer.alloc(0);

export function checkAppendOptions(options: AppendOptions): void {
  checkOptions(options, APPEND_RULES, "the append's options");
}

/** Checks a batch's options and that it is not empty. Its messages are checked one by one elsewhere. */
export function checkBatch(messages: NewMessage[], options: BatchOptions | undefined): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    throw new StoreError("INVALID_ARGUMENT", "A batch must be an array of at least one { subject, data }.");
  }
  checkOptions(options, BATCH_RULES, "the batch's options");
  if (options?.timestamps && options.timestamps.length !== messages.length)
    throw new StoreError("INVALID_ARGUMENT", "A batch with timestamps needs one for each message.");
  if (!options?.producer) return;
  checkOptions(options.producer, STAMP_RULES, "the batch's producer");
  for (const field of ["id", "epoch", "sequence"] as const)
    checkValue(options.producer[field], STAMP_RULES[field], `${field} in the batch's producer`);
}

/** Checks the names of a message's fields, and its options. `measureRow` checks the subject and the data. */
export function checkMessage(message: NewMessage): NewMessage {
  checkValue(message, object, "message");
  checkOptions(message, MESSAGE_RULES, "a message");
  return message;
}

export function checkRestoreList(messages: RestoredMessage[]): void {
  if (!Array.isArray(messages))
    throw new StoreError("INVALID_ARGUMENT", `Pass an array of messages to restore, not ${quote(messages)}.`);
}

/** Checks the fields of a message to restore, and that it comes after the message before it. */
export function checkRestored(message: RestoredMessage, previousSeq: number): void {
  checkValue(message, object, "message");
  checkOptions(message, RESTORED_RULES, "a restored message");
  const { seq, timestamp, batchLastSeq = seq } = message;
  checkValue(seq, RESTORED_RULES.seq, "seq of a restored message");
  checkValue(timestamp, RESTORED_RULES.timestamp, "timestamp of a restored message");
  if (seq <= previousSeq || batchLastSeq < seq) {
    throw new StoreError(
      "INVALID_ARGUMENT",
      `Restored sequence ${seq} is out of order. Sequences must rise, and batchLastSeq be no lower.`,
    );
  }
}

export function checkRestoreOptions(options: RestoreOptions | undefined): void {
  checkOptions(
    options,
    { lastSeq: integer(0, MAX_RESTORED), lastTime: RESTORED_RULES.timestamp },
    "the restore's options",
  );
}

/** Checks a message's subject, payload and size. The row has no body, sequence or time yet. */
export function measureRow(subject: string, data: Data, options: RowOptions | undefined, rules: Admissible): Row {
  const plain = isPlainSubject(subject);
  if (!plain) checkSubject(subject);
  if (rules.subjects && !rules.subjects.matches(subject)) {
    throw new StoreError(
      "INVALID_SUBJECT",
      `${quote(subject)} matches none of the stream's subjects. Use one that does, or update them.`,
    );
  }
  if (data === null && options?.ttlMs !== undefined && rules.compaction) {
    const problem = "A tombstone in a compacted stream cannot have ttlMs: it could expire before what it deletes";
    throw new StoreError("INVALID_ARGUMENT", `${problem}. Set compaction.tombstoneRetentionMs instead.`);
  }
  const deliverAt = options?.deliverAt;
  if (deliverAt !== undefined && options?.delayMs !== undefined)
    throw new StoreError("INVALID_ARGUMENT", "A message cannot have both delayMs and deliverAt. Leave one out.");
  const key = options?.key;
  const headers =
    options?.headers &&
    (isUint8Array(options.headers) ? options.headers : encodeHeaders(options.headers, rules.maxMessageSize));
  const dataBytes = payloadBytes(data);
  const keyBytes = key ? Buffer.byteLength(key) : 0;
  const headerBytes = headers?.length ?? 0;
  if (dataBytes + keyBytes + headerBytes > rules.maxMessageSize) {
    const problem = `The message has ${dataBytes + keyBytes + headerBytes} bytes of data, key and headers`;
    throw new StoreError(
      "MESSAGE_TOO_LARGE",
      `${problem}, over the stream's maxMessageSize of ${rules.maxMessageSize}. Split it, or raise that.`,
    );
  }
  const row = new Row();
  row.seq = 0;
  row.time = 0;
  row.subject = subject;
  row.size = logicalSize(plain ? subject.length : Buffer.byteLength(subject), keyBytes, headerBytes, dataBytes);
  row.tombstone = data === null;
  row.key = key;
  row.ttlMs = options?.ttlMs;
  row.deliverAt = deliverAt === undefined ? undefined : Math.ceil(Number(deliverAt));
  row.skewMs = 0;
  row.batchLastSeq = 0;
  row.id = options?.id;
  row.headerBytes = headerBytes;
  row.source = headers ?? NO_BYTES;
  row.start = 0;
  row.end = headerBytes + dataBytes;
  rules.limits?.checkFits(row);
  return row;
}

/** Refuses a message that would expire before any consumer could be given it. */
export function checkDelay(options: RowOptions | undefined, { expiry }: Pick<Admissible, "expiry">, now: number): void {
  if (options?.delayMs === undefined && options?.deliverAt === undefined) return;
  const { delayMs = Math.ceil(Number(options.deliverAt)) - now, ttlMs = Number.POSITIVE_INFINITY } = options;
  const lifeMs = Math.min(ttlMs, expiry?.maxAgeMs ?? ttlMs);
  if (delayMs < lifeMs) return;
  const limit = lifeMs === ttlMs ? "its ttlMs" : "the stream's maxAgeMs";
  const problem = `The message is due in ${delayMs} ms, but ${limit} removes it after ${lifeMs}, so it would never be delivered`;
  throw new StoreError("INVALID_ARGUMENT", `${problem}. Shorten the delay, or raise that limit.`);
}

function payloadBytes(data: Data): number {
  if (data instanceof Uint8Array || isUint8Array(data)) return data.length;
  if (typeof data === "string") return Buffer.byteLength(data);
  if (data === null) return 0;
  const wayOut = "Pass a string, a Uint8Array, or null for a tombstone; for an object, JSON.stringify it.";
  throw new StoreError("INVALID_ARGUMENT", `A message's data cannot be ${quote(data)}. ${wayOut}`);
}
