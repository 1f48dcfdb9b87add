/** Work that runs once at a time. Everyone who asks before a run begins shares that run. */
export class Coalescer<T = void> {
  readonly #work: () => Promise<T>;
  readonly #gather: (() => Promise<void>) | undefined;
  #coming: Promise<T> | undefined;
  #idle: Promise<unknown> = Promise.resolve();

  /** `gather` holds each run back a moment, for more callers to join. */
  constructor(work: () => Promise<T>, gather?: () => Promise<void>) {
    this.#work = work;
    this.#gather = gather;
  }

  /** The outcome of a run that begins after this call. Nobody has to await it. */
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

  /** Resolves when every run asked for so far has ended, well or badly. */
  idle(): Promise<unknown> {
    return this.#idle;
  }
}
