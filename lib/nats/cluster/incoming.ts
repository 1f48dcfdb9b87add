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

export function toMessage({ seq, subject, timestamp, data, wire }: Incoming): Message {
  if (!wire) return new StoredMessage(seq, subject, timestamp, data, false, seq);
  const { tombstone, batchRest, ...options } = unwrap(wire);
  return Object.assign(new StoredMessage(seq, subject, timestamp, data, tombstone, seq + batchRest), options);
}
