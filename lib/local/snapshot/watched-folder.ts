// Follows the entries of a folder, and tells when no file in it can have been replaced.

import type { Files } from "../../disk/files.js";

/** Times move in ticks of up to two seconds, so only a stamp that has lasted longer is sure to move at the next change. */
const TICK_MS = 2500;
/** A file system may not keep a folder's times, so its files are looked at again after this long. */
const TRUST_MS = 60_000;

export class WatchedFolder<Entry> {
  readonly entries = new Map<string, Entry>();
  /** The entries were all looked at after the folder last changed, so it is enough to look at the folder. */
  isQuiet = false;
  readonly #files: Files;
  readonly #path: string;
  readonly #watch: ((name: string) => Promise<Entry | undefined>) | undefined;
  #stamp: string | undefined;
  #stampSeenAt = 0;
  #quietSince = 0;

  /** `watch` is given each new name, and returns undefined for one that is not the store's. */
  constructor(files: Files, path: string, watch?: (name: string) => Promise<Entry | undefined>) {
    this.#files = files;
    this.#path = path;
    this.#watch = watch;
  }

  /** Returns whether an entry has come or gone, or the folder has stopped being quiet. */
  async look(): Promise<boolean> {
    const [stamp, now, wasQuiet] = [this.#files.stampNow(this.#path), performance.now(), this.isQuiet];
    this.isQuiet &&= stamp === this.#stamp && now - this.#quietSince < TRUST_MS;
    if (stamp !== undefined && stamp !== this.#stamp) [this.#stamp, this.#stampSeenAt] = [stamp, now];
    return !this.isQuiet && ((await this.#list()) || wasQuiet);
  }

  /** Notes that the folder and its entries have all been looked at since `time`. */
  lookedAtSince(time: number): void {
    if (this.isQuiet || this.#stamp === undefined || time - this.#stampSeenAt < TICK_MS) return;
    this.isQuiet = true;
    this.#quietSince = time;
  }

  async #list(): Promise<boolean> {
    if (!this.#watch) return false;
    const names = new Set(await this.#files.listComposed(this.#path));
    let hasChanged = false;
    for (const name of this.entries.keys()) if (!names.has(name)) hasChanged = this.entries.delete(name);
    for (const name of names) {
      if (this.entries.has(name)) continue;
      const entry = await this.#watch(name);
      if (entry === undefined) continue;
      this.entries.set(name, entry);
      hasChanged = true;
    }
    return hasChanged;
  }
}
