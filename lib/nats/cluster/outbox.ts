// The queue of one stream's appends on their way to the server.

import { StoreError } from "../../message/errors.js";

// The server drops what it cannot queue, so only this much is ever unanswered.
const MAX_UNANSWERED = 1024;
const MAX_UNANSWERED_BYTES = 8 * 1024 * 1024;
const MAX_HELD_BYTES = 256 * 1024 * 1024;
/** What an append costs in memory besides its own bytes. */
const BYTES_AN_APPEND = 1024;

/**
 * What a parcel waits for. One that goes "after" is sent only when everything before it has been answered. One that
 * goes "alone" also holds back everything behind it until it has its own answer.
 */
export type Turn = "together" | "after" | "alone";

interface Parcel {
  bytes: number;
  turn: Turn;
  send(): void;
  next?: Parcel;
}

/** Sends one stream's appends in call order, with a ceiling on those waiting and on those unanswered. */
export class Outbox {
  #first: Parcel | undefined;
  #last: Parcel | undefined;
  #heldBytes = 0;
  #unanswered = 0;
  #unansweredBytes = 0;
  #lastTurn: Turn = "together";
  readonly #results = new Set<Promise<unknown>>();

  post<T>(messageBytes: number, turn: Turn, send: () => Promise<T>): Promise<T> {
    const bytes = messageBytes + BYTES_AN_APPEND;
    if (this.#heldBytes > 0 && this.#heldBytes + bytes > MAX_HELD_BYTES) {
      throw new StoreError("BACKPRESSURE", "256 MiB of appends await JetStream's answer. Await some, then try again.");
    }
    const result = new Promise<T>((resolve) => {
      const parcel: Parcel = { bytes, turn, send: () => resolve(send()) };
      if (this.#last) this.#last.next = parcel;
      else this.#first = parcel;
      this.#last = parcel;
    });
    const answered = (): void => {
      this.#results.delete(result);
      this.#heldBytes -= bytes;
      this.#unansweredBytes -= bytes;
      this.#unanswered--;
      this.#sendWhatFits();
    };
    result.then(answered, answered);
    this.#results.add(result);
    this.#heldBytes += bytes;
    this.#sendWhatFits();
    return result;
  }

  /** The outcomes of the appends that are now unanswered, once they have one. */
  outcomes(): Promise<PromiseSettledResult<unknown>[]> {
    return Promise.allSettled([...this.#results]);
  }

  #sendWhatFits(): void {
    for (let parcel = this.#first; parcel; parcel = this.#first) {
      const isFull = this.#unanswered >= MAX_UNANSWERED || this.#unansweredBytes >= MAX_UNANSWERED_BYTES;
      if (this.#unanswered > 0 && (isFull || parcel.turn !== "together" || this.#lastTurn === "alone")) return;
      this.#lastTurn = parcel.turn;
      this.#first = parcel.next;
      if (!this.#first) this.#last = undefined;
      this.#unanswered++;
      this.#unansweredBytes += parcel.bytes;
      parcel.send();
    }
  }
}
