// The `Disk` behind `FileStore.memory`, which keeps one store's files in memory.

import { basename, dirname, join, resolve, sep } from "node:path";
import type { Disk, DiskFile, FileStat, OpenMode, WriterLock } from "./disk.js";

const MOUNT = resolve("/:memory:");

/** The folder of a store in memory, as it appears in paths and messages. */
export const MEMORY_FOLDER = join(MOUNT, "store");

type Folder = Map<string, Folder | Contents>;

/** The bytes of a file. The buffer is zero past `length`, so a file that grows shows zeros in the gap. */
class Contents {
  #buffer = new Uint8Array(0);
  length = 0;

  read(into: Uint8Array, length: number, position: number): number {
    const bytes = this.#buffer.subarray(position, Math.min(position + length, this.length));
    into.set(bytes);
    return bytes.length;
  }

  write(bytes: Uint8Array, position: number): number {
    this.resize(Math.max(this.length, position + bytes.length));
    this.#buffer.set(bytes, position);
    return bytes.length;
  }

  resize(length: number): void {
    if (length > this.#buffer.length) {
      const grown = new Uint8Array(Math.max(length, 2 * this.#buffer.length));
      grown.set(this.#buffer);
      this.#buffer = grown;
    }
    this.#buffer.fill(0, length, this.length);
    this.length = length;
  }
}

/** Holds the paths of `MEMORY_FOLDER` in memory. Any other path goes to the real disk, so that a backup is real. */
export class MemoryDisk implements Disk {
  readonly #real: Disk;
  readonly #root: Folder = new Map();

  constructor(real: Disk) {
    this.#real = real;
  }

  async open(path: string, mode: OpenMode): Promise<DiskFile> {
    if (!isMounted(path)) return this.#real.open(path, mode);
    if (mode === "create" && !this.#find(path)) this.#folder(dirname(path)).set(basename(path), new Contents());
    const contents = this.#file(path);
    if (mode === "create") contents.resize(0);
    return {
      read: async (into, position) => contents.read(into, into.length, position),
      readNow: (into, length, position) => contents.read(into, length, position),
      write: async (bytes, position) => contents.write(bytes, position),
      truncate: async (length) => contents.resize(length),
      length: async () => contents.length,
      lengthAt: (at) => (this.#find(at) === contents ? contents.length : undefined),
      sync: async () => {},
      close: async () => {},
    };
  }

  async rename(from: string, to: string): Promise<void> {
    if (!isMounted(from)) return this.#real.rename(from, to);
    const [entry, target] = [this.#entry(from), this.#folder(dirname(to))];
    if (target.get(basename(to)) instanceof Map) throw systemError("EEXIST", to);
    this.#detach(from);
    target.set(basename(to), entry);
  }

  async unlink(path: string): Promise<void> {
    if (!isMounted(path)) return this.#real.unlink(path);
    this.#file(path);
    this.#detach(path);
  }

  async makeFolder(path: string, isPrivate?: boolean): Promise<void> {
    if (!isMounted(path)) return this.#real.makeFolder(path, isPrivate);
    if (this.#find(path)) throw systemError("EEXIST", path);
    this.#folder(dirname(path)).set(basename(path), new Map());
  }

  async removeFolder(path: string): Promise<void> {
    if (!isMounted(path)) return this.#real.removeFolder(path);
    if (this.#folder(path).size > 0) throw systemError("ENOTEMPTY", path);
    this.#detach(path);
  }

  async syncFolder(path: string): Promise<void> {
    if (!isMounted(path)) return this.#real.syncFolder(path);
    this.#folder(path);
  }

  async list(path: string): Promise<string[]> {
    return isMounted(path) ? [...this.#folder(path).keys()] : this.#real.list(path);
  }

  async stat(path: string, followLink?: boolean): Promise<FileStat> {
    if (!isMounted(path)) return this.#real.stat(path, followLink);
    const entry = this.#entry(path);
    const bytes = entry instanceof Map ? 0 : entry.length;
    return { isFolder: entry instanceof Map, fileBytes: bytes, diskBytes: bytes };
  }

  /** No other writer can reach this disk. The store releases the lock when it closes, and that frees its files. */
  async lock(folder: string): Promise<WriterLock> {
    if (!isMounted(folder)) return this.#real.lock(folder);
    return { check() {}, release: async () => this.#root.clear() };
  }

  #find(path: string): Folder | Contents | undefined {
    let entry: Folder | Contents | undefined = this.#root;
    for (const name of path.slice(MOUNT.length).split(sep).slice(1))
      entry = entry instanceof Map ? entry.get(name) : undefined;
    return entry;
  }

  #entry(path: string): Folder | Contents {
    const entry = this.#find(path);
    if (!entry) throw systemError("ENOENT", path);
    return entry;
  }

  #file(path: string): Contents {
    const entry = this.#entry(path);
    if (entry instanceof Map) throw systemError("EISDIR", path);
    return entry;
  }

  #folder(path: string): Folder {
    const entry = this.#entry(path);
    if (entry instanceof Contents) throw systemError("ENOTDIR", path);
    return entry;
  }

  #detach(path: string): void {
    this.#folder(dirname(path)).delete(basename(path));
  }
}

function isMounted(path: string): boolean {
  return path === MOUNT || path.startsWith(MOUNT + sep);
}

function systemError(code: string, path: string): Error {
  return Object.assign(new Error(`${code}: ${path}`), { code });
}
