// One transaction of the commit queue, with the calls that wait for it and the frame that it is filling.

import type { Compression } from "../../codec/index.js";
import type { Transaction } from "../../log/write/transaction.js";
import type { StreamContext } from "../context.js";
import type { Admission } from "./admission.js";
import type { AppendRequest } from "./request.js";

// Frames are kept small because damage costs a whole frame, and a read from the active block decodes a whole frame.
export const FRAME_BYTES = 64 * 1024;
// This covers a frame's envelope, header and removal record, with room to spare.
const FRAME_OVERHEAD_BYTES = 128;

export interface Waiter {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * The calls that share one write. They are all of one kind, because they fail together:
 * - "awaited" appends are answered after the write, and refused if it fails;
 * - "writeBehind" appends (interval sync only) were answered at once, so the write is tried until it succeeds;
 * - "control" transactions add no messages but expiry markers. They are always synced, and may use the reserve.
 */
export class CommitGroup {
  readonly kind: "awaited" | "writeBehind" | "control";
  readonly transaction: Transaction;
  /** An upper bound on what its appends add to the file. */
  fileBytes = FRAME_OVERHEAD_BYTES;
  /** The group's frames are final, so it takes no more calls. */
  closed = false;
  readonly #stream: StreamContext;
  readonly #admission: Admission;
  readonly #waiters: Waiter[] = [];
  readonly #results: unknown[] = [];
  #frameBytes = 0;
  #frameCodec: Compression = "none";

  constructor(kind: CommitGroup["kind"], transaction: Transaction, stream: StreamContext, admission: Admission) {
    this.kind = kind;
    this.transaction = transaction;
    this.#stream = stream;
    this.#admission = admission;
  }

  get isShared(): boolean {
    return this.#waiters.length > 1;
  }

  frameHasRoomFor(request: AppendRequest, codec: Compression): boolean {
    return (
      this.#frameBytes === 0 || (codec === this.#frameCodec && this.#frameBytes + request.fileBytes <= FRAME_BYTES)
    );
  }

  count(request: AppendRequest, codec: Compression): void {
    this.#frameCodec = codec;
    this.#frameBytes += request.fileBytes;
    this.fileBytes += request.fileBytes;
  }

  /** Ends the current frame. The removals that its appends cause go into the same frame, so they are atomic with them. */
  async cutFrame(): Promise<void> {
    if (this.transaction.pendingRemovals) await this.transaction.pendingRemovals();
    const { log, policies } = this.#stream;
    const now = log.env.clock.now();
    if (this.kind !== "control" && this.#admission.owesRemovals(this.transaction, now)) {
      await this.#admission.enforce(this.transaction, now).catch((error) => {
        if (this.kind !== "writeBehind") throw error;
        log.report(error, "applying the stream's limits");
      });
    }
    const { compression, level } = policies.compression;
    this.transaction.cutFrame(this.#frameCodec, compression === this.#frameCodec ? level : undefined);
    this.#frameBytes = 0;
    this.fileBytes += FRAME_OVERHEAD_BYTES;
  }

  /** Answers a write-behind append at once, and any other call when the group has been committed. */
  answer(waiter: Waiter, result: unknown): void {
    if (this.kind === "writeBehind") waiter.resolve(result);
    else {
      this.#waiters.push(waiter);
      this.#results.push(result);
    }
  }

  succeed(): void {
    for (let at = 0; at < this.#waiters.length; at++) this.#waiters[at].resolve(this.#results[at]);
  }

  fail(error: unknown): void {
    for (const waiter of this.#waiters) waiter.reject(error);
  }
}
