import type { Headers, Message } from "../../api/message.js";
import { StoredMessage } from "../../message/message.js";
import { unwrap } from "../envelope.js";

/** A message as JetStream hands it over. */
export interface Incoming {
  seq: number;
  subject: string;
  timestamp: number;
  data: Uint8Array;
  wire: Headers | undefined;
}

export function toMessage({ seq, subject, timestamp, data: bytes, wire }: Incoming): Message {
  // A plain view, as a local stream gives, where the client has a Buffer.
  const data = new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
  if (!wire) return new StoredMessage(seq, subject, timestamp, data, false, seq);
  const { tombstone, batchRest, ...options } = unwrap(wire);
  return Object.assign(new StoredMessage(seq, subject, timestamp, data, tombstone, seq + batchRest), options);
}
