// The reserve is a file that sets disk space aside. It is deleted when the disk is full, so that there is room to
// record the removal that frees more space.

import { randomBytes } from "node:crypto";
import { codeOf } from "../message/errors.js";
import { Semaphore } from "../util/semaphore.js";
import type { Files } from "./files.js";

export const RESERVE_BYTES = 128 * 1024;

/** Creates, spends and restores a store's reserve file. */
export class Reserve {
  readonly #files: Files;
  readonly #path: string;
  readonly #mutex = new Semaphore();
  readonly #largeWrites = new Set<Promise<unknown>>();
  #held = false;

  constructor(files: Files, path: string) {
    this.#files = files;
    this.#path = path;
  }

  get held(): boolean {
    return this.#held;
  }

  /** Creates the reserve if it is missing. Appends wait for this, or they would use up the room kept for removals. */
  restore(): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.#held) return;
      try {
        // The bytes are random, so that a compressing file system really sets the space aside.
        if ((await this.#files.stat(this.#path))?.fileBytes !== RESERVE_BYTES) {
          await this.#files.write(this.#path, randomBytes(RESERVE_BYTES));
        }
        this.#held = true;
      } catch (error) {
        await this.#files.unlink(this.#path).catch(() => {});
        throw error;
      }
    });
  }

  /** Runs a write. If the disk is full, it deletes the reserve and runs the write again. */
  async spend<T>(write: () => Promise<T>): Promise<T> {
    try {
      return await write();
    } catch (error) {
      return this.#retryWithoutReserve(error, write);
    }
  }

  /**
   * Runs a large write, such as a block's. On a full disk it takes every free byte before it fails, so it never runs
   * while another write is using the room that the reserve gave.
   */
  async writeLarge(write: () => Promise<void>, { maySpend }: { maySpend: boolean }): Promise<void> {
    const { running } = await this.#mutex.run(async () => {
      const running = write();
      const ended: Promise<unknown> = running.catch(() => {}).then(() => this.#largeWrites.delete(ended));
      this.#largeWrites.add(ended);
      return { running };
    });
    return maySpend ? running.catch((error) => this.#retryWithoutReserve(error, write)) : running;
  }

  async #retryWithoutReserve<T>(error: unknown, write: () => Promise<T>): Promise<T> {
    if (codeOf(error) !== "DISK_FULL") throw error;
    return this.#mutex.run(async () => {
      await Promise.all(this.#largeWrites);
      this.#held = false;
      await this.#files.unlink(this.#path);
      return write();
    });
  }
}
