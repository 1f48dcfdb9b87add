// Appends to a file, such as an active block or a journal, and keeps track of how much of the file is durable.

import { asStoreError, quote, StoreError } from "../message/errors.js";
import { Semaphore } from "../util/semaphore.js";
import { borrow, giveBack } from "./buffers.js";
import type { Clock } from "./clock.js";
import type { DiskFile } from "./disk.js";
import type { PooledFile } from "./file-pool.js";
import { asUncertain, type Files, writeFully } from "./files.js";
import { type KnownContents, OwnedFile } from "./owned-file.js";
import { ZeroedTail } from "./zeroed-tail.js";

// Every append starts with a checksum, so this much of it tells the file from any other.
const MARK_BYTES = 16;
const OPEN_TRIES = 6;

/** Whether each append is synced on the threadpool or on this thread, or most are left for a later `sync`. */
export type SyncMode = "always" | "inline" | "interval";

export interface AppendOptions {
  /** The file's length. All of it must already be durable. */
  length: number;
  /** The first bytes of the file, which must tell it from any other. */
  head: Uint8Array;
  syncMode: SyncMode;
  /** The name under which the file is rebuilt after a failed sync. */
  temp?: string;
  /** Is called when the file has been rebuilt, so that the path names a new file. */
  onReplaced?: () => void;
}

/**
 * A file whose data only grows, and that stays trustworthy through failed writes and failed syncs. Nothing is written
 * to it, or reported as durable, unless it is still the file at its path in the locked folder.
 */
export class AppendFile {
  readonly #files: Files;
  readonly #pooled: PooledFile;
  readonly #file: OwnedFile;
  readonly #options: AppendOptions;
  readonly #writesThrough: boolean;
  readonly #tail: ZeroedTail;
  readonly #writing = new Semaphore();
  // Never two syncs at once: the kernel reports a failure to only one of them.
  readonly #syncing = new Semaphore();
  #length: number;
  #syncedLength: number;
  /** The length with the zeroed tail. */
  #fileLength: number;
  /** The start of the last durable append, or of the file. */
  #mark: Pick<KnownContents, "mark" | "markOffset">;
  /** The bytes past `#syncedLength`. They are kept because, after a failed sync, the page cache may have lost them. */
  #unsynced: Uint8Array[] = [];
  /** The failure after which the file can no longer be trusted past `#syncedLength`. */
  #syncError: unknown;
  /** While this is set, or once the file is closed, the store itself may put another file at the path. */
  #rebuilding = false;
  #closed = false;

  constructor(files: Files, clock: Clock, path: string, options: AppendOptions) {
    this.#files = files;
    this.#options = options;
    this.#length = this.#syncedLength = this.#fileLength = options.length;
    this.#mark = { mark: options.head, markOffset: 0 };
    this.#writesThrough = options.syncMode === "always" && files.canWriteThrough;
    // A descriptor opened later might not be told of a write failure, so the file is synced before the pool closes it.
    this.#pooled = files.pooled(path, this.#writesThrough ? "writeThrough" : "write", async (file) => {
      if (this.unsyncedBytes > 0) await this.#syncOpen(file).catch(() => {});
    });
    this.#file = new OwnedFile(
      this.#pooled,
      () => ({ ...this.#mark, leastLength: this.#leastLength, mostLength: this.#mostLength }),
      () => files.checkLock(),
    );
    this.#tail = new ZeroedTail(files.zeroedTails, clock, () => this.giveBackZeros());
  }

  get length(): number {
    return this.#length;
  }

  get unsyncedBytes(): number {
    return this.#length - this.#syncedLength;
  }

  get zeroedBytes(): number {
    return this.#fileLength - this.#length;
  }

  /** The file has been found removed, replaced or changed by something else, so every call fails. */
  get isLost(): boolean {
    return this.#file.isLost;
  }

  /**
   * Appends bytes. After a failure the file's length is unchanged and, unless the error's code is `IO`, no crash can
   * bring the bytes back. If the bytes came from `borrow`, they are given back once they are durable. `zeroLimit`
   * gives the length that a zeroed tail may take the file to.
   */
  append(bytes: Uint8Array, durable: boolean, zeroLimit: () => number): Promise<void> {
    const write = (): Promise<void> => this.#file.use((file) => this.#append(file, bytes, durable, zeroLimit));
    const writeWhenFit = (): Promise<void> => (this.#syncError ? this.#rebuild().then(write) : write());
    return this.#files.zeroedTails.makingRoom(() =>
      this.#writing.run(() => this.#files.paused?.then(writeWhenFit) ?? writeWhenFit()),
    );
  }

  /** Makes everything appended so far durable. Appends may go on meanwhile. */
  async sync(): Promise<void> {
    const wanted = this.#length;
    try {
      if (this.#syncedLength < wanted) {
        await this.#syncing.run(() =>
          this.#syncedLength < wanted ? this.#file.use((file) => this.#syncOpen(file)) : undefined,
        );
      }
    } catch (error) {
      if (!this.#syncError) throw error;
      await this.#mend();
    }
    await this.checkInPlace();
  }

  /** Throws unless this is still the file at its path, in the locked folder. */
  async checkInPlace(): Promise<void> {
    this.#files.checkLock();
    if (this.#closed || this.#rebuilding) return;
    await this.#file.use((file) => {
      if (!this.#closed && !this.#rebuilding) this.#file.checkInPlace(file, this.#leastLength);
    });
  }

  /**
   * Opens the file ahead of its first write, since only a descriptor tells it from an exact copy. It never rejects, as
   * a failure that lasts comes again at that write.
   */
  async open(): Promise<void> {
    for (let tries = 0; tries < OPEN_TRIES && !this.isLost; tries++) {
      try {
        return await this.checkInPlace();
      } catch {
        // The failure may be a passing one.
      }
    }
  }

  /** Cuts off the zeroed tail, durably. */
  giveBackZeros(): Promise<void> {
    return this.#writing.run(async () => {
      try {
        if (this.zeroedBytes === 0 || this.#closed) return;
        await this.#file.use((file) => {
          this.#checkBeforeWrite(file);
          return this.#truncate(file);
        });
      } finally {
        this.#tail.forget();
      }
    });
  }

  /** Leaves the file durable at exactly its length, as a block must be before the next is made. */
  async finish(): Promise<void> {
    await this.sync();
    await this.giveBackZeros().catch((error) => (this.#syncError ? undefined : Promise.reject(error)));
    await this.#mend();
  }

  /** Closes the file, and leaves any zeros in it. */
  close(): Promise<void> {
    this.#closed = true;
    this.#tail.forget();
    return this.#pooled.close();
  }

  get #leastLength(): number {
    return this.#syncError ? this.#syncedLength : this.#length;
  }

  get #mostLength(): number {
    return this.#syncError ? Number.POSITIVE_INFINITY : this.#fileLength;
  }

  /** A file that has been moved may have another writer by now, whose bytes lie where the next would go. */
  #checkBeforeWrite(file: DiskFile): void {
    this.#files.checkLock();
    this.#file.checkInPlace(file, this.#leastLength, this.#mostLength);
  }

  async #append(file: DiskFile, bytes: Uint8Array, durable: boolean, zeroLimit: () => number): Promise<void> {
    this.#checkBeforeWrite(file);
    const { syncMode } = this.#options;
    const start = this.#length;
    const end = start + bytes.length;
    const zeros = syncMode === "interval" ? 0 : this.#tail.zerosAfter(bytes.length, end, this.#fileLength, zeroLimit);
    const padded = zeros > 0 ? withZeros(bytes, zeros) : bytes;
    try {
      await writeFully(file, padded, start);
      if (durable && !this.#writesThrough) await this.#syncing.run(() => this.#syncOpen(file, syncMode === "inline"));
    } catch (error) {
      throw await this.#takeBack(file, error);
    }
    this.#fileLength = Math.max(this.#fileLength, end + zeros);
    if (zeros > 0) giveBack(padded);
    if (durable || this.#writesThrough) {
      this.#checkAfterSync(file);
      this.#markSynced(end, [bytes]);
    } else this.#unsynced.push(bytes);
    this.#length = end;
  }

  /** A sync can take long, and the file may have gone meanwhile. */
  #checkAfterSync(file: DiskFile): void {
    try {
      this.#file.checkAtPath(file);
    } catch (error) {
      this.#syncError ??= error;
      throw asUncertain(error, `writing to ${quote(this.#pooled.path)}`);
    }
  }

  #mend(): Promise<void> {
    return this.#writing.run(() => (this.#syncError ? this.#rebuild() : undefined));
  }

  async #syncOpen(file: DiskFile, inline = false): Promise<void> {
    if (this.#syncError) throw this.#syncError;
    const length = this.#length;
    const pieces = this.#unsynced.length;
    try {
      await file.sync(inline);
    } catch (error) {
      this.#syncError = error;
      throw error;
    }
    this.#markSynced(length, this.#unsynced.splice(0, pieces));
  }

  /** Records that the file is durable up to `length`, where the last of these appends ends. */
  #markSynced(length: number, appends: Uint8Array[]): void {
    this.#syncedLength = length;
    const last = appends.at(-1);
    if (last) this.#mark = { mark: markOf(last), markOffset: length - last.length };
    for (const bytes of appends) giveBack(bytes);
  }

  /** Makes the file end, durably, with its last successful append. */
  async #truncate(file: DiskFile): Promise<void> {
    try {
      await file.truncate(this.#length);
      this.#fileLength = this.#length;
      await this.#syncing.run(() => this.#syncOpen(file));
    } catch (error) {
      this.#syncError ??= error;
      throw error;
    }
  }

  /** Cuts a failed write off the file. If that fails too, the error returned says that the write may be stored. */
  async #takeBack(file: DiskFile, cause: unknown): Promise<StoreError> {
    const doing = `writing to ${quote(this.#pooled.path)}`;
    try {
      await this.#truncate(file);
    } catch {
      return asUncertain(cause, doing);
    }
    const error = asStoreError(cause, doing);
    // A write that goes through may have failed in its sync, after which the file is not written to again. Want of
    // room is the exception, as all that was acknowledged is durable and a copy would need more room.
    if (this.#writesThrough && error.code !== "DISK_FULL") this.#syncError = cause;
    return error;
  }

  /**
   * Copies every successful append into a new file, which replaces the old one. Syncing the old file again would
   * succeed without writing the pages that the failed sync lost.
   */
  #rebuild(): Promise<void> {
    return this.#syncing.run(async () => {
      const { path } = this.#pooled;
      // If the copy finds the disk full, it waits for every zeroed tail to be given back, and this one must not be
      // among them.
      this.#tail.forget();
      await this.checkInPlace();
      this.#rebuilding = true;
      try {
        await this.#pooled.closeDescriptor();
        const prefix = await this.#files.read(path, this.#syncedLength);
        if (prefix?.length !== this.#syncedLength) {
          throw new StoreError("IO", `${quote(path)} was cut short while in use. Reopen the store and run verify.`);
        }
        const { temp, onReplaced } = this.#options;
        await this.#files.replace(path, Buffer.concat([prefix, ...this.#unsynced]), { temp, onRenamed: onReplaced });
      } finally {
        this.#rebuilding = false;
        await this.open();
      }
      this.#markSynced(this.#length, this.#unsynced.splice(0));
      this.#fileLength = this.#length;
      this.#syncError = undefined;
    });
  }
}

/** A loop copies so few bytes more quickly than a view and a native copy do. */
function markOf(bytes: Uint8Array): Uint8Array {
  const mark = new Uint8Array(Math.min(MARK_BYTES, bytes.length));
  for (let at = 0; at < mark.length; at++) mark[at] = bytes[at];
  return mark;
}

/** The zeros go out in the same write as the bytes, so that they need no sync of their own. */
function withZeros(bytes: Uint8Array, zeros: number): Buffer {
  const padded = borrow(bytes.length + zeros);
  padded.set(bytes);
  return padded.fill(0, bytes.length);
}
