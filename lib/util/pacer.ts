// Makes long work give the event loop a turn now and then. Work on cached data resolves through microtasks alone, and
// would otherwise starve timers and sockets.
//
// Decoding this many bytes takes about a millisecond.
const BYTES_A_TURN = 512 * 1024;

/** Counts work in bytes rather than in time, so that a simulation repeats exactly. */
export class Pacer {
  readonly #nextTurn: () => Promise<void>;
  #spent = 0;
  #lastInLine: Promise<void> = Promise.resolve();

  constructor(nextTurn: () => Promise<void>) {
    this.#nextTurn = nextTurn;
  }

  /** Counts `bytes` of work. When the event loop is due a turn, it returns a promise for the caller to await. */
  spend(bytes: number): Promise<void> | undefined {
    this.#spent += bytes;
    if (this.#spent < BYTES_A_TURN) return undefined;
    this.#spent = 0;
    return this.#nextTurn();
  }

  /** Waits in line for a turn that no other caller gets, so that costly jobs which come together start one by one. */
  ownTurn(): Promise<void> {
    this.#lastInLine = this.#lastInLine.then(this.#nextTurn);
    return this.#lastInLine;
  }
}
