// The file operations that the rest of the library uses. They are built on a `Disk`, and add durable replacement, a
// limit on open files, and errors that say what was being done.

import { dirname, join } from "node:path";
import { asStoreError, codeOf, quote, StoreError } from "../message/errors.js";
import { readAroundBadSectors } from "./bad-sectors.js";
import type { Disk, DiskFile, FileStat, OpenMode } from "./disk.js";
import { FilePool, PooledFile } from "./file-pool.js";
import { after } from "./real-timers.js";
import { ZeroedTails } from "./zeroed-tail.js";

export const TEMP_SUFFIX = ".tmp";

const MAX_QUICK_READ_BYTES = 4096;

export interface Footprint {
  fileBytes: number;
  diskBytes: number;
}

/** Reads `length` bytes, or fewer if the file ends first. If `into` is given, it must be `length` bytes long. */
export async function readFully(file: DiskFile, position: number, length: number, into?: Buffer): Promise<Buffer> {
  const bytes = into ?? Buffer.allocUnsafeSlow(length);
  let filled = 0;
  while (filled < length) {
    const count = await file.read(filled === 0 ? bytes : bytes.subarray(filled), position + filled);
    if (count === 0) return bytes.subarray(0, filled);
    filled += count;
  }
  return bytes;
}

export async function writeFully(file: DiskFile, bytes: Uint8Array, position: number): Promise<void> {
  for (let written = 0; written < bytes.length; ) {
    written += await file.write(written === 0 ? bytes : bytes.subarray(written), position + written);
  }
}

export function isMissing(error: unknown): boolean {
  return codeOf(error instanceof StoreError ? error.cause : error) === "ENOENT";
}

/** Makes the error for a failure that may have left a write in place. Its code is `IO`, which alone means that. */
export function asUncertain(error: unknown, doing: string): StoreError {
  const failure = asStoreError(error, doing);
  // A runtime that forbids syncs refuses the first of them, while the store is being opened.
  if (failure.code === "IO" || failure.code === "UNSUPPORTED") return failure;
  return new StoreError("IO", `${failure.message} The write may have been stored.`, { cause: failure.cause });
}

/**
 * Operations on whole files and folders, which share one limit on open files. They all fail with a StoreError. None
 * changes anything before `checkOwned` has passed, since a path may have come to lead into another writer's folder.
 */
export class Files {
  readonly zeroedTails: ZeroedTails;
  readonly #disk: Disk;
  readonly #pool: FilePool;
  readonly #guards = new Map<string, () => Promise<void>>();
  /** This is called before anything is committed. The store sets it to a function that throws if the lock is lost. */
  checkLock: () => void = () => {};
  /** If this is set, a file is written only once it has resolved. */
  beforeWrite: ((path: string) => Promise<void> | undefined) | undefined;
  /** While this is set, no change to a file starts. */
  paused: Promise<void> | undefined;
  #resume: (() => void) | undefined;

  constructor(disk: Disk, readOnly = false, zeroedTails: ZeroedTails = new ZeroedTails()) {
    this.zeroedTails = zeroedTails;
    this.#disk = disk;
    this.#pool = new FilePool(disk, readOnly);
  }

  get canWriteThrough(): boolean {
    return this.#disk.canWriteThrough === true;
  }

  /** Puts off changes so that a snapshot finds the files still. The limit is for a caller that dies, and 0 ends it. */
  pauseWrites(limitMs: number): void {
    if (!limitMs) this.#resume?.();
    else
      this.paused ??= new Promise((resolve) => {
        const cancel = after(limitMs, () => this.#resume?.(), true);
        this.#resume = () => {
          this.paused = this.#resume = undefined;
          cancel();
          resolve();
        };
      });
  }

  /** Makes every change within a folder wait for `check` to pass, until the function returned is called. */
  guard(folder: string, check: () => Promise<void>): () => void {
    this.#guards.set(folder, check);
    return () => void this.#guards.delete(folder);
  }

  /** Throws unless the store still holds its lock, and any guarded folder around `path` is still the store's own. */
  async checkOwned(path: string): Promise<void> {
    if (this.paused) await this.paused;
    this.checkLock();
    for (let at = path; at !== dirname(at); at = dirname(at)) {
      const check = this.#guards.get(at);
      if (check) return check();
    }
  }

  pooled(path: string, mode: Exclude<OpenMode, "create">, beforeClose?: (file: DiskFile) => Promise<void>): PooledFile {
    return new PooledFile(this.#pool, path, mode, beforeClose);
  }

  /** Closes the descriptors of a folder's files that are not in use. The next use opens each path anew. */
  async closeIdleIn(folder: string): Promise<void> {
    const files = [...this.#pool.idle].filter(({ path }) => dirname(path) === folder);
    await Promise.all(files.map((file) => file.closeDescriptor()));
  }

  /** Returns the file's first `maxBytes` bytes, or undefined if the file does not exist. */
  read(path: string, maxBytes: number): Promise<Buffer | undefined> {
    return orIfMissing(undefined, `reading ${quote(path)}`, () =>
      this.#once(path, "read", async (file) => readFully(file, 0, Math.min(maxBytes, await file.length()))),
    );
  }

  /** Reads `length` bytes or up to the end, with zeros for bad sectors. Returns undefined if the file does not exist. */
  async readRange(
    path: string,
    position: number,
    length: number,
    allocate?: (length: number) => Buffer,
  ): Promise<Buffer | undefined> {
    if (length <= MAX_QUICK_READ_BYTES) {
      const bytes = Buffer.allocUnsafe(length);
      if (this.readNow(path, bytes, position) === length) return bytes;
    }
    return orIfMissing(undefined, `reading ${quote(path)}`, () =>
      this.#once(path, "read", async (file) => {
        const size = await file.length();
        const read = (at: number, count: number): Promise<Buffer> => readFully(file, at, count, allocate?.(count));
        return readAroundBadSectors(read, async () => size, position, Math.max(0, Math.min(length, size - position)));
      }),
    );
  }

  /** Reads into `into` if that needs no wait, and returns the number of bytes read. */
  readNow(path: string, into: Uint8Array, position: number): number | undefined {
    return this.#disk.readClosedNow?.(path, into, into.length, position);
  }

  /** See `Disk.stampNow`. */
  stampNow(path: string): string | undefined {
    return this.#disk.stampNow?.(path);
  }

  /** Fills `into` from the start of a file if that needs no wait, and returns whether it did. */
  readStartNow(path: string, into: Uint8Array): boolean {
    return this.readNow(path, into, 0) === into.length;
  }

  /** Writes and syncs a file in place. The caller must sync the folder to make a new file's name durable. */
  async write(path: string, bytes: Uint8Array): Promise<void> {
    if (this.beforeWrite) await this.beforeWrite(path);
    const work = async (file: DiskFile): Promise<void> => {
      await writeFully(file, bytes, 0);
      await file.sync();
    };
    return this.#change(path, () => attempt(`writing ${quote(path)}`, () => this.#once(path, "create", work)));
  }

  /**
   * Replaces a file whole and durably. `onRenamed` runs as soon as the new contents are in place;
   * if this throws after that, a power cut may still bring the old ones back.
   */
  async replace(
    path: string,
    bytes: Uint8Array,
    options: { temp?: string; onRenamed?: () => void } = {},
  ): Promise<void> {
    const temp = options.temp ?? path + TEMP_SUFFIX;
    try {
      await this.write(temp, bytes);
      await this.rename(temp, path, options.onRenamed);
    } catch (error) {
      await this.unlink(temp).catch(() => {});
      throw error;
    }
    await this.syncFolder(dirname(path));
  }

  /** Makes a file end with `bytes` at `offset`, durably. */
  replaceEnd(path: string, offset: number, bytes: Uint8Array): Promise<void> {
    const work = async (file: DiskFile): Promise<void> => {
      await file.truncate(offset + bytes.length);
      await writeFully(file, bytes, offset);
      await file.sync();
    };
    return this.#change(path, () => attempt(`writing ${quote(path)}`, () => this.#once(path, "write", work)));
  }

  /** `onRenamed` runs before any use of a file at `to` that had to wait for the rename. */
  rename(from: string, to: string, onRenamed?: () => void): Promise<void> {
    return this.#change(to, () =>
      this.#whileClosed([from, to], async () => {
        await attempt(`renaming ${quote(from)}`, () => this.#disk.rename(from, to));
        onRenamed?.();
      }),
    );
  }

  async syncFolder(path: string): Promise<void> {
    try {
      await this.#pool
        .occupy(() => this.#disk.syncFolder(path))
        .then(() => this.#pool.release())
        // If the folder was moved meanwhile, it was not the one synced, and the changes may have gone with it.
        .finally(() => this.checkOwned(path));
    } catch (error) {
      throw asUncertain(error, `syncing the folder ${quote(path)}`);
    }
  }

  /** Makes a folder, and any of its parents that are missing, durably. Only their owner may enter them. */
  makeFolder(path: string): Promise<void> {
    return this.#makeFolder(path, true);
  }

  /** The same within a store, where a folder takes the rights and the owner of its parent. */
  makeSubfolder(path: string): Promise<void> {
    return this.#makeFolder(path, false);
  }

  async #makeFolder(path: string, isPrivate: boolean): Promise<void> {
    if (await this.stat(path)) return;
    await this.#makeFolder(dirname(path), isPrivate);
    await this.#change(path, () =>
      this.#disk.makeFolder(path, isPrivate).catch((error) => {
        if (codeOf(error) !== "EEXIST") throw asStoreError(error, `making the folder ${quote(path)}`);
      }),
    );
    await this.syncFolder(dirname(path));
  }

  /** Returns the sorted names in a folder, or none if the folder does not exist. */
  list(path: string): Promise<string[]> {
    return orIfMissing([], `listing ${quote(path)}`, async () => (await this.#disk.list(path)).sort());
  }

  /**
   * Lists a folder whose names users chose. Some file systems of macOS hand back "ü" as "u" and a combining mark,
   * however it was given. Where the file system takes both spellings, this returns the usual, composed one.
   */
  async listComposed(path: string): Promise<string[]> {
    const names = await this.list(path);
    for (const [at, name] of names.entries()) {
      const composed = name.normalize("NFC");
      if (composed !== name && !names.includes(composed) && (await this.stat(join(path, composed))))
        names[at] = composed;
    }
    return names.sort();
  }

  stat(path: string, followLink = true): Promise<FileStat | undefined> {
    return orIfMissing(undefined, `looking at ${quote(path)}`, () => this.#disk.stat(path, followLink));
  }

  /** Returns a file's length, or -1 if it is missing. */
  async length(path: string): Promise<number> {
    return this.#disk.lengthNow?.(path) ?? (await this.stat(path))?.fileBytes ?? -1;
  }

  /** Unlinks a file, if it exists. */
  async unlink(path: string): Promise<void> {
    await this.checkOwned(path);
    await this.#whileClosed([path], () =>
      orIfMissing(undefined, `removing ${quote(path)}`, () => this.#disk.unlink(path)),
    );
  }

  /** Removes a file, or a folder and all in it, if it exists. Links are removed, not followed. */
  async remove(path: string): Promise<void> {
    if (!(await this.stat(path, false))?.isFolder) return this.unlink(path);
    for (const name of await this.list(path)) await this.remove(join(path, name));
    await this.checkOwned(path);
    await orIfMissing(undefined, `removing ${quote(path)}`, () => this.#disk.removeFolder(path));
  }

  /** Removes the temporary files that a crash left in a folder, and returns the other names. */
  async sweep(folder: string): Promise<string[]> {
    const names = await this.list(folder);
    for (const name of names) if (name.endsWith(TEMP_SUFFIX)) await this.remove(join(folder, name));
    return names.filter((name) => !name.endsWith(TEMP_SUFFIX));
  }

  #whileClosed(paths: string[], work: () => Promise<void>): Promise<void> {
    return this.#pool.renames?.whileClosed(paths, work) ?? work();
  }

  /** Makes a change that needs room on the disk. */
  #change(path: string, work: () => Promise<void>): Promise<void> {
    return this.zeroedTails.makingRoom(async () => {
      await this.checkOwned(path);
      await work();
    });
  }

  async #once<T>(path: string, mode: "read" | "write" | "create", work: (file: DiskFile) => Promise<T>): Promise<T> {
    const file = new PooledFile(this.#pool, path, mode);
    await file.close();
    return file.use(work);
  }
}

async function attempt<T>(doing: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw asStoreError(error, doing);
  }
}

async function orIfMissing<T, U>(fallback: U, doing: string, work: () => Promise<T>): Promise<T | U> {
  try {
    return await work();
  } catch (error) {
    if (isMissing(error)) return fallback;
    throw asStoreError(error, doing);
  }
}
