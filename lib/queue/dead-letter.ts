// The form of a dead letter: a copy of a failed message, with headers that say where it failed and why.

import { createHash } from "node:crypto";
import type { Message, NewMessage } from "../api/message.js";
import { printable } from "../message/errors.js";
import { isName } from "../message/names.js";

export const MAX_REASON_LENGTH = 1024;
const STREAM_HEADER = "Dead-Letter-Stream";
const HEADER_PREFIX = "Dead-Letter-";

/** Says which consumer gave up on a message, and why. */
export interface DeadLetterCause {
  stream: string;
  consumer: string;
  /** Differs between this consumer and any other that has had, or will have, the same name and stream name. */
  consumerId: string;
  deliveries: number;
  reason: string;
}

export function deadLetterOf(message: Message, cause: DeadLetterCause): NewMessage {
  return {
    ...contentOf(message),
    // A crash between the copy and the ack repeats the copy. The id is the same each time, so the repeat is a
    // duplicate.
    id: shortHash(`${cause.consumerId} ${message.seq}`),
    headers: {
      ...message.headers,
      [STREAM_HEADER]: cause.stream,
      "Dead-Letter-Seq": String(message.seq),
      "Dead-Letter-Consumer": cause.consumer,
      "Dead-Letter-Deliveries": String(cause.deliveries),
      // The trip through UTF-8 replaces lone surrogates, which no header may hold.
      "Dead-Letter-Reason": printable(Buffer.from(cause.reason.slice(0, MAX_REASON_LENGTH)).toString()),
    },
  };
}

/** Returns the name of the stream that a dead letter came from, or undefined if the message is no dead letter. */
export function originOf(letter: Message): string | undefined {
  const name = letter.headers?.[STREAM_HEADER];
  return typeof name === "string" && isName(name) ? name : undefined;
}

/** Returns the message that a dead letter is a copy of. */
export function originalOf(letter: Message): NewMessage {
  const headers = Object.entries(letter.headers ?? {}).filter(([name]) => !name.startsWith(HEADER_PREFIX));
  return { ...contentOf(letter), headers: Object.fromEntries(headers) };
}

export function shortHash(text: string): string {
  return createHash("sha256").update(text).digest("base64url").slice(0, 22);
}

function contentOf({ subject, tombstone, data, key }: Message): NewMessage {
  return { subject, data: tombstone ? null : data, key };
}
