// A message of a bucket's stream as an entry, and the headers that mark a deletion.

import type { BucketEntry } from "../api/bucket.js";
import type { Bytes, Headers, Message } from "../api/message.js";
import { MARKER_REASON } from "../message/headers.js";

const OPERATION = "KV-Operation";

/** NATS's clients go by these headers, as they know nothing of tombstones. */
export const DELETED: Headers = { [OPERATION]: "DEL" };
export const PURGED: Headers = { [OPERATION]: "PURGE" };

export function isDeletion({ tombstone, headers }: Pick<Message, "tombstone" | "headers">): boolean {
  if (tombstone || !headers) return tombstone;
  return headers[OPERATION] === "DEL" || headers[OPERATION] === "PURGE" || headers[MARKER_REASON] !== undefined;
}

export class StoredEntry implements BucketEntry {
  key: string;
  revision: number;
  timestamp: number;
  deleted: boolean;
  data: Bytes;

  constructor(key: string, message: Message) {
    this.key = key;
    this.revision = message.seq;
    this.timestamp = message.timestamp;
    this.deleted = isDeletion(message);
    this.data = message.data;
  }

  text(): string {
    return Buffer.from(this.data.buffer, this.data.byteOffset, this.data.length).toString();
  }

  json<T = unknown>(): T {
    return JSON.parse(this.text()) as T;
  }
}
