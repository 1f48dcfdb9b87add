// Appends to a file, such as an active block or a journal, and keeps track of how much of the file is durable.

import { asStoreError, quote, StoreError } from "../message/errors.js";
import { Semaphore } from "../util/semaphore.js";
import { giveBack } from "./buffers.js";
import type { DiskFile } from "./disk.js";
import type { PooledFile } from "./file-pool.js";
import { asUncertain, type Files, writeFully } from "./files.js";

/** A file that only grows, and that stays trustworthy through failed writes and failed syncs. */
export class AppendFile {
  readonly #files: Files;
  readonly #file: PooledFile;
  readonly #options: { temp?: string; onReplaced?: () => void };
  readonly #writing = new Semaphore();
  // Never two syncs at once: the kernel reports a failure to only one of them.
  readonly #syncing = new Semaphore();
  #length: number;
  #syncedLength: number;
  /** The bytes past `#syncedLength`. They are kept because, after a failed sync, the page cache may have lost them. */
  #unsynced: Uint8Array[] = [];
  /** The failure after which the file can no longer be trusted past `#syncedLength`. */
  #syncError: unknown;

  /**
   * The file's first `length` bytes must already be durable. `onReplaced` is called when the file has been rebuilt
   * after a failed sync, so that the path names a new file.
   */
  constructor(files: Files, path: string, length: number, options: { temp?: string; onReplaced?: () => void } = {}) {
    this.#files = files;
    this.#options = options;
    this.#length = length;
    this.#syncedLength = length;
    // A descriptor opened later might not be told of a write failure, so the file is synced before the pool closes it.
    this.#file = files.pooled(path, "write", async (file) => {
      if (this.unsyncedBytes > 0) await this.#syncOpen(file).catch(() => {});
    });
  }

  /**
   * Cuts a file off after `tail`, and makes it durable. The tail is written again, because a sync may have failed in
   * the previous process and left those pages marked as clean.
   */
  static async truncateAndSync(files: Files, path: string, tail: Uint8Array, tailOffset: number): Promise<void> {
    const pooled = files.pooled(path, "write");
    try {
      await pooled.use(async (file) => {
        await file.truncate(tailOffset + tail.length);
        await writeFully(file, tail, tailOffset);
        await file.sync();
      });
    } catch (error) {
      throw asStoreError(error, `recovering ${quote(path)}`);
    } finally {
      await pooled.close();
    }
  }

  get length(): number {
    return this.#length;
  }

  get unsyncedBytes(): number {
    return this.#length - this.#syncedLength;
  }

  /**
   * Appends bytes. After a failure the file's length is unchanged and, unless the error's code is `IO`, no crash can
   * bring the bytes back. If the bytes came from `borrow`, they are given back once they are durable.
   */
  append(bytes: Uint8Array, durable: boolean): Promise<void> {
    return this.#writing.run(async () => {
      if (this.#syncError) await this.#rebuild();
      this.#files.checkLock();
      try {
        await this.#file.use((file) => writeFully(file, bytes, this.#length));
      } catch (error) {
        throw await this.#takeBack(error);
      }
      if (durable) {
        await this.#syncAll().catch(async (error) => {
          throw await this.#takeBack(error);
        });
        this.#syncedLength += bytes.length;
        giveBack(bytes);
      } else this.#unsynced.push(bytes);
      this.#length += bytes.length;
    });
  }

  /** Makes everything appended so far durable. Appends may go on meanwhile. */
  async sync(): Promise<void> {
    const wanted = this.#length;
    if (this.#syncedLength >= wanted) return;
    try {
      await this.#syncing.run(() =>
        this.#syncedLength < wanted ? this.#file.use((file) => this.#syncOpen(file)) : undefined,
      );
    } catch (error) {
      if (!this.#syncError) throw asStoreError(error, `syncing ${quote(this.#file.path)}`);
      await this.#mend();
    }
  }

  /** Leaves the file durable at exactly its length, as a block must be before the next is made. */
  async finish(): Promise<void> {
    await this.sync();
    await this.#mend();
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  #mend(): Promise<void> {
    return this.#writing.run(() => (this.#syncError ? this.#rebuild() : undefined));
  }

  #syncAll(): Promise<void> {
    return this.#syncing.run(() => this.#file.use((file) => this.#syncOpen(file)));
  }

  async #syncOpen(file: DiskFile): Promise<void> {
    if (this.#syncError) throw this.#syncError;
    const length = this.#length;
    const pieces = this.#unsynced.length;
    try {
      await file.sync();
    } catch (error) {
      this.#syncError = error;
      throw error;
    }
    this.#syncedLength = length;
    for (const piece of this.#unsynced.splice(0, pieces)) giveBack(piece);
  }

  /** Cuts a failed write off the file. If that fails too, the error returned says that the write may be stored. */
  async #takeBack(cause: unknown): Promise<StoreError> {
    const doing = `writing to ${quote(this.#file.path)}`;
    try {
      await this.#file.use((file) => file.truncate(this.#length));
      await this.#syncAll();
      return asStoreError(cause, doing);
    } catch (error) {
      this.#syncError ??= error;
      return asUncertain(cause, doing);
    }
  }

  /**
   * Copies every successful append into a new file, which replaces the old one. Syncing the old file again would
   * succeed without writing the pages that the failed sync lost.
   */
  #rebuild(): Promise<void> {
    return this.#syncing.run(async () => {
      const { path } = this.#file;
      await this.#file.closeDescriptor();
      const prefix = await this.#files.read(path, this.#syncedLength);
      if (prefix?.length !== this.#syncedLength) {
        throw new StoreError("IO", `${quote(path)} was cut short while in use. Reopen the store and run verify.`);
      }
      const { temp, onReplaced } = this.#options;
      await this.#files.replace(path, Buffer.concat([prefix, ...this.#unsynced]), { temp, onRenamed: onReplaced });
      this.#syncedLength = this.#length;
      this.#unsynced = [];
      this.#syncError = undefined;
    });
  }
}
