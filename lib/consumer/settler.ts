import { Coalescer } from "../util/coalescer.js";
import { report } from "./background.js";
import { type Parts, unblock } from "./parts.js";
import type { Pending } from "./state/ack-state.js";

/** Ends messages' business with a consumer, durably, and removes those that the stream's retention lets go. */
export class Settler {
  readonly #parts: Parts;
  readonly #removals: Coalescer;
  #finishedJobs: number[] = [];
  /** Acked in an interest stream, with their subjects where known. */
  #released = new Map<number, string | undefined>();
  #mayHoldRemoved = true;
  #givenUpLimit = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#removals = new Coalescer(
      () => this.#remove(),
      () => parts.host.clock.nextTurn(),
    );
  }

  /** Resolves when the message will never be delivered again. Calls made together get the same promise. */
  settle(seq: number, subject: string | undefined): Promise<void> {
    const { host, ackState, recorder, timetable } = this.#parts;
    const retention = host.retention();
    if (retention === "workqueue") {
      // The removal is the ack: a pending message that is gone counts as settled, so one sync is enough.
      const removal = this.#removals.next();
      this.#finishedJobs.push(seq);
      const entry = ackState.pending.get(seq);
      if (entry) {
        timetable.delete(entry);
        entry.leaving = removal;
      }
      return removal;
    }
    this.#forget(seq);
    if (retention === "limits") return recorder.sync();
    this.#released.set(seq, subject);
    return this.#removals.next();
  }

  /** As `settle`, for a consumer without acks, where nobody waits for it. */
  settleSoon(seq: number, subject: string): void {
    if (this.#parts.host.retention() === "limits") this.drop(seq);
    else void this.settle(seq, subject);
  }

  /** Stops delivering a message that was never acked, and leaves it in the stream. */
  async giveUp(seq: number): Promise<void> {
    const { host, ackState, recorder } = this.#parts;
    this.#forget(seq);
    if (host.retention() === "interest") ackState.giveUp(seq);
    if (ackState.givenUp.size > this.#givenUpLimit) {
      this.#givenUpLimit = 2 * ackState.givenUp.size;
      await this.#forgetRemovedAmong([...ackState.givenUp]);
    }
    await recorder.sync();
  }

  /** Puts a message that failed to leave back under a lease, at whose end it is dealt with again. */
  stay(entry: Pending, forMs: number): void {
    const { ackState, timetable } = this.#parts;
    entry.leaving = undefined;
    if (ackState.pending.get(entry.seq) === entry) timetable.lease(entry, timetable.now() + forMs);
  }

  noteRemoval(): void {
    this.#mayHoldRemoved = true;
  }

  /** Settles pending messages that the stream no longer has. False if none can have gone since the last call. */
  async forgetRemoved(): Promise<boolean> {
    if (!this.#mayHoldRemoved) return false;
    this.#mayHoldRemoved = false;
    try {
      await this.#forgetRemovedAmong([...this.#parts.ackState.pending.keys()]);
    } catch (error) {
      this.#mayHoldRemoved = true;
      throw error;
    }
    return true;
  }

  /** Settles a message in memory, for the journal to hear of soon. */
  drop(seq: number): void {
    this.#forget(seq);
    this.#parts.recorder.soon();
  }

  /** Resolves when every removal asked for so far has ended. */
  idle(): Promise<unknown> {
    return this.#removals.idle();
  }

  #forget(seq: number): void {
    const { ackState, timetable } = this.#parts;
    const entry = ackState.pending.get(seq);
    if (entry) timetable.delete(entry);
    ackState.settle(seq);
    unblock(this.#parts);
  }

  async #forgetRemovedAmong(seqs: number[]): Promise<void> {
    if (seqs.length === 0) return;
    const living = new Set(await this.#parts.host.living(seqs));
    for (const seq of seqs) if (!living.has(seq)) this.drop(seq);
  }

  async #remove(): Promise<void> {
    if (this.#finishedJobs.length > 0) await this.#removeJobs();
    if (this.#released.size === 0) return;
    const synced = this.#parts.recorder.sync();
    await this.#removeUnneeded();
    await synced;
  }

  async #removeJobs(): Promise<void> {
    const { host, ackState } = this.#parts;
    const seqs = this.#finishedJobs;
    this.#finishedJobs = [];
    try {
      await host.remove(seqs);
    } catch (error) {
      for (const seq of seqs) {
        const entry = ackState.pending.get(seq);
        if (entry) this.stay(entry, ackState.settings.ackWaitMs);
      }
      report(host, error);
      throw error;
    }
    for (const seq of seqs) this.drop(seq);
  }

  /** The acks stand if this fails, and the next ack or opening of the stream tries again. */
  async #removeUnneeded(): Promise<void> {
    const { host, isNeeded } = this.#parts;
    const released = this.#released;
    this.#released = new Map();
    try {
      for (const [seq, subject] of released) {
        if (subject === undefined) released.set(seq, (await host.get(seq))?.subject);
      }
      const unneeded: number[] = [];
      for (const [seq, subject] of released) if (subject !== undefined && !isNeeded(seq, subject)) unneeded.push(seq);
      if (unneeded.length > 0 && host.retention() === "interest") await host.remove(unneeded);
    } catch (error) {
      for (const [seq, subject] of released) this.#released.set(seq, subject);
      report(host, error);
    }
  }
}
