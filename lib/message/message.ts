// The message object that reads return, and the size that a message counts for in limits and totals.

import type { Bytes, Headers, Message } from "../api/message.js";

/** A message's size as JetStream counts it, from the byte lengths of its parts. */
export function logicalSize(subjectBytes: number, keyBytes: number, headerBytes: number, dataBytes: number): number {
  return 30 + subjectBytes + keyBytes + dataBytes + (headerBytes > 0 ? 4 + headerBytes : 0);
}

const OBJECT_BYTES = 256;
const HEADER_VALUE_BYTES = 64;

/** About the most memory that a message takes once it has been read. A character may take two bytes. */
export function memoryOf({ data, subject, key, id, headers }: Message): number {
  let bytes = OBJECT_BYTES + data.length + 2 * (subject.length + (key?.length ?? 0) + (id?.length ?? 0));
  if (!headers) return bytes;
  for (const [name, values] of Object.entries(headers)) {
    for (const value of typeof values === "string" ? [values] : values)
      bytes += HEADER_VALUE_BYTES + 2 * (name.length + value.length);
  }
  return bytes;
}

export class StoredMessage implements Message {
  // The fields are declared but not initialised, because a scan builds millions of messages, and because an optional
  // field that a message lacks must not appear as a property.
  declare seq: number;
  declare subject: string;
  declare timestamp: number;
  declare data: Bytes;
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
    // The store never puts a payload in shared memory.
    this.data = data as Bytes;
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
