// Copies a message that a consumer has given up on to the consumer's dead-letter stream.

import { createHash } from "node:crypto";
import { printable } from "../../message/errors.js";
import type { ConsumerHost } from "../host.js";

const MAX_REASON_LENGTH = 1024;

/** Says which consumer gave up on which message, and why. */
export interface DeadLetterReason {
  consumer: string;
  seq: number;
  deliveries: number;
  reason: string;
}

/** Appends a durable copy of a message, unless it was removed, with headers that say where it failed and why. */
export async function copyToDeadLetter(host: ConsumerHost, stream: string, why: DeadLetterReason): Promise<void> {
  const { consumer, seq, deliveries, reason } = why;
  const message = await host.get(seq);
  if (!message) return;
  await host.appendTo(stream, {
    subject: message.subject,
    data: message.tombstone ? null : message.data,
    key: message.key,
    // A crash between the copy and the ack repeats the copy. The id is the same each time, so the repeat is a
    // duplicate.
    id: createHash("sha256").update(`${host.streamId} ${consumer} ${seq}`).digest("base64url").slice(0, 22),
    headers: {
      ...message.headers,
      "Dead-Letter-Stream": host.streamName,
      "Dead-Letter-Seq": String(seq),
      "Dead-Letter-Consumer": consumer,
      "Dead-Letter-Deliveries": String(deliveries),
      // The trip through UTF-8 replaces lone surrogates, which no header may hold.
      "Dead-Letter-Reason": printable(Buffer.from(reason.slice(0, MAX_REASON_LENGTH)).toString()),
    },
  });
}
