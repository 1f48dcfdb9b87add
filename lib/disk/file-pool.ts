// Limits how many file descriptors a store holds, however many streams and blocks it has.

import { codeOf } from "../message/errors.js";
import type { Disk, DiskFile, OpenMode } from "./disk.js";
import { RenameGate } from "./rename-gate.js";

// The documented limit is one more, for a file that `readClosedNow` opens for a moment.
const MAX_OPEN_FILES = 95;
// Taking another file's place in a full pool costs several reads, so only one in so many reads of a closed file does.
const READS_BEFORE_JOINING = 32;

/** Keeps the number of open descriptors under a limit, by closing those that have been idle longest. */
export class FilePool {
  readonly disk: Disk;
  /** The files that are open but not in use, with the one that has been idle longest first. */
  readonly idle = new Set<PooledFile>();
  /** This exists only on a disk where open files block renames. */
  readonly renames: RenameGate | undefined;
  /** On such a disk, a read-only store must not keep a file open, as the writer has no way to ask it to let go. */
  readonly keepsIdleFiles: boolean;
  #taken = 0;
  readonly #waiting: (() => void)[] = [];

  constructor(disk: Disk, readOnly: boolean) {
    this.disk = disk;
    this.renames = disk.openFilesBlockRenames ? new RenameGate() : undefined;
    this.keepsIdleFiles = !(disk.openFilesBlockRenames && readOnly);
  }

  get isFull(): boolean {
    return this.#taken >= MAX_OPEN_FILES;
  }

  /** Waits for a free slot and runs `open` in it. Unless this throws, the caller must `release` the slot later. */
  async occupy<T>(open: () => Promise<T>): Promise<T> {
    while (this.isFull) {
      if (!(await this.#closeOldest())) await new Promise<void>((resolve) => this.#waiting.push(resolve));
    }
    this.#taken++;
    for (;;) {
      try {
        return await open();
      } catch (error) {
        // The process may reach its own limit on open files before the pool is full.
        if (codeOf(error) === "EMFILE" && (await this.#closeOldest())) continue;
        this.release();
        throw error;
      }
    }
  }

  release(): void {
    this.#taken--;
    this.wakeOne();
  }

  wakeOne(): void {
    this.#waiting.shift()?.();
  }

  async #closeOldest(): Promise<boolean> {
    const [oldest] = this.idle;
    await oldest?.closeDescriptor();
    return oldest !== undefined;
  }
}

/** A file that is opened when it is used, and that the pool may close between uses. */
export class PooledFile {
  readonly path: string;
  readonly #pool: FilePool;
  readonly #mode: OpenMode;
  readonly #beforeClose: ((file: DiskFile) => Promise<void>) | undefined;
  #opening: Promise<DiskFile> | undefined;
  /** The file that `#opening` resolved to, kept so that most uses need no await. */
  #file: DiskFile | undefined;
  #closing: Promise<void> = Promise.resolve();
  /** Tells the rename gate that the present descriptor is gone. */
  #reportClosed: (() => void) | undefined;
  #users = 0;
  #readsWhileClosed = 0;
  #closeWhenIdle = false;
  #finished = false;

  constructor(pool: FilePool, path: string, mode: OpenMode, beforeClose?: (file: DiskFile) => Promise<void>) {
    this.#pool = pool;
    this.path = path;
    this.#mode = mode;
    this.#beforeClose = beforeClose;
  }

  /** `work` must not use another pooled file, or a full pool could wait on itself. */
  async use<T>(work: (file: DiskFile) => Promise<T> | T): Promise<T> {
    const { renames } = this.#pool;
    while (renames?.blocked(this.path)) await renames.blocked(this.path);
    if (this.#users++ === 0) this.#pool.idle.delete(this);
    try {
      this.#opening ??= this.#open();
      return await work(this.#file ?? (await this.#opening));
    } finally {
      if (--this.#users === 0 && this.#opening) {
        if (this.#closeWhenIdle || this.#finished || !this.#pool.keepsIdleFiles) await this.closeDescriptor();
        else {
          this.#pool.idle.add(this);
          this.#pool.wakeOne();
        }
      }
    }
  }

  /** Closes the file for good. A later `use` still works, but closes its descriptor when it is done. */
  close(): Promise<void> {
    this.#finished = true;
    return this.closeDescriptor();
  }

  /** Closes the descriptor now, or as soon as it is idle. The next use opens the path anew. */
  closeDescriptor(): Promise<void> {
    this.#closeWhenIdle = this.#users > 0;
    const [opening, reportClosed] = [this.#opening, this.#reportClosed];
    if (opening && this.#users === 0) {
      this.#pool.idle.delete(this);
      this.#opening = this.#file = undefined;
      this.#closing = opening.then(async (file) => {
        await this.#beforeClose?.(file);
        // Whatever had to be durable was synced, so a failed close loses nothing.
        await file.close().catch(() => {});
        this.#pool.release();
        reportClosed?.();
      });
    }
    return this.#closing;
  }

  /** Reads at once if the disk allows it. See `DiskFile.readNow`. */
  readNow(into: Uint8Array, length: number, position: number): number | undefined {
    if (!this.#opening) return this.#readClosedNow(into, length, position);
    if (!this.#file || this.#closeWhenIdle) return undefined;
    // The file goes to the back of the queue for closing, which matters only once the pool is nearly full.
    const { idle } = this.#pool;
    if (2 * idle.size > MAX_OPEN_FILES && idle.delete(this)) idle.add(this);
    return this.#file.readNow?.(into, length, position);
  }

  #readClosedNow(into: Uint8Array, length: number, position: number): number | undefined {
    const pool = this.#pool;
    if (!pool.isFull || pool.renames || ++this.#readsWhileClosed % READS_BEFORE_JOINING === 0) return undefined;
    return pool.disk.readClosedNow?.(this.path, into, length, position);
  }

  async #open(): Promise<DiskFile> {
    this.#reportClosed = this.#pool.renames?.opening(this.path, () => void this.closeDescriptor());
    await this.#closing;
    try {
      this.#file = await this.#pool.occupy(() => this.#pool.disk.open(this.path, this.#mode));
      return this.#file;
    } catch (error) {
      this.#opening = undefined;
      this.#reportClosed?.();
      throw error;
    }
  }
}
