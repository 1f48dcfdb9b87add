// What the application did to one stream and what it was told. An answer that is missing never came.

import type { StreamConfig } from "../../../lib/api/config.js";
import type { Unsettled } from "../../../lib/api/consumer.js";
import type { Message, NewMessage } from "../../../lib/api/message.js";
import type { BatchOptions } from "../../../lib/api/producer.js";
import type { PurgeOptions, StreamState } from "../../../lib/api/stream.js";

export type Sent = NewMessage & { data: string | null };

export interface AppendEvent {
  type: "append";
  messages: Sent[];
  options: BatchOptions;
  /** Whether the answer came before the sync. */
  interval: boolean;
  /** Whether the clock may jump ahead between the answer and the write, which is when limits are applied. */
  mayMeetJump?: boolean;
  answer?: { firstSeq: number; duplicate: boolean };
  /** The code of the rejection. */
  refusal?: string;
  /** A takeover came before its answer. */
  wasRepeated?: boolean;
}

export interface RemoveEvent {
  type: "remove";
  what: PurgeOptions & { seq?: number };
  done?: boolean;
  /** Missing too when the call was repeated after a failure. */
  count?: number;
}

export interface FetchEvent {
  type: "fetch";
  consumer: string;
  deliveries?: (Message & { deliveryCount: number })[];
  /** Every lease had run out, and more were asked for than there are. */
  exhaustive: boolean;
  /** It was aborted, and has had the time to hand back what was on its way. */
  aborted?: boolean;
}

export interface ReplyEvent {
  type: "ack" | "term" | "release";
  consumer: string;
  seq: number;
  done?: boolean;
  troubled: boolean;
}

export interface ConsumerRules {
  subjects: string;
  ack: "explicit" | "all";
  ordered?: boolean;
  maxDeliver?: number;
  keepsExhausted?: boolean;
}

export interface RetryEvent {
  type: "retry";
  consumer: string;
  seq: number;
  isRetried?: boolean;
}

export interface ListedEvent {
  type: "listed";
  consumer: string;
  jobs: Unsettled[];
}

export type Action =
  | AppendEvent
  | RemoveEvent
  | FetchEvent
  | { type: "configure"; config: StreamConfig; done?: boolean }
  | { type: "deleteStream"; done?: boolean }
  | { type: "openConsumer"; consumer: string; rules: ConsumerRules; done?: boolean }
  | { type: "deleteConsumer"; consumer: string; done?: boolean }
  | { type: "pause"; consumer: string; paused: boolean; done?: boolean }
  | RetryEvent
  | ListedEvent
  | ReplyEvent
  | { type: "flushed" | "compacted" | "timePassed" | "restart" };

export type Event = Action & { now: number };

/** All that a stream shows. */
export interface Observation {
  config: StreamConfig;
  state: StreamState;
  messages: Message[];
  consumerNames: string[];
}

/** Names a consumer's dead letter of a message. Every message has its own number, in a header or in its mark. */
export function letterOf(consumer: string, data: string | null, headers: Message["headers"]) {
  return `${consumer} ${headers?.Number ?? /\d+/.exec(data ?? "")}`;
}

/** The store did something that it promises never to do. */
export class Violation extends Error {
  override readonly name = "Violation";
}

/** Says where a violation was found. */
export function within(place: string, judge: () => void) {
  try {
    judge();
  } catch (error) {
    throw error instanceof Violation ? new Violation(`${place}: ${error.message}`) : error;
  }
}

export function demand(condition: unknown, complaint: () => string): asserts condition {
  if (!condition) throw new Violation(complaint());
}
