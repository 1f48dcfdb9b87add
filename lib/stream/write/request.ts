import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../../api/message.js";
import type { BatchOptions, ProducerStamp } from "../../api/producer.js";
import type { Row } from "../../block/columns/row.js";
import { CODECS } from "../../codec/index.js";
import { quote, StoreError } from "../../message/errors.js";
import {
  boolean,
  checkOptions,
  checkValue,
  integer,
  object,
  oneOf,
  type Rules,
  rule,
  text,
} from "../../message/options.js";
import { copyBody } from "./arena.js";
import { type Admissible, measureRow } from "./validate.js";

export const MAX_BATCH_BYTES = 128 * 1024 * 1024;
// Far enough below 2^53 that no stream runs out.
const MAX_RESTORED = 2 ** 52;
const NO_ROWS: Row[] = [];

const ID = text(1, 1024);
const CHECKED_LATER = rule("anything", () => true);
const HEADERS = rule("a plain object of strings", (value) => object.accepts(value) && !ArrayBuffer.isView(value));

export const APPEND_RULES: Rules<AppendOptions> = {
  key: text(0, 64 * 1024 * 1024),
  headers: HEADERS,
  id: ID,
  ttlMs: integer(1),
  rollup: boolean,
  expectLastSeq: integer(0),
  expectLastSubjectSeq: integer(0),
};
export const MESSAGE_RULES: Rules<NewMessage> = { subject: CHECKED_LATER, data: CHECKED_LATER, ...APPEND_RULES };
const BATCH_RULES: Rules<BatchOptions> = {
  id: ID,
  producer: object,
  compression: oneOf(...CODECS),
  skipDuplicates: boolean,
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
  timestamp: integer(0, 8.64e15),
  data: CHECKED_LATER,
  key: APPEND_RULES.key,
  headers: object,
  id: ID,
  ttlMs: APPEND_RULES.ttlMs,
  nanos: integer(0, 999_999),
  batchLastSeq: integer(1, MAX_RESTORED),
};

/** What makes an append more than rows at the end of the log. */
export interface Conditions extends BatchOptions {
  /** With no subject, it is of the stream's last sequence. */
  expectations?: { subject?: string; seq: number }[];
  rollups?: Row[];
  /** The rows bring their own sequences and times. */
  restored?: boolean;
}

/** A checked and copied append, which nothing that the caller does can change. */
export class AppendRequest {
  rows: Row[] = NO_ROWS;
  /** Logical bytes. */
  bytes = 0;
  /** An upper bound on what it adds to a frame. */
  fileBytes = 0;
  conditions: Conditions | undefined;
  /** From `append`, whose result has another shape. */
  readonly lone: boolean;
  readonly time: number;

  constructor(lone: boolean, time: number) {
    this.lone = lone;
    this.time = time;
  }

  add(row: Row, data: Data, options: AppendOptions | undefined): void {
    this.bytes += row.size;
    // Of the 30 bytes that logical size allows a message, its columns need at most 18.
    this.fileBytes += row.size - 12;
    if (options) this.#addOptions(row, options);
    if (!this.lone && Math.max(this.bytes, this.fileBytes) > MAX_BATCH_BYTES) {
      throw new StoreError("MESSAGE_TOO_LARGE", `A batch may hold at most ${MAX_BATCH_BYTES} logical bytes. Split it.`);
    }
    copyBody(row, data);
    // A first push would make room for 17, and most requests have one.
    if (this.rows === NO_ROWS) this.rows = [row];
    else this.rows.push(row);
  }

  #addOptions(row: Row, { id, ttlMs, rollup, expectLastSeq, expectLastSubjectSeq }: AppendOptions): void {
    if (ttlMs !== undefined) this.fileBytes += 8;
    if (id === undefined && !rollup && expectLastSeq === undefined && expectLastSubjectSeq === undefined) return;
    this.fileBytes += 3 * (id?.length ?? 0);
    this.conditions ??= {};
    const { conditions } = this;
    if (rollup && !conditions.rollups?.push(row)) conditions.rollups = [row];
    if (expectLastSeq === undefined && expectLastSubjectSeq === undefined) return;
    conditions.expectations ??= [];
    if (expectLastSubjectSeq !== undefined)
      conditions.expectations.push({ subject: row.subject, seq: expectLastSubjectSeq });
    if (expectLastSeq !== undefined) conditions.expectations.push({ seq: expectLastSeq });
  }
}

export function loneRequest(
  subject: string,
  data: Data,
  options: AppendOptions | undefined,
  rules: Admissible,
  time: number,
): AppendRequest {
  if (options !== undefined) checkOptions(options, APPEND_RULES, "the append's options");
  const request = new AppendRequest(true, time);
  request.add(measureRow(subject, data, options, rules), data, options);
  return request;
}

export function batchRequest(
  messages: NewMessage[],
  options: BatchOptions | undefined,
  rules: Admissible,
  time: number,
): AppendRequest {
  checkBatch(messages, options);
  const request = new AppendRequest(false, time);
  for (const message of messages) {
    const extras = isBare(message) ? undefined : checkMessage(message);
    const { subject, data } = message;
    request.add(measureRow(subject, data, extras, rules), data, extras);
  }
  if (options) {
    const { id, producer, compression, skipDuplicates } = options;
    request.conditions = {
      ...request.conditions,
      id,
      producer: producer && { ...producer },
      compression,
      skipDuplicates,
    };
    request.fileBytes += 64 + 3 * ((id?.length ?? 0) + (producer?.id.length ?? 0) + (producer?.cursor?.length ?? 0));
  }
  return request;
}

/** Checks all but the messages themselves. */
export function checkBatch(messages: NewMessage[], options: BatchOptions | undefined): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    throw new StoreError("INVALID_ARGUMENT", "A batch must be an array of at least one { subject, data }.");
  }
  checkOptions(options, BATCH_RULES, "the batch's options");
  if (!options?.producer) return;
  checkOptions(options.producer, STAMP_RULES, "the batch's producer");
  for (const field of ["id", "epoch", "sequence"] as const)
    checkValue(options.producer[field], STAMP_RULES[field], `${field} in the batch's producer`);
}

/** Checks its fields' names and its options. */
export function checkMessage(message: NewMessage): NewMessage {
  checkValue(message, object, "message");
  checkOptions(message, MESSAGE_RULES, "a message");
  return message;
}

/** Checks them all, and cuts them into requests of at most `maxBytes`. */
export function restoreRequests(
  messages: RestoredMessage[],
  rules: Admissible,
  maxBytes: number,
  time: number,
): AppendRequest[] {
  if (!Array.isArray(messages))
    throw new StoreError("INVALID_ARGUMENT", `Pass an array of messages to restore, not ${quote(messages)}.`);
  const requests: AppendRequest[] = [];
  let previous = 0;
  for (const message of messages) {
    checkValue(message, object, "message");
    checkOptions(message, RESTORED_RULES, "a restored message");
    const { seq, timestamp, nanos, batchLastSeq = seq, subject, data } = message;
    checkValue(seq, RESTORED_RULES.seq, "seq of a restored message");
    checkValue(timestamp, RESTORED_RULES.timestamp, "timestamp of a restored message");
    if (seq <= previous || batchLastSeq < seq) {
      throw new StoreError(
        "INVALID_ARGUMENT",
        `Restored sequence ${seq} is out of order. Sequences must rise, and batchLastSeq be no lower.`,
      );
    }
    previous = seq;
    const row = Object.assign(measureRow(subject, data, message, rules), {
      seq,
      time: timestamp,
      nanos: nanos || undefined,
      batchLastSeq,
    });
    let request = requests.at(-1);
    if (!request || request.bytes + row.size > maxBytes) {
      request = Object.assign(new AppendRequest(false, time), { conditions: { restored: true } });
      requests.push(request);
    }
    request.add(row, data, { id: message.id, ttlMs: message.ttlMs });
    request.fileBytes += 12;
  }
  return requests;
}

export function checkRestoreOptions(options: { lastSeq?: number; lastTime?: number } | undefined): void {
  checkOptions(
    options,
    { lastSeq: integer(0, MAX_RESTORED), lastTime: RESTORED_RULES.timestamp },
    "the restore's options",
  );
}

function isBare(message: NewMessage): boolean {
  if (typeof message !== "object" || message === null) return false;
  for (const field in message) if (field !== "subject" && field !== "data") return false;
  // A class may have its options in getters, which the loop does not see.
  return message.constructor === Object;
}
