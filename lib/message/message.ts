// The message object that reads return, and the size that a message counts for in limits and totals.

import type { Headers, Message } from "../api/message.js";

/** A message's size as JetStream counts it, from the byte lengths of its parts. */
export function logicalSize(subjectBytes: number, keyBytes: number, headerBytes: number, dataBytes: number): number {
  return 30 + subjectBytes + keyBytes + dataBytes + (headerBytes > 0 ? 4 + headerBytes : 0);
}

export class StoredMessage implements Message {
  // The fields are declared but not initialised, because a scan builds millions of messages, and because an optional
  // field that a message lacks must not appear as a property.
  declare seq: number;
  declare subject: string;
  declare timestamp: number;
  declare data: Uint8Array;
  declare tombstone: boolean;
  declare batchLastSeq: number;
  declare key?: string;
  declare headers?: Headers;
  declare id?: string;
  declare ttlMs?: number;
  declare nanos?: number;
  declare deliverAt?: number;

  constructor(
    seq: number,
    subject: string,
    timestamp: number,
    data: Uint8Array,
    tombstone: boolean,
    batchLastSeq: number,
  ) {
    this.seq = seq;
    this.subject = subject;
    this.timestamp = timestamp;
    this.data = data;
    this.tombstone = tombstone;
    this.batchLastSeq = batchLastSeq;
  }

  text(): string {
    return Buffer.from(this.data.buffer, this.data.byteOffset, this.data.length).toString();
  }

  json<T = unknown>(): T {
    return JSON.parse(this.text()) as T;
  }
}
