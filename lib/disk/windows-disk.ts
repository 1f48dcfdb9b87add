// Adapts a `Disk` to Windows, where a file that another process has open, however briefly, gets in the way.
//
// While any process has a file open, Windows refuses to rename over it or to rename a folder above it. A deleted file
// may keep its name until the last close, and until then can be neither opened nor made anew. Virus scanners and
// indexers open every new file, and read-only stores open the files that they read, so such refusals are retried.
//
// libuv's rename is not written through, and not every file system of Windows can flush a folder. Flushing a file under
// its new name commits the rename, so a folder's sync does that for the files that were renamed into it.

import { dirname } from "node:path";
import { codeOf } from "../message/errors.js";
import type { Disk } from "./disk.js";

const PASSING = new Set(["EPERM", "EBUSY", "EACCES", "ENOTEMPTY"]);
/** A folder that cannot be flushed, or not by this user, gives one of these. */
const NO_FLUSH = new Set(["EPERM", "EACCES", "EISDIR", "EINVAL"]);
// A refusal that will not pass looks the same as one that will, so it is reported only after about five seconds.
const ATTEMPTS = 250;
const LONGEST_PAUSE_MS = 20;

/** `pause` waits in real time, because it waits for other processes. */
export function windowsDisk(disk: Disk, pause: (delayMs: number) => Promise<void>): Disk {
  async function retrying<T>(call: () => Promise<T>): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await call();
      } catch (error) {
        if (attempt === ATTEMPTS || !PASSING.has(codeOf(error) ?? "")) throw error;
        await pause(Math.min(attempt, LONGEST_PAUSE_MS));
      }
    }
  }

  /** The new names that no flush has covered yet. */
  const renamed = new Set<string>();

  async function syncFolder(folder: string): Promise<void> {
    for (const path of [...renamed].filter((each) => dirname(each) === folder)) {
      await flush(path).catch((error) => (codeOf(error) === "ENOENT" ? undefined : Promise.reject(error)));
      renamed.delete(path);
    }
    await disk
      .syncFolder(folder)
      .catch((error) => (NO_FLUSH.has(codeOf(error) ?? "") ? undefined : Promise.reject(error)));
  }

  async function flush(path: string): Promise<void> {
    if ((await retrying(() => disk.stat(path))).isFolder) return;
    const file = await retrying(() => disk.open(path, "write"));
    await file.sync().finally(() => file.close());
  }

  return {
    openFilesBlockRenames: true,
    open: (path, mode) => retrying(() => disk.open(path, mode)),
    rename: (from, to) => retrying(() => disk.rename(from, to)).then(() => void renamed.add(to)),
    unlink: (path) => retrying(() => disk.unlink(path)),
    makeFolder: (path, isPrivate) => retrying(() => disk.makeFolder(path, isPrivate)),
    removeFolder: (path) => retrying(() => disk.removeFolder(path)),
    syncFolder,
    list: (path) => retrying(() => disk.list(path)),
    stat: (path, followLink) => retrying(() => disk.stat(path, followLink)),
    lock: (folder) => retrying(() => disk.lock(folder)),
  };
}
