// Turns the arguments of an append, a batch or a restore into requests for the commit queue.

import type { AppendOptions, Data, NewMessage, RestoredMessage } from "../../api/message.js";
import type { BatchOptions } from "../../api/producer.js";
import type { Row } from "../../block/columns/row.js";
import type { CallId } from "../../log/state/receipts.js";
import { StoreError } from "../../message/errors.js";
import { logicalSize } from "../../message/message.js";
import { exceedsHeapShare } from "../../util/memory-limit.js";
import type { Arena } from "./arena.js";
import {
  type Admissible,
  checkAppendOptions,
  checkBatch,
  checkDelay,
  checkMessage,
  checkRestored,
  checkRestoreList,
  LAST_TIME,
  measureRow,
} from "./validate.js";

const MAX_BATCH_BYTES = 128 * 1024 * 1024;
/** The heap that a message takes from the call until its frame is written, apart from its texts. */
const ROW_HEAP_BYTES = 256;
/** The heap that looking up an id takes, until the id is in the duplicate window. */
const ID_HEAP_BYTES = 192;
/** A receipt takes at most this much, and more only for the duplicates that it lists. */
const RECEIPT_BYTES = 80;
const NO_ROWS: Row[] = [];

/** What makes an append more than rows at the end of the log. */
export interface Conditions extends BatchOptions {
  /** An expectation with no subject is about the last sequence of the whole stream. */
  expectations?: { subject?: string; seq: number }[];
  rollups?: Row[];
  /** The rows bring their own sequences and times. */
  restored?: boolean;
  /** The rows bring their own times. */
  timed?: boolean;
}

/** The arguments of one `append`. */
export interface Append {
  subject: string;
  data: Data;
  options?: AppendOptions;
}

/** A checked and copied append, which nothing that the caller does can change. */
export class AppendRequest {
  rows: Row[] = NO_ROWS;
  /** The logical size of the rows. */
  bytes = 0;
  /** An upper bound on the bytes that the request adds to a frame. */
  fileBytes = 0;
  /** The heap that the rows take. Their payloads lie outside it. */
  heapBytes = 0;
  conditions: Conditions | undefined;
  /** Present if the call came from a client of a shared store. */
  callId: CallId | undefined;
  /** The rows are separate appends, and not a batch. */
  isRun = false;
  /** It is a step in emptying the store: a job's dead letter, or tombstones that replace values. */
  makesRoom = false;
  readonly time: number;

  constructor(time: number) {
    this.time = time;
  }

  /** Has the request commit with a receipt, if the call has an id. */
  withReceipt(callId: CallId | undefined): this {
    if (!callId) return this;
    this.callId = callId;
    this.fileBytes += RECEIPT_BYTES + (this.conditions?.skipDuplicates ? 12 * this.rows.length : 0);
    // A request with conditions is always judged.
    if (callId.isOvertaken) this.conditions ??= {};
    return this;
  }

  add(row: Row, options: AppendOptions | undefined): void {
    this.bytes += row.size;
    this.heapBytes += ROW_HEAP_BYTES + 2 * (row.subject.length + (row.key?.length ?? 0));
    // Of the 30 bytes that logical size allows a message, its columns need at most 18.
    this.fileBytes += row.size - 12;
    if (options) this.#addOptions(row, options);
    // A first push would make room for 17 rows, and most requests have only one.
    if (this.rows === NO_ROWS) this.rows = [row];
    else this.rows.push(row);
  }

  #addOptions(row: Row, { id, ttlMs, delayMs, rollup, expectLastSeq, expectLastSubjectSeq }: AppendOptions): void {
    if (ttlMs !== undefined) this.fileBytes += 8;
    if (delayMs !== undefined) row.deliverAt = Math.min(Math.max(0, this.time + delayMs), LAST_TIME);
    if (row.deliverAt !== undefined) this.fileBytes += 9;
    if (id === undefined && !rollup && expectLastSeq === undefined && expectLastSubjectSeq === undefined) return;
    this.fileBytes += 3 * (id?.length ?? 0);
    if (id !== undefined) this.heapBytes += ID_HEAP_BYTES + 2 * id.length;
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

/** Checks and copies the message of an `append`. */
export function singleRequest(
  subject: string,
  data: Data,
  options: AppendOptions | undefined,
  rules: Admissible,
  time: number,
  arena: Arena,
): AppendRequest {
  if (options !== undefined) checkAppendOptions(options);
  const request = new AppendRequest(time);
  const row = measureRow(subject, data, options, rules);
  checkDelay(options, rules, time);
  request.add(row, options);
  arena.copyBody(row, data);
  return request;
}

/** Checks and copies a run of appends. It returns undefined if any is invalid or has conditions, or past `maxBytes`. */
export function runRequest(
  appends: Append[],
  rules: Admissible,
  maxBytes: number,
  time: number,
  arena: Arena,
): AppendRequest | undefined {
  const request = new AppendRequest(time);
  request.isRun = true;
  try {
    for (const { subject, data, options } of appends) {
      if (options !== undefined) checkAppendOptions(options);
      checkDelay(options, rules, time);
      request.add(measureRow(subject, data, options, rules), options);
      if (request.conditions || request.bytes > maxBytes) return undefined;
    }
  } catch {
    return undefined;
  }
  for (let at = 0; at < appends.length; at++) arena.copyBody(request.rows[at], appends[at].data);
  return appends.length > 0 ? request : undefined;
}

/** Checks and copies the messages of an `appendBatch`. */
export function batchRequest(
  messages: NewMessage[],
  options: BatchOptions | undefined,
  rules: Admissible,
  time: number,
  arena: Arena,
): AppendRequest {
  checkBatch(messages, options);
  checkBatchSize({ bytes: logicalSize(1, 0, 0, 0) * messages.length, fileBytes: 0 });
  checkHeap(ROW_HEAP_BYTES * messages.length, messages);
  const request = new AppendRequest(time);
  for (const message of messages) {
    const extras = isBare(message) ? undefined : checkMessage(message);
    const { subject, data } = message;
    const row = measureRow(subject, data, extras, rules);
    checkDelay(extras, rules, time);
    request.add(row, extras);
    checkBatchSize(request);
    checkHeap(request.heapBytes, messages);
    arena.copyBody(row, data);
  }
  if (options) {
    const { id, producer, compression, skipDuplicates, timestamps } = options;
    request.conditions = {
      ...request.conditions,
      id,
      producer: producer && { ...producer },
      compression,
      skipDuplicates,
      timed: timestamps !== undefined,
    };
    for (const [at, timestamp] of timestamps?.entries() ?? []) {
      request.rows[at].time = timestamp;
      request.fileBytes += 12;
    }
    request.fileBytes += 64 + 3 * ((id?.length ?? 0) + (producer?.id.length ?? 0) + (producer?.cursor?.length ?? 0));
  }
  return request;
}

/** Checks and copies all the messages of a `restore`, and divides them into requests of at most `maxBytes`. */
export function restoreRequests(
  messages: RestoredMessage[],
  rules: Admissible,
  maxBytes: number,
  time: number,
  arena: Arena,
): AppendRequest[] {
  checkRestoreList(messages);
  checkHeap(ROW_HEAP_BYTES * messages.length, messages);
  const requests: AppendRequest[] = [];
  let previous = 0;
  for (const message of messages) {
    checkRestored(message, previous);
    const { seq, timestamp, nanos, batchLastSeq = seq, subject, data } = message;
    previous = seq;
    const row = Object.assign(measureRow(subject, data, message, rules), {
      seq,
      time: timestamp,
      nanos: nanos || undefined,
      batchLastSeq,
    });
    let request = requests.at(-1);
    if (!request || request.bytes + row.size > maxBytes) {
      request = Object.assign(new AppendRequest(time), { conditions: { restored: true } });
      requests.push(request);
    }
    request.add(row, { id: message.id, ttlMs: message.ttlMs });
    checkBatchSize(request);
    arena.copyBody(row, data);
    request.fileBytes += 12;
  }
  return requests;
}

function checkHeap(heapBytes: number, { length }: unknown[]): void {
  if (length === 1 || !exceedsHeapShare(heapBytes)) return;
  const problem = `Storing ${length} messages in one call would take over a quarter of the heap`;
  throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Pass fewer at a time, or raise --max-old-space-size.`);
}

function checkBatchSize({ bytes, fileBytes }: Pick<AppendRequest, "bytes" | "fileBytes">): void {
  if (Math.max(bytes, fileBytes) > MAX_BATCH_BYTES)
    throw new StoreError("MESSAGE_TOO_LARGE", `A batch may hold at most ${MAX_BATCH_BYTES} logical bytes. Split it.`);
}

/** Whether a message has only a subject and data, so that it has no options to check. */
function isBare(message: NewMessage): boolean {
  if (typeof message !== "object" || message === null) return false;
  for (const field in message) if (field !== "subject" && field !== "data") return false;
  // A class may have its options in getters, which the loop does not see.
  return message.constructor === Object;
}
