// The interface through which all file access goes, so that tests can put a simulated disk in place of the real one.

/**
 * A file system. Each call does one system call's worth of work and rejects with the system's error (`code` is
 * "ENOENT", "ENOSPC" and so on), so that a simulation can fail or lose any of them.
 */
export interface Disk {
  /** Whether files can be opened in the mode "writeThrough". */
  readonly canWriteThrough?: boolean;
  /** Whether an open file keeps anything from being renamed over it, and its folders from moving, as on Windows. */
  readonly openFilesBlockRenames?: boolean;
  open(path: string, mode: OpenMode): Promise<DiskFile>;
  /**
   * Opens a file, reads up to `length` bytes and closes it, all at once on the calling thread, where that has proved
   * quick. It returns undefined if it has not, or if anything fails; the caller then uses `open`, which reports that.
   */
  readClosedNow?(path: string, into: Uint8Array, length: number, position: number): number | undefined;
  /**
   * Returns a text that changes with the file, or with the entries of the folder, as far as the file system's times can
   * tell. It answers at once, and returns undefined if that has not proved quick, or the times cannot be trusted.
   */
  stampNow?(path: string): string | undefined;
  /** Returns a file's length at once, or -1 if it is missing. It is undefined if that has not proved quick, or fails. */
  lengthNow?(path: string): number | undefined;
  /**
   * Renames a file over any file at `to`, whose rights it takes, or a folder to a free name. Syncing the parent folder
   * makes it durable.
   */
  rename(from: string, to: string): Promise<void>;
  unlink(path: string): Promise<void>;
  /** Makes one folder, whose parent must exist. Like a new file, it takes its parent's rights, unless it is private. */
  makeFolder(path: string, isPrivate?: boolean): Promise<void>;
  /** Removes an empty folder. */
  removeFolder(path: string): Promise<void>;
  /** Makes the folder's entries durable. */
  syncFolder(path: string): Promise<void>;
  /** The names in a folder, in no order. */
  list(path: string): Promise<string[]>;
  /** If `followLink` is false, a symbolic link is measured rather than its target. */
  stat(path: string, followLink?: boolean): Promise<FileStat>;
  /** Takes the store's one writer lock, in `folder`/LOCK, or throws a `LOCKED` StoreError that names the holder. */
  lock(folder: string): Promise<WriterLock>;
}

/**
 * "write" opens an existing file for reading and writing, and "create" makes the file or empties it. "writeThrough" is
 * like "write", but the bytes of each write, and the length that they need, are durable when it returns.
 */
export type OpenMode = "read" | "write" | "writeThrough" | "create";

export interface DiskFile {
  /** Returns the number of bytes read, which may be fewer than asked for, and is 0 at the end of the file. */
  read(into: Uint8Array, position: number): Promise<number>;
  /**
   * Reads up to `length` bytes at once, on the calling thread, where that has proved quick. It returns undefined if it
   * has not, or if the read fails; the caller then uses `read`, which reports the failure.
   */
  readNow?(into: Uint8Array, length: number, position: number): number | undefined;
  /** Returns the number of bytes written, which may be fewer than were given. */
  write(bytes: Uint8Array, position: number): Promise<number>;
  /**
   * Makes the contents and the length durable, but not the folder entry, as fdatasync does. With `inline`, it blocks
   * the calling thread until then.
   */
  sync(inline?: boolean): Promise<void>;
  truncate(length: number): Promise<void>;
  length(): Promise<number>;
  /**
   * Returns this file's length if `path` still leads to it, and undefined if it leads to another file or to none. It
   * runs at every commit, so it answers at once, and throws where the other calls reject.
   */
  lengthAt(path: string): number | undefined;
  /** Whether `lengthAt` would give a length, for a disk that can tell that more cheaply. */
  isAt?(path: string): boolean;
  close(): Promise<void>;
}

export interface FileStat {
  isFolder: boolean;
  fileBytes: number;
  /** The space that the file system has allocated. */
  diskBytes: number;
  /** If the file has other hard links, this is the same for all of them. */
  linkId?: string;
}

export interface WriterLock {
  /**
   * Throws a `LOCKED` StoreError if the lock has been lost, or if the folder's path no longer leads to the folder that
   * was locked. Once it has thrown that, it always does. It runs before every commit, so it must be cheap.
   */
  check(): void;
  release(): Promise<void>;
}
