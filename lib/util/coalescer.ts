// Lets many callers share one run of a task, such as a sync, that serves them all equally well.

/** Runs a task, never twice at once. All the callers that ask before a run begins share that run. */
export class Coalescer<T = void> {
  readonly #work: () => Promise<T>;
  readonly #gather: (() => Promise<void>) | undefined;
  #coming: Promise<T> | undefined;
  #idle: Promise<unknown> = Promise.resolve();

  /** If `gather` is given, each run waits for it first, so that more callers can join. */
  constructor(work: () => Promise<T>, gather?: () => Promise<void>) {
    this.#work = work;
    this.#gather = gather;
  }

  /** Returns the outcome of a run that begins after this call. Ignoring it causes no unhandled rejection. */
  next(): Promise<T> {
    if (!this.#coming) {
      this.#coming = this.#idle.then(this.#gather).then(() => {
        this.#coming = undefined;
        return this.#work();
      });
      this.#idle = this.#coming.catch(() => {});
    }
    return this.#coming;
  }

  /** Resolves when every run that has been asked for so far has succeeded or failed. */
  idle(): Promise<unknown> {
    return this.#idle;
  }
}
