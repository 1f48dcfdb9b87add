// The `Disk` of the real file system. Small calls run on this thread while they prove fast, and the rest run on the
// threadpool.

import fs from "node:fs";
import { codeOf } from "../message/errors.js";
import type { Disk, DiskFile } from "./disk.js";
import { FileIdentity } from "./file-identity.js";
import { InlineGate } from "./inline-gate.js";
import { lockStore } from "./lock.js";
import { sleep } from "./real-timers.js";
import { keepRights, makeSubfolder, openOrCreate, PRIVATE_FOLDER } from "./rights.js";
import { windowsDisk } from "./windows-disk.js";

const IS_WINDOWS = process.platform === "win32";
const MAX_INLINE_BYTES = 512 * 1024;
const OPEN_FLAGS = { read: "r", write: "r+", writeThrough: fs.constants.O_RDWR | fs.constants.O_DSYNC };
// On macOS, O_DSYNC leaves the bytes in the drive's cache. Other runtimes do not promise to pass the flag on.
const CAN_WRITE_THROUGH = process.platform === "linux" && !process.versions.deno && !process.versions.bun;
// A file system answers with these codes if it cannot sync folders at all. A sync that fails gives EIO or ENOSPC.
const NO_FOLDER_SYNC = new Set(["EINVAL", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EISDIR", "EBADF"]);

type Callback<T> = (error: Error | null, result?: T) => void;

const gate = new InlineGate();

function onThreadpool<T = void>(start: (done: Callback<T>) => void): Promise<T> {
  return new Promise((resolve, reject) => {
    start((error, result) => {
      gate.loopTurned();
      if (error) reject(error);
      else resolve(result as T);
    });
  });
}

function inline<T>(call: () => T): Promise<T> {
  try {
    return Promise.resolve(gate.run(call));
  } catch (error) {
    return Promise.reject(error);
  }
}

/** It is undefined if the gate is shut or the call fails. The caller then takes the slow way, which reports failures. */
function tryInline<T>(call: () => T): T | undefined {
  try {
    return gate.isOpen ? gate.run(call) : undefined;
  } catch {
    return undefined;
  }
}

function closedFileError(): Error {
  return Object.assign(new Error("EBADF: the file is closed"), { code: "EBADF" });
}

class NodeFile implements DiskFile {
  readonly #fd: number;
  /** Each write waits for the drive, so none may run on this thread. */
  readonly #writesThrough: boolean;
  #identity: FileIdentity | undefined;
  #callsInFlight = 0;
  #onIdle: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  constructor(fd: number, writesThrough = false) {
    this.#fd = fd;
    this.#writesThrough = writesThrough;
  }

  read(into: Uint8Array, position: number): Promise<number> {
    return this.#mayInline(into.length)
      ? inline(() => fs.readSync(this.#fd, into, 0, into.length, position))
      : this.#pooled((done) => fs.read(this.#fd, into, 0, into.length, position, done));
  }

  readNow(into: Uint8Array, length: number, position: number): number | undefined {
    try {
      return this.#mayInline(length) ? gate.run(() => fs.readSync(this.#fd, into, 0, length, position)) : undefined;
    } catch {
      return undefined;
    }
  }

  write(bytes: Uint8Array, position: number): Promise<number> {
    this.#identity?.expectWriteTo(position + bytes.length);
    return !this.#writesThrough && this.#mayInline(bytes.length)
      ? inline(() => fs.writeSync(this.#fd, bytes, 0, bytes.length, position))
      : this.#pooled((done) => fs.write(this.#fd, bytes, 0, bytes.length, position, done));
  }

  async sync(inline = false): Promise<void> {
    if (inline && !this.#closing) fs.fdatasyncSync(this.#fd);
    else await this.#pooled((done) => fs.fdatasync(this.#fd, done));
  }

  truncate(length: number): Promise<void> {
    return this.#pooled((done) => fs.ftruncate(this.#fd, length, done));
  }

  length(): Promise<number> {
    return this.#mayInline(0)
      ? inline(() => fs.fstatSync(this.#fd).size)
      : this.#pooled((done) => fs.fstat(this.#fd, (error, stats) => done(error, stats?.size)));
  }

  lengthAt(path: string): number | undefined {
    return this.#identify().lengthAt(path);
  }

  isAt(path: string): boolean {
    return this.#identify().isAt(path);
  }

  close(): Promise<void> {
    this.#closing ??= this.#closeWhenIdle();
    return this.#closing;
  }

  // The system hands a closed descriptor's number to the next file, so a late call would land in that file.
  async #closeWhenIdle(): Promise<void> {
    if (this.#callsInFlight > 0) {
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    }
    if (gate.isOpen && this.#isLinked()) gate.run(() => fs.closeSync(this.#fd));
    else await onThreadpool((done) => fs.close(this.#fd, done));
  }

  /** The last close of a file that has been replaced frees all its pages, which takes milliseconds. */
  #isLinked(): boolean {
    try {
      return fs.fstatSync(this.#fd).nlink > 0;
    } catch {
      return false;
    }
  }

  #identify(): FileIdentity {
    if (this.#closing) throw closedFileError();
    this.#identity ??= new FileIdentity(this.#fd);
    return this.#identity;
  }

  #mayInline(bytes: number): boolean {
    return bytes <= MAX_INLINE_BYTES && !this.#closing && gate.isOpen;
  }

  #pooled<T = void>(start: (done: Callback<T>) => void): Promise<T> {
    if (this.#closing) return Promise.reject(closedFileError());
    return onThreadpool((done) => {
      start((error, result) => {
        if (--this.#callsInFlight === 0) this.#onIdle?.();
        done(error, result);
      });
      this.#callsInFlight++;
    });
  }
}

const systemCalls: Disk = {
  canWriteThrough: CAN_WRITE_THROUGH,

  async open(path, mode) {
    if (mode === "read" && gate.isOpen) return new NodeFile(gate.run(() => fs.openSync(path, "r")));
    if (mode === "create") return new NodeFile(await openOrCreate(path, fs.constants.O_TRUNC));
    const fd = await onThreadpool<number>((done) => fs.open(path, OPEN_FLAGS[mode], done));
    return new NodeFile(fd, mode === "writeThrough");
  },

  readClosedNow(path, into, length, position) {
    const read = (): number => {
      const fd = fs.openSync(path, fs.constants.O_RDONLY);
      try {
        return fs.readSync(fd, into, 0, length, position);
      } finally {
        fs.closeSync(fd);
      }
    };
    return tryInline(read);
  },

  stampNow(path) {
    const stamp = (): string => {
      const stats = fs.statSync(path, { throwIfNoEntry: false });
      return stats ? `${stats.ino} ${stats.ctimeMs}` : "";
    };
    return IS_WINDOWS ? undefined : tryInline(stamp);
  },

  lengthNow: (path) => tryInline(() => fs.statSync(path, { throwIfNoEntry: false })?.size ?? -1),

  async rename(from, to) {
    await keepRights(from, to);
    await onThreadpool((done) => fs.rename(from, to, done));
  },

  unlink: (path) => onThreadpool((done) => fs.unlink(path, done)),
  makeFolder: (path, isPrivate) =>
    isPrivate ? onThreadpool((done) => fs.mkdir(path, PRIVATE_FOLDER, done)) : makeSubfolder(path),
  removeFolder: (path) => onThreadpool((done) => fs.rmdir(path, done)),
  list: (path) => onThreadpool((done) => fs.readdir(path, done)),

  async syncFolder(path) {
    // Windows flushes only what is open for writing, and other systems open no folder for that.
    const fd = await onThreadpool<number>((done) => fs.open(path, IS_WINDOWS ? "r+" : "r", done));
    try {
      await onThreadpool((done) => fs.fsync(fd, done));
    } catch (error) {
      if (!NO_FOLDER_SYNC.has(codeOf(error) ?? "")) throw error;
    } finally {
      await new NodeFile(fd).close();
    }
  },

  async stat(path, followLink = true) {
    const stats = await onThreadpool<fs.Stats>((done) => (followLink ? fs.stat(path, done) : fs.lstat(path, done)));
    return {
      isFolder: stats.isDirectory(),
      fileBytes: stats.size,
      diskBytes: stats.blocks * 512,
      linkId: stats.nlink > 1 && !stats.isDirectory() ? `${stats.dev}:${stats.ino}` : undefined,
    };
  },

  lock: lockStore,
};

/** The real file system, on raw descriptors. */
export const nodeDisk: Disk = IS_WINDOWS ? windowsDisk(systemCalls, sleep) : systemCalls;
