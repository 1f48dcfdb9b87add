// Turns the arguments of a producer's `send` into a message that can safely wait in the producer's buffer.

import type { Data, MessageOptions, NewMessage } from "../api/message.js";
import { StoreError } from "../message/errors.js";
import { checkOptions, type Rules, rule, text } from "../message/options.js";
import { Deferred, type Send } from "./batch.js";

type SendOptions = MessageOptions & { cursor?: string };

/** The message, its copied payload and its promise, with the handlers that an application attaches to that. */
const SEND_HEAP_BYTES = 640;
const HEADERS_HEAP_BYTES = 256;

const LEFT_TO_THE_STREAM = rule("anything", () => true);
const RULES: Rules<SendOptions> = {
  key: LEFT_TO_THE_STREAM,
  headers: LEFT_TO_THE_STREAM,
  id: LEFT_TO_THE_STREAM,
  ttlMs: LEFT_TO_THE_STREAM,
  rollup: LEFT_TO_THE_STREAM,
  delayMs: LEFT_TO_THE_STREAM,
  deliverAt: LEFT_TO_THE_STREAM,
  cursor: text(0, 64 * 1024),
};

/** Checks the arguments of `send`, and copies whatever the caller could change while the message waits. */
export function prepareSend(
  stream: { checkMessage(message: NewMessage): number },
  named: boolean,
  subject: string,
  data: Data,
  options: SendOptions | undefined,
): Send {
  let message: NewMessage = { subject, data };
  if (options !== undefined) {
    checkOptions(options, RULES, "the options of send");
    const { cursor, ...rest } = options;
    if (cursor !== undefined && !named) {
      throw new StoreError("INVALID_ARGUMENT", "Only a named producer keeps a cursor. Pass an id to producer().");
    }
    message = { subject, data, ...rest };
  }
  const bytes = stream.checkMessage(message);
  if (data !== null && typeof data !== "string") message.data = Buffer.from(data);
  if (message.deliverAt !== undefined) message.deliverAt = Number(message.deliverAt);
  if (message.headers) {
    const entries = Object.entries(message.headers);
    message.headers = Object.fromEntries(entries.map(([name, value]) => [name, value.slice()]));
  }
  const cursor = options?.cursor;
  // Bytes are copied to memory outside the heap. Text stays in it, where a character may take two bytes.
  const textBytes = bytes - (typeof data === "string" ? 0 : (data?.length ?? 0));
  const characters = textBytes + (message.id?.length ?? 0) + (cursor?.length ?? 0);
  const heapBytes = SEND_HEAP_BYTES + (message.headers ? HEADERS_HEAP_BYTES : 0) + 2 * characters;
  return { message, bytes, heapBytes, cursor, result: new Deferred() };
}
