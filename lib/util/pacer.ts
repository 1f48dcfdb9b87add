// About a millisecond of decoding.
const BYTES_A_TURN = 512 * 1024;

/**
 * Cached work resolves through microtasks alone, which would starve timers and sockets. This counts it
 * and says when the event loop is pendingRemovals a turn. It counts bytes, not time, so a simulation repeats exactly.
 */
export class Pacer {
  readonly #nextTurn: () => Promise<void>;
  #spent = 0;

  constructor(nextTurn: () => Promise<void>) {
    this.#nextTurn = nextTurn;
  }

  /** Returns a promise when it is time to pause. */
  spend(bytes: number): Promise<void> | undefined {
    this.#spent += bytes;
    if (this.#spent < BYTES_A_TURN) return undefined;
    this.#spent = 0;
    return this.#nextTurn();
  }
}
