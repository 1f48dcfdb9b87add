import { isUint8Array } from "node:util/types";
import type { Data, Headers, MessageOptions } from "../../api/message.js";
import type { Row } from "../../block/columns/row.js";
import { quote, StoreError } from "../../message/errors.js";
import { encodeHeaders } from "../../message/headers.js";
import { logicalSize } from "../../message/message.js";
import { checkSubject, isPlainSubject, type SubjectFilter } from "../../message/subjects.js";

/** What a stream asks of every message. */
export interface Admissible {
  subjects: SubjectFilter | undefined;
  maxMessageSize: number;
  /** Present if the stream is compacted. */
  compaction?: object;
}

type RowOptions = Omit<MessageOptions, "headers"> & { headers?: Headers | Uint8Array };

const NO_BYTES = Buffer.alloc(0);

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
  const key = options?.key;
  const headers =
    options?.headers && (isUint8Array(options.headers) ? options.headers : encodeHeaders(options.headers));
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
  return {
    seq: 0,
    time: 0,
    subject,
    size: logicalSize(plain ? subject.length : Buffer.byteLength(subject), keyBytes, headerBytes, dataBytes),
    tombstone: data === null,
    key,
    ttlMs: options?.ttlMs,
    batchLastSeq: 0,
    id: options?.id,
    nanos: undefined,
    headerBytes,
    source: headers ?? NO_BYTES,
    start: 0,
    end: headerBytes + dataBytes,
  };
}

function payloadBytes(data: Data): number {
  if (data instanceof Uint8Array || isUint8Array(data)) return data.length;
  if (typeof data === "string") return Buffer.byteLength(data);
  if (data === null) return 0;
  const wayOut = "Pass a string, a Uint8Array, or null for a tombstone; for an object, JSON.stringify it.";
  throw new StoreError("INVALID_ARGUMENT", `A message's data cannot be ${quote(data)}. ${wayOut}`);
}
