// The interface through which consumers use their stream, and report failures to the application.

import type { Message, NewMessage } from "../api/message.js";
import type { StoreEvent } from "../api/store.js";
import type { StreamState } from "../api/stream.js";
import type { Entry } from "../block/columns/row.js";
import type { Clock } from "../disk/clock.js";
import type { Change } from "../log/log.js";
import { asStoreError } from "../message/errors.js";
import type { SubjectFilter } from "../message/subjects.js";
import type { SeqBitmap } from "../util/seq-bitmap.js";
import type { Journals } from "./state/journal.js";

/** The messages that one commit removed. */
export type Removal = NonNullable<Change["removal"]>;

/** Hears what has become of each of a set of messages. */
export interface EachVisitor {
  live?(entry: Entry): void;
  gone?(seq: number): void;
  /** The message lies in a damaged part of a block, which is not the same as having been removed. */
  unreadable?(seq: number): void;
  /** Is asked before each message whether to stop. */
  isDone?(): boolean;
}

/** The stream as its consumers see it. All that it reports is durable, so no consumer is ever ahead of the log. */
export interface ConsumerHost {
  readonly streamName: string;
  readonly streamId: string;
  readonly readOnly: boolean;
  readonly clock: Clock;
  /** Each consumer has one journal, a checksummed append-only file that is encrypted if the store is. */
  readonly journals: Journals;
  retention(): "limits" | "interest" | "workqueue";
  /** Returns the size past which a journal is started afresh from a snapshot, unless the snapshot is about as large. */
  journalBudget(): number;
  emit(event: StoreEvent): void;

  /** Resolves once every append admitted so far has been committed or refused. */
  flush(): Promise<void>;
  state(): Promise<StreamState>;
  /** Returns the sequence of the newest message that has been committed. */
  lastSeq(): number;
  get(seq: number): Promise<Message | undefined>;
  /**
   * Returns up to `limit` matching messages at or after `from`, or fewer once they pass a few MiB, and the sequence
   * to go on from. If it returns no messages, nothing matches below `next`, which is then the end of the stream.
   * None of the messages expires before `expiresAt`. It throws `CORRUPT` at damage.
   */
  scan(
    from: number,
    filter: SubjectFilter | undefined,
    limit: number,
    to?: number,
  ): Promise<{ messages: Message[]; next: number; expiresAt: number }>;
  /**
   * Removes expired messages, and then visits the live ones from `from` to `to` without their payloads, until `visit`
   * returns false. It passes over damage, unless `refuseDamage` has it throw `CORRUPT`.
   */
  visit(
    range: {
      from: number;
      to: number;
      filter?: SubjectFilter;
      key?: string;
      reverse?: boolean;
      refuseDamage?: boolean;
    },
    visit: (entry: Entry) => boolean,
  ): Promise<void>;
  /**
   * Tells `visit` when each live match at or after `from` is due, or 0 if it has no delay, until `visit` returns false.
   * It builds no messages, visits only what is already durable, and stops quietly at damage.
   */
  visitDueTimes(
    from: number,
    filter: SubjectFilter | undefined,
    visit: (seq: number, dueAt: number) => boolean,
  ): Promise<void>;
  /** Looks up the members of a set in ascending order, without their payloads. The set may change meanwhile. */
  visitEach(seqs: SeqBitmap, visitor: EachVisitor): Promise<void>;
  /** Returns the time at which `ttlMs` or `maxAgeMs` takes a message, or Infinity. */
  expiryOf(entry: Entry): number;
  /** Removes the messages that have expired. */
  expire(): Promise<void>;
  /** Resolves once every removal that `watchRemovals` has told of is durable. */
  syncRemovals(): Promise<void>;
  /** Counts the messages that limits or expiry removed before the consumer with this id had settled them. */
  dropped(consumerId: string): number;
  /** Counts the live matching messages at or after `from` that are not due at this time. */
  countDelayed(from: number, filter: SubjectFilter | undefined, now: number): Promise<number>;
  /** Counts the live matching messages at or after `from`. */
  count(from: number, filter: SubjectFilter | undefined): Promise<number>;
  /** Returns the first sequence stamped at or after this time, or `lastSeq + 1` if there is none. */
  firstSeqSince(time: number): Promise<number>;
  /** Removes messages, durably in every sync mode. Calls made together share a sync. */
  remove(seqs: number[]): Promise<void>;
  /** Appends durably to another stream of the store, which is created if need be. */
  appendTo(stream: string, message: NewMessage): Promise<void>;
  /**
   * Calls the listener after each commit that appends a match, until the function returned is called. Meanwhile a
   * `scan` with the same filter object passes over the other appends without reading them.
   */
  watchAppends(filter: SubjectFilter | undefined, listener: () => void): () => void;
  /** Calls the listener after each commit that removes messages. Returns a function that stops the calls. */
  watchRemovals(listener: (removal: Removal) => void): () => void;
}

/** Tells the application of a failure that it may not be awaiting. */
export function report(host: ConsumerHost, error: unknown): void {
  host.emit({ type: "error", stream: host.streamName, error: asStoreError(error, "keeping a consumer's state") });
}
