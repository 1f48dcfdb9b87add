// Stands in for the commit queue in a process that only reads, and keeps up with the process that writes.

import type { ReadOnlyLog } from "../../log/read-only-log.js";
import type { Transaction } from "../../log/write/transaction.js";
import { Coalescer } from "../../util/coalescer.js";
import { Semaphore } from "../../util/semaphore.js";
import type { WriteQueue } from "../context.js";

// A look may never leave this thread, so it counts as this much work for the pacer.
const LOOK_BYTES = 32 * 1024;

/** The queue of a read-only stream: its changes stay in memory, and catching up means looking at the disk. */
export class ReadOnlyQueue implements WriteQueue {
  readonly #log: ReadOnlyLog;
  readonly #reloadConfig: () => Promise<boolean>;
  readonly #mutex = new Semaphore();
  /** Calls that come together share one look at the disk, which begins after the last of them. */
  readonly #looks = new Coalescer(
    () => this.#look(false),
    async () => this.#log.env.pacer.spend(LOOK_BYTES),
  );

  /** `reloadConfig` returns whether the writing process has changed the config. */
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
      } catch (error) {
        transaction.abort();
        throw error;
      }
    });
  }

  exclusive<T>(work: () => Promise<T> | T): Promise<T> {
    return this.#mutex.run(work);
  }

  /** With `fully`, it also notices rewrites of blocks, which change no message. */
  catchUp(fully = false): Promise<void> {
    return fully ? this.#look(true) : this.#looks.next();
  }

  #look(fully: boolean): Promise<void> {
    // A message that was expired in memory under the old config may be live under the new one, so all is reloaded.
    return this.#mutex.run(async () => this.#log.refresh((await this.#reloadConfig()) || fully));
  }
}
