import type { Message } from "./message.js";

/** A consumer's settings. A field left out keeps its value; null puts it back to its default. */
export interface ConsumerConfig {
  subjects?: string | string[] | null;
  /** Where it starts. Fixed at creation. Default `"all"`. */
  deliver?: "all" | "new" | "last" | "lastPerSubject" | { from: number } | { since: number | Date };
  /** Fixed at creation. Default `"explicit"`. */
  ack?: "explicit" | "all" | "none";
  /** The lease on a delivery. Default 30,000. */
  ackWaitMs?: number | null;
  /** The wait after each nak or expired lease; the last repeats. */
  backoffMs?: number[] | null;
  /** Deliveries of one message, the first included. Default: no limit. */
  maxDeliver?: number | null;
  /** Default 1,000. */
  maxAckPending?: number | null;
  /** A stream that gets a durable copy on `term` or the last failed delivery. */
  deadLetter?: string | null;
}

/** How far a consumer has come. */
export interface ConsumerState {
  /** The highest sequence delivered. */
  delivered: number;
  /** Every message up to this sequence is settled. */
  ackFloor: number;
  /** Messages delivered and not yet settled. */
  ackPending: number;
  /** Matching messages not yet delivered. */
  pending: number;
}

/** A named place in a stream that survives restarts. Delivery is at least once. */
export interface Consumer {
  /** Up to `max` (100) deliveries, waiting up to `waitMs` (0) for the first. */
  fetch(options?: { max?: number; waitMs?: number; signal?: AbortSignal }): Promise<Delivery[]>;
  /** Deliveries without end. Several loops may share one consumer. */
  consume(options?: { signal?: AbortSignal }): AsyncIterable<Delivery>;
  state(): Promise<ConsumerState>;
}

/** A message handed to a consumer. */
export interface Delivery extends Message {
  /** Counts deliveries that ended in a crash too. */
  deliveryCount: number;
  /** Once it resolves, the message is never delivered again. */
  ack(): Promise<void>;
  /** Asks for another delivery. */
  nak(delayMs?: number): Promise<void>;
  /** Gives the message up for good. */
  term(reason?: string): Promise<void>;
  /** Renews the lease. */
  working(): void;
}
