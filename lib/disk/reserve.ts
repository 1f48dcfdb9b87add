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
      if (codeOf(error) !== "DISK_FULL") throw error;
      return this.#mutex.run(async () => {
        this.#held = false;
        await this.#files.unlink(this.#path);
        return write();
      });
    }
  }
}
