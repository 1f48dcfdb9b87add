// A producer's batch: the sends that travel to the stream in one request, and the state of their delivery.

import type { NewMessage } from "../api/message.js";
import type { AppendResult, BatchResult } from "../api/producer.js";
import type { CancelTimer } from "../disk/clock.js";
import { StoreError } from "../message/errors.js";

/** A promise, with the functions that resolve and reject it. */
export class Deferred<T> {
  resolve!: (value: T) => void;
  reject!: (error: unknown) => void;
  readonly promise: Promise<T> = new Promise((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

/** One call of `send`. */
export interface Send {
  message: NewMessage;
  bytes: number;
  /** The heap that the send takes while it waits. */
  heapBytes: number;
  cursor: string | undefined;
  result: Deferred<AppendResult>;
}

/** The delivery timeout of a batch, shared by the parts that it is split into. */
export interface Deadline {
  passed: boolean;
  cancel: CancelTimer;
}

/** Sends that are stored together or not at all. */
export class Batch {
  sends: Send[] = [];
  bytes = 0;
  readonly deadline: Deadline;
  /**
   * A batch is "held" if it failed behind an earlier batch that has no answer yet. It is sent again when that earlier
   * batch is sent again or is answered.
   */
  phase: "queued" | "flying" | "held" | "backing off" = "queued";
  /** The producer's sequence number for the batch's first message. It is assigned at the first request of an epoch. */
  sequence: number | undefined;
  /**
   * True for the first half of a split batch. No later batch is sent until this one has finished, so that the batches
   * in flight stay among the few that the stream remembers.
   */
  isFront = false;
  /** True if a request went unanswered, so that the batch may be stored whatever later answers say. */
  inDoubt = false;
  retries = 0;
  lastError: StoreError | undefined;
  outcome: BatchResult | StoreError | undefined;
  /** Cancels the timer that is running for the batch, which is the request's timeout or the backoff. */
  cancelTimer: CancelTimer | undefined;

  constructor(deadline: Deadline) {
    this.deadline = deadline;
  }

  get cursor(): string | undefined {
    return this.sends.findLast((send) => send.cursor !== undefined)?.cursor;
  }

  get mayBeStored(): boolean {
    return this.inDoubt || this.phase === "flying";
  }

  add(send: Send): void {
    this.sends.push(send);
    this.bytes += send.bytes;
  }

  /** Moves the first half into a batch of its own. Every message keeps its number. */
  splitFront(): Batch {
    const front = new Batch(this.deadline);
    for (const send of this.sends.splice(0, this.sends.length >> 1)) front.add(send);
    front.isFront = true;
    front.sequence = this.sequence;
    front.retries = this.retries;
    front.lastError = this.lastError;
    this.bytes -= front.bytes;
    if (this.sequence !== undefined) this.sequence += front.sends.length;
    return front;
  }

  /**
   * Resolves or rejects the promise of each send. If `reported` is true, a failure also reaches the application in
   * another way, so a promise that nobody awaits does not cause an unhandled rejection.
   */
  complete(outcome: BatchResult | StoreError, reported: boolean): void {
    if (outcome instanceof StoreError) {
      for (const { result } of this.sends) {
        if (reported) result.promise.catch(() => {});
        result.reject(outcome);
      }
      return;
    }
    // The stream reports the producer's own retry as a duplicate, but to the application the message is new.
    const duplicate = outcome.duplicate && !this.inDoubt;
    this.sends.forEach(({ result }, index) => {
      result.resolve(outcome.results?.[index] ?? { seq: outcome.firstSeq + index, duplicate });
    });
  }
}
