// What the holder of a shared store and its clients say to each other, and the limits that both sides keep to.

import type { StreamSettings } from "../../api/config.js";
import type { Message } from "../../api/message.js";
import type { AppendResult } from "../../api/producer.js";
import type { Damage } from "../../api/stream.js";
import type { KnownRemovals, Lease } from "../../local/backend.js";

/** It is raised when a message or a method changes its meaning. The handshake's first two messages never change. */
export const PROTOCOL_VERSION = 2;

export const MessageType = {
  handshake: 0,
  /** From a client: the varints of a `CallId` (0, 0, 0 for none), and then a `Request`. */
  call: 1,
  /** From a client: abort this call's signal. */
  cancel: 2,
  result: 3,
  failure: 4,
  /** The holder gave up a call that waits, because the client had not read its earlier answers. */
  interrupted: 5,
  /** The holder has called a stand-in: the function's index, and its arguments. */
  callback: 6,
  event: 7,
  /** The config of the named stream or of one of its consumers has changed. With no name, any may have. */
  changed: 8,
  /** The holder is still at work on the client's calls. */
  heartbeat: 9,
  /** From a client: a `Renewal`. It has no answer, which a worker that is busy with its job could not read. */
  renewal: 10,
  /** A stream's name, and a `Removal` from a page that the client holds. */
  removed: 11,
  /** A stream's name, and the sequences of the client's deliveries that `delete` or `purge` has removed. */
  deleted: 12,
} as const;

/** The largest batch has 128 MiB of logical bytes, and its options take more than that to encode. */
export const MAX_VALUE_BYTES = 192 * 1024 * 1024;
/** A client sends no more than this ahead of its answers, and a holder runs no more for one client. */
export const WINDOW_CALLS = 4096;
export const WINDOW_BYTES = 16 * 1024 * 1024;
/** The most appends that share a call. Each of them counts against the window. */
export const MAX_RUN_APPENDS = 256;
/** The most followers and fetches that one client may have waiting. */
export const MAX_WAITING_CALLS = 65_536;
/** How long either side bears the other's silence while it waits for something. */
export const TIMEOUT_MS = 30_000;

/**
 * Each method has a kind, which says how it is ordered and what a takeover does to it.
 * - "once" changes messages. It commits with a receipt, from which a repeat is answered.
 * - "barrier" changes something else. It runs alone among its caller's changes, so that repeating it is harmless.
 * - "plain" is simply repeated.
 * - "read" is also simply repeated, but its answer may be large, so only a few run at once.
 * - "waiting" may wait for ever, and so is outside the window. It is not repeated: its caller knows how to go on.
 */
export const METHODS = {
  "store.stream": "plain",
  "store.configure": "barrier",
  "store.find": "plain",
  "store.streamNames": "plain",
  "store.deleteStream": "barrier",
  "store.usage": "read",
  "store.stats": "plain",
  "store.saveKey": "barrier",
  // A client that has connected again sends this after its leases.
  "store.leasesResumed": "plain",
  "store.flush": "plain",
  "store.stopWriteBehind": "plain",
  "store.pauseWrites": "plain",
  "store.endRead": "plain",
  "store.leave": "waiting",
  "stream.describe": "plain",
  "stream.update": "barrier",
  "stream.append": "once",
  "stream.appendEach": "once",
  "stream.appendBatch": "once",
  "stream.delete": "once",
  "stream.purge": "once",
  "stream.restore": "barrier",
  // This raises a producer's epoch. Names are sent as they stand, so they cannot change within a version.
  "stream.claim": "barrier",
  "stream.flush": "plain",
  "stream.get": "read",
  "stream.last": "read",
  "stream.subjects": "read",
  "stream.page": "read",
  "stream.follow": "waiting",
  "stream.state": "plain",
  "stream.usage": "read",
  "stream.seal": "plain",
  "stream.compact": "plain",
  "stream.reclaim": "plain",
  "stream.recompress": "plain",
  "stream.verify": "plain",
  "stream.repair": "plain",
  "stream.consumer": "barrier",
  "stream.redrive": "plain",
  "stream.consumerNames": "plain",
  "stream.deleteConsumer": "barrier",
  "stream.schedule": "barrier",
  "stream.unschedule": "barrier",
  "stream.schedules": "read",
  "consumer.describe": "plain",
  "consumer.fetch": "waiting",
  "consumer.next": "waiting",
  "consumer.changed": "waiting",
  "consumer.endLoops": "plain",
  "consumer.state": "plain",
  "consumer.unsettled": "read",
  "consumer.retry": "barrier",
  "consumer.reset": "barrier",
  "consumer.reply": "plain",
  "consumer.resumeLeases": "plain",
  "consumer.abandonLeases": "plain",
} as const;

export type Method = keyof typeof METHODS;
export type MethodKind = (typeof METHODS)[Method];

/** A stream is named with its id, so that a call never reaches another stream that has taken the name. */
export interface StreamAddress {
  readonly name: string;
  readonly id: string;
}

/** The method, the stream's name and id (empty for the store), and the arguments. A consumer's name comes first. */
export type Request = [method: Method, stream: string, id: string, ...args: unknown[]];

export interface StreamDescription extends StreamAddress {
  config: StreamSettings;
}

/** What became of a run of appends: the first of their consecutive sequences, or else the outcome of each. */
export type RunOutcome = number | (number | AppendResult | Error)[];

/** How far a read has come, which is all that another holder needs to judge its gaps as this one would. */
export interface Progress {
  /** The sequence to go on from. */
  next: number;
  known: KnownRemovals | undefined;
}

/** One step of a read. */
export interface Page extends Progress {
  /** With none, the read has ended. */
  messages: Message[];
  /** Whether it is known that no page follows. */
  isLast: boolean;
  /** What the read passed over on its way. */
  damage: Damage[];
  /** The stream's last sequence when the holder began the read. */
  startedAt: number;
  /** From this time on, a message may have expired, and the rest of the page must be read again. */
  currentUntil: number;
}

/** Every message below the floor has gone, and so have these runs of sequences. */
export interface Removal {
  floor: number;
  runs: [first: number, last: number][];
}

/** A delivery on its way to a client. */
export type Fetched = [message: Message & { deliveryCount: number }, lease: Lease];

/** The worker may call `working` for `slackMs` more without sending another, so the lease lasts that much longer. */
export type Renewal = [streamId: string, consumer: string, lease: Lease, slackMs: number];

export const REPLIES = ["ack", "nak", "release", "term"] as const;
export type Reply = (typeof REPLIES)[number];

/** The outcome of a waiting call that was cut short by a takeover or by back-pressure. Its caller makes it again. */
export const INTERRUPTED = Symbol("interrupted");
