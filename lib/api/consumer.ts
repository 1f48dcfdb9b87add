import type { Message } from "./message.js";

/** A consumer's settings. A field left out keeps its value; null puts it back to its default. */
export interface ConsumerConfig {
  subjects?: string | string[] | null | undefined;
  /** Where it starts. Fixed at creation. Default `"all"`. */
  deliver?: "all" | "new" | "last" | "lastPerSubject" | { from: number } | { since: number | Date } | undefined;
  /** Fixed at creation. Default `"explicit"`. */
  ack?: "explicit" | "all" | "none" | undefined;
  /** The lease on a delivery. Default 30,000. */
  ackWaitMs?: number | null | undefined;
  /** The wait after each nak or expired lease; the last repeats. Without it, `work` waits from 1 s up to 10 minutes. */
  backoffMs?: number[] | null | undefined;
  /** Deliveries of one message, the first included. Default: no limit. */
  maxDeliver?: number | null | undefined;
  /** Default 1,000. Messages in backoff do not count. */
  maxAckPending?: number | null | undefined;
  /** A stream that gets a durable copy on `term` or the last failed delivery. */
  deadLetter?: string | null | undefined;
  /** At most one unsettled delivery for each pair of subject and key, in order of sequence. Needs explicit acks. */
  ordered?: boolean | null | undefined;
  /** Nothing is handed out. Deliveries that are out can still be answered. */
  paused?: boolean | null | undefined;
}

/** A consumer's config with its defaults filled in. A field that has no default is absent unless it was set. */
export interface ConsumerSettings {
  subjects?: string[];
  deliver: "all" | "new" | "last" | "lastPerSubject" | { from: number } | { since: number };
  ack: "explicit" | "all" | "none";
  ackWaitMs: number;
  backoffMs?: number[];
  maxDeliver?: number;
  maxAckPending: number;
  deadLetter?: string;
  ordered?: boolean;
  paused?: boolean;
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
  /** Of `pending`: not due yet. */
  delayed: number;
  /** Of `ackPending`: waiting out a backoff. */
  retrying: number;
  /** Messages still in the stream that ran out of deliveries, with no dead-letter stream to go to. */
  exhausted: number;
  /** Matches that limits or expiry removed before they were settled. Survives restarts. */
  dropped: number;
  /** The timestamp of the oldest match that is due and unsettled. */
  oldestTime?: number;
}

/** A message that a consumer has not settled. */
export interface Unsettled {
  seq: number;
  subject: string;
  key?: string;
  state: "leased" | "retrying" | "delayed" | "exhausted";
  deliveryCount: number;
  /** When the lease or the wait ends. */
  dueAt?: number;
  /** The last failure, while the writer remembers it. */
  reason?: string;
}

/** Does one job. Its signal aborts when the work is to stop, the time is up, or the job is deleted. */
export type WorkHandler = (delivery: Delivery, signal: AbortSignal) => unknown;

/** Options of `work`. */
export interface WorkOptions {
  /** How many handlers may run at once. Default 1. */
  concurrency?: number | undefined;
  signal?: AbortSignal | undefined;
  /** After this long, the handler's signal aborts, and the run counts as failed once the handler has ended. */
  timeoutMs?: number | undefined;
  /** After `signal` aborts, running handlers get this long before their own signal aborts. Default 0. */
  graceMs?: number | undefined;
  /** Hears of what a handler throws, and of a reply that could not be stored. */
  onError?: ((error: unknown, delivery: Delivery) => void) | undefined;
}

/** Options of `nak`. */
export interface NakOptions {
  /** The wait before the next delivery, in place of the backoff. */
  delayMs?: number | undefined;
  /** The last reason given goes into the dead letter. */
  reason?: string | undefined;
}

/** A named place in a stream that survives restarts. Delivery is at least once. */
export interface Consumer {
  readonly name: string;
  /** The settings in force, with their defaults filled in. */
  readonly config: Readonly<ConsumerSettings>;
  /** Up to `max` (100) deliveries. Waits up to `waitMs` (0) for the first, and then up to `lingerMs` (0) for `max`. */
  fetch(options?: {
    max?: number | undefined;
    waitMs?: number | undefined;
    lingerMs?: number | undefined;
    signal?: AbortSignal | undefined;
  }): Promise<Delivery[]>;
  /** Deliveries without end. Several loops may share one consumer. */
  consume(options?: { signal?: AbortSignal | undefined }): AsyncIterable<Delivery>;
  /**
   * Runs `handler` on up to `concurrency` (1) deliveries at once, and renews their leases. A return acks, and a throw
   * naks with the error as the reason, unless the handler has replied. After an abort a throw releases the job, and
   * `work` resolves when the running handlers have ended and their replies are stored.
   */
  work(handler: WorkHandler, options?: WorkOptions): Promise<void>;
  /** Resolves when every match that is due has been settled or exhausted. */
  drained(options?: { signal?: AbortSignal | undefined }): Promise<void>;
  /** Forgets its progress, and starts again from `deliver`, or else from where its config says. */
  reset(deliver?: ConsumerConfig["deliver"]): Promise<void>;
  state(): Promise<ConsumerState>;
  /** What is leased, waiting or exhausted, by sequence. It takes no lease, and works in a read-only store. */
  unsettled(options?: { state?: Unsettled["state"] | undefined; limit?: number | undefined }): AsyncIterable<Unsettled>;
  /** Makes a delayed, retrying or exhausted message due now; an exhausted one gets its deliveries back. False for any other. */
  retry(seq: number): Promise<boolean>;
}

/** A message handed to a consumer. */
export interface Delivery extends Message {
  /** Counts deliveries that ended in a crash too. */
  deliveryCount: number;
  /** Once it resolves, the message is never delivered again. */
  ack(): Promise<void>;
  /** Asks for another delivery. A number stands for `delayMs`. */
  nak(options?: number | NakOptions): Promise<void>;
  /** Hands the message back. This delivery does not count toward `maxDeliver`, and no backoff follows. */
  release(options?: { delayMs?: number | undefined }): Promise<void>;
  /** Gives the message up for good. */
  term(reason?: string): Promise<void>;
  /** Renews the lease. */
  working(): void;
}
