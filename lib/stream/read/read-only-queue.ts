import type { ReadOnlyLog } from "../../log/read-only-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { Semaphore } from "../../util/semaphore.js";
import type { WriteQueue } from "../context.js";

/** The queue of a read-only stream: its changes stay in memory, and catching up means looking at the disk. */
export class ReadOnlyQueue implements WriteQueue {
  readonly #log: ReadOnlyLog;
  readonly #reloadConfig: () => Promise<boolean>;
  readonly #mutex = new Semaphore();

  /** `reloadConfig` returns whether the writer has changed it. */
  constructor(log: ReadOnlyLog, reloadConfig: () => Promise<boolean>) {
    this.#log = log;
    this.#reloadConfig = reloadConfig;
  }

  transact<T>(work: (transaction: Transaction) => Promise<T> | T): Promise<T> {
    return this.#mutex.run(async () => {
      const transaction = this.#log.begin();
      try {
        const result = await work(transaction);
        transaction.cutFrame();
        await this.#log.commit(transaction);
        return result;
      } finally {
        transaction.abort();
      }
    });
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return this.#mutex.run(work);
  }

  catchUp(fully = false): Promise<void> {
    // What was expired in memory under the old config may live under the new.
    return this.#mutex.run(async () => this.#log.refresh((await this.#reloadConfig()) || fully));
  }
}
