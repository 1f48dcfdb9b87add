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
  /** What lies past `syncedLength`. After a failed sync the page cache is no witness to it. */
  #unsynced: Uint8Array[] = [];
  /** Why the file can no longer be trusted past `syncedLength`. */
  #syncError: unknown;

  /** The file's `length` bytes must be durable. `onReplaced` says that the path now names another file. */
  constructor(files: Files, path: string, length: number, options: { temp?: string; onReplaced?: () => void } = {}) {
    this.#files = files;
    this.#options = options;
    this.#length = length;
    this.#syncedLength = length;
    // A failure could go unreported to a descriptor opened later, so sync before this one goes.
    this.#file = files.pooled(path, "write", async (file) => {
      if (this.unsyncedBytes > 0) await this.#syncOpen(file).catch(() => {});
    });
  }

  /**
   * Ends a file after `tail`, and makes it durable. The tail is written again, because the last process
   * may have had a sync fail and left those pages looking clean.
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
   * On failure the length is as it was, and unless the code is `IO` no crash can bring the bytes back.
   * If they are borrowed, it gives them back once they are durable.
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

  /** Cuts a failed write off again, and returns the error that says how sure that is. */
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

  /** Puts what was acknowledged into a new file: a second sync of the old one would succeed without writing. */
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
