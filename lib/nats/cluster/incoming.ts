// Turns what JetStream hands over into a `Message`.

import type { Headers, Message } from "../../api/message.js";
import { StoredMessage } from "../../message/message.js";
import { unwrap } from "../envelope.js";
import { realSubjectOf } from "../schedules.js";

/** A message as JetStream hands it over. */
export interface Incoming {
  seq: number;
  subject: string;
  timestamp: number;
  data: Uint8Array;
  wire: Headers | undefined;
}

/** Puts the client's headers into our form. */
export function wireOf(headers: Iterable<[string, string[]]>): Headers {
  return Object.fromEntries([...headers].map(([name, values]) => [name, values.length === 1 ? values[0] : values]));
}

export function toMessage({ seq, subject: stored, timestamp, data: bytes, wire }: Incoming): Message {
  const subject = realSubjectOf(stored);
  // A plain view, as a local stream gives, where the client has a Buffer.
  const data = new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
  if (!wire) return new StoredMessage(seq, subject, timestamp, data, false, seq);
  const { tombstone, batchRest, ...options } = unwrap(wire);
  return Object.assign(new StoredMessage(seq, subject, timestamp, data, tombstone, seq + batchRest), options);
}
