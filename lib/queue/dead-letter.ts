// The form of a dead letter: a copy of a failed message, with headers that say where it failed and why.

import { createHash } from "node:crypto";
import type { Message, NewMessage } from "../api/message.js";
import { printable } from "../message/errors.js";
import { isName } from "../message/names.js";

export const MAX_REASON_LENGTH = 1024;
const STREAM_HEADER = "Dead-Letter-Stream";
const SEQ_HEADER = "Dead-Letter-Seq";
const CONSUMER_HEADER = "Dead-Letter-Consumer";
/** A message that `redrive` had to append anew is only for the consumer that this header names, as `STREAM/CONSUMER`. */
const FOR_HEADER = "Dead-Letter-For";
const HEADER_PREFIX = "Dead-Letter-";

/** Says which consumer gave up on a message, and why. */
export interface DeadLetterCause {
  stream: string;
  consumer: string;
  /** Differs between this consumer and any other that has had, or will have, the same name and stream name. */
  consumerId: string;
  /** Differs each time that the consumer is given the message anew. */
  round?: number;
  deliveries: number;
  reason: string;
}

export function deadLetterOf(message: Message, cause: DeadLetterCause): NewMessage {
  return {
    ...contentOf(message),
    // A crash between the copy and the ack repeats the copy. The id is the same each time, so the repeat is a
    // duplicate.
    id: shortHash(`${cause.consumerId} ${message.seq}${cause.round ? ` ${cause.round}` : ""}`),
    headers: {
      ...message.headers,
      [STREAM_HEADER]: cause.stream,
      [SEQ_HEADER]: String(message.seq),
      [CONSUMER_HEADER]: cause.consumer,
      "Dead-Letter-Deliveries": String(cause.deliveries),
      // The trip through UTF-8 replaces lone surrogates, which no header may hold.
      "Dead-Letter-Reason": printable(Buffer.from(cause.reason.slice(0, MAX_REASON_LENGTH)).toString()),
    },
  };
}

/** Returns where a dead letter came from, or undefined if the message is no dead letter. */
export function originOf({ headers = {} }: Message): { stream: string; seq?: number; consumer?: string } | undefined {
  const [stream, consumer] = [headers[STREAM_HEADER], headers[CONSUMER_HEADER]].map((name) =>
    typeof name === "string" && isName(name) ? name : undefined,
  );
  const seq = Number(headers[SEQ_HEADER]);
  return stream === undefined
    ? undefined
    : { stream, consumer, seq: Number.isSafeInteger(seq) && seq > 0 ? seq : undefined };
}

/** Returns the message that a dead letter is a copy of, marked as being for one consumer if that is given. */
export function originalOf(letter: Message, consumer?: string): NewMessage {
  const headers = Object.entries(letter.headers ?? {}).filter(([name]) => !name.startsWith(HEADER_PREFIX));
  if (consumer !== undefined) headers.push([FOR_HEADER, `${letter.headers?.[STREAM_HEADER]}/${consumer}`]);
  return { ...contentOf(letter), headers: Object.fromEntries(headers) };
}

/** A sequence alone does not tell, since the stream may have been deleted and made again. */
export function isCopyOf(letter: Message, message: Message): boolean {
  return (
    letter.subject === message.subject && letter.key === message.key && Buffer.compare(letter.data, message.data) === 0
  );
}

/** Whether a message was redriven for another consumer. A copy that was passed on to another stream is for anyone. */
export function isForAnother({ headers }: Pick<Message, "headers">, stream: string, consumer: string): boolean {
  const target = headers?.[FOR_HEADER];
  return typeof target === "string" && target.startsWith(`${stream}/`) && target !== `${stream}/${consumer}`;
}

export function shortHash(text: string): string {
  return createHash("sha256").update(text).digest("base64url").slice(0, 22);
}

function contentOf({ subject, tombstone, data, key }: Message): NewMessage {
  return { subject, data: tombstone ? null : data, key };
}
