import type { NewMessage } from "../api/message.js";
import type { AppendResult, BatchResult } from "../api/producer.js";
import type { CancelTimer } from "../disk/clock.js";
import { StoreError } from "../message/errors.js";

/** A promise, and the means to settle it. */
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
  cursor: string | undefined;
  result: Deferred<AppendResult>;
}

/** The delivery timeout of a batch, shared by the parts that it is split into. */
export interface Deadline {
  passed: boolean;
  cancel: CancelTimer;
}

/** Sends that travel together, and how far they have come. */
export class Batch {
  sends: Send[] = [];
  bytes = 0;
  readonly deadline: Deadline;
  /** `"held"`: it failed behind an unanswered batch, and goes again when that one does or is answered. */
  phase: "queued" | "flying" | "held" | "backing off" = "queued";
  /** The number of its first message in the epoch, from its first request on. */
  sequence: number | undefined;
  /** The front of a split batch. Nothing is sent behind it, which keeps the rest within the stream's memory. */
  isFront = false;
  /** Some request went unanswered, so it may be stored whatever later ones say. */
  inDoubt = false;
  retries = 0;
  lastError: StoreError | undefined;
  outcome: BatchResult | StoreError | undefined;
  /** Ends the wait for an answer, or the backoff. */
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

  /** Tells each sender the outcome. `reported`: a failure reaches the application by another way too. */
  settle(outcome: BatchResult | StoreError, reported: boolean): void {
    if (outcome instanceof StoreError) {
      for (const { result } of this.sends) {
        if (reported) result.promise.catch(() => {});
        result.reject(outcome);
      }
      return;
    }
    // The stream calls our own retry a duplicate, but to the sender that message is new.
    const duplicate = outcome.duplicate && !this.inDoubt;
    this.sends.forEach(({ result }, index) => {
      result.resolve(outcome.results?.[index] ?? { seq: outcome.firstSeq + index, duplicate });
    });
  }
}
