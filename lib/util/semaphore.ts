// Limits how many asynchronous tasks run at once. With the default width of one, a semaphore is a mutex.

/** Runs at most `width` tasks at a time, and starts them in the order in which they were given. */
export class Semaphore {
  #free: number;
  readonly #waiting: (() => void)[] = [];

  constructor(width = 1) {
    this.#free = width;
  }

  get hasWaiters(): boolean {
    return this.#waiting.length > 0;
  }

  async run<T>(work: () => Promise<T> | T): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await work();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    }
  }

  /** If the width is one, this resolves when all the tasks given so far have ended. */
  drained(): Promise<void> {
    return this.run(() => {});
  }
}
