// Tells whether a path of the real file system still leads to a file that is open.

import fs from "node:fs";
import { dirname } from "node:path";
import { codeOf } from "../message/errors.js";

const LEADS_NOWHERE = new Set(["ENOENT", "ENOTDIR", "ELOOP", "ESTALE"]);
// On Windows, some versions of Node give one file different device numbers by path and by descriptor.
const COMPARES_DEVICES = process.platform !== "win32";
// Since Linux 6.13, a stat of a file makes its next write store a new timestamp, and on some file systems the sync
// then takes half as long again. So the folder of a busy file is looked at instead, as a file cannot leave it unless
// the folder changes.
const WATCHES_FOLDER = process.platform === "linux";
// A file system may not keep a folder's times, so the file itself is looked at again after this long.
const TRUST_FOLDER_MS = 100;

const probe = Buffer.alloc(2);

/** What was seen when a path was last found to lead to the file. */
interface Sighting {
  path: string;
  folderPath: string;
  folder: fs.Stats;
  length: number;
  trustedUntil: number;
}

/** A file system gives a removed file's number to the next file, so this holds only while the file is open. */
export class FileIdentity {
  readonly #fd: number;
  readonly #device: number | bigint;
  readonly #inode: number | bigint;
  readonly #statOptions: fs.StatOptions;
  #sighting: Sighting | undefined;

  constructor(fd: number) {
    const { dev, ino } = fs.fstatSync(fd, { bigint: true });
    this.#fd = fd;
    // The numbers of some file systems, such as NTFS, are too large for a double. Elsewhere, doubles are quicker.
    const bigint = dev > Number.MAX_SAFE_INTEGER || ino > Number.MAX_SAFE_INTEGER;
    this.#device = bigint ? dev : Number(dev);
    this.#inode = bigint ? ino : Number(ino);
    this.#statOptions = { bigint };
  }

  /** Looks at the file itself, and returns its details if `path` leads to it. */
  statAt(path: string): fs.Stats | fs.BigIntStats | undefined {
    const found = unlessMissing(() => fs.statSync(path, this.#statOptions));
    return found?.ino === this.#inode && (found.dev === this.#device || !COMPARES_DEVICES) ? found : undefined;
  }

  isAt(path: string): boolean {
    return this.#trustedSighting(path) !== undefined || this.#look(path) !== undefined;
  }

  /** Returns the file's length if `path` leads to it, and undefined if it leads to another file or to none. */
  lengthAt(path: string): number | undefined {
    const seen = this.#trustedSighting(path);
    return seen && this.#endsAt(seen.length) ? seen.length : this.#look(path);
  }

  /** Notes a write that ends at `end`, so that the file's own growth is no reason to look at it. */
  expectWriteTo(end: number): void {
    if (this.#sighting) this.#sighting.length = Math.max(this.#sighting.length, end);
  }

  #trustedSighting(path: string): Sighting | undefined {
    const seen = this.#sighting;
    if (seen?.path !== path || performance.now() > seen.trustedUntil) return undefined;
    const folder = unlessMissing(() => fs.statSync(seen.folderPath));
    const { dev, ino, ctimeMs } = seen.folder;
    return folder?.ino === ino && folder.dev === dev && folder.ctimeMs === ctimeMs ? seen : undefined;
  }

  #look(path: string): number | undefined {
    const folderPath = dirname(path);
    const folder = WATCHES_FOLDER ? unlessMissing(() => fs.statSync(folderPath)) : undefined;
    const file = this.statAt(path);
    this.#sighting = undefined;
    if (!file) return undefined;
    const length = Number(file.size);
    // Times move in ticks. Only once the file shows a later tick is the folder's next change sure to move its time.
    if (folder && Math.floor(Number(file.ctimeMs)) > Math.ceil(folder.ctimeMs))
      this.#sighting = { path, folderPath, folder, length, trustedUntil: performance.now() + TRUST_FOLDER_MS };
    return length;
  }

  #endsAt(length: number): boolean {
    try {
      return length > 0 && fs.readSync(this.#fd, probe, 0, probe.length, length - 1) === 1;
    } catch {
      return false;
    }
  }
}

function unlessMissing<T>(stat: () => T): T | undefined {
  try {
    return stat();
  } catch (error) {
    if (LEADS_NOWHERE.has(codeOf(error) ?? "")) return undefined;
    throw error;
  }
}
