// Adapts a `Disk` to Windows, where a file that another process has open, however briefly, gets in the way.
//
// While any process has a file open, Windows refuses to rename over it or to rename a folder above it. A deleted file
// may keep its name until the last close, and until then can be neither opened nor made anew. Virus scanners and
// indexers open every new file, and read-only stores open the files that they read, so such refusals are retried.

import { codeOf } from "../message/errors.js";
import type { Disk } from "./disk.js";

const PASSING = new Set(["EPERM", "EBUSY", "EACCES", "ENOTEMPTY"]);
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

  return {
    openFilesBlockRenames: true,
    open: (path, mode) => retrying(() => disk.open(path, mode)),
    rename: (from, to) => retrying(() => disk.rename(from, to)),
    unlink: (path) => retrying(() => disk.unlink(path)),
    makeFolder: (path) => retrying(() => disk.makeFolder(path)),
    removeFolder: (path) => retrying(() => disk.removeFolder(path)),
    syncFolder: (path) => disk.syncFolder(path),
    list: (path) => retrying(() => disk.list(path)),
    stat: (path, followLink) => retrying(() => disk.stat(path, followLink)),
    lock: (folder) => retrying(() => disk.lock(folder)),
  };
}
