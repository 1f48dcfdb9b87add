// Opens a backup that a crash stopped after its commit, when some of its files are still under their staged names.

import { join, relative, sep } from "node:path";
import type { Disk } from "../../disk/disk.js";
import { Files, isMissing } from "../../disk/files.js";
import { asStoreError, quote } from "../../message/errors.js";
import { STREAMS_FOLDER } from "../stream-folders.js";
import { finishBackup, type Manifest, NEXT_MANIFEST_FILE, readManifest, stagedPath } from "./manifest.js";

/**
 * Returns the disk through which to open the store in `dir`. A writer finishes such a backup first. A read-only store
 * may change nothing, so it is given a view of the folder as it will be.
 */
export async function withBackupFinished(disk: Disk, dir: string, readOnly: boolean): Promise<Disk> {
  const files = new Files(disk);
  const next = (await files.stat(dir))?.isFolder && (await readManifest(files, join(dir, NEXT_MANIFEST_FILE)));
  if (!next) return disk;
  if (readOnly) return finishedView(disk, dir, next);
  const lock = await disk.lock(dir).catch((error) => Promise.reject(asStoreError(error, `locking ${quote(dir)}`)));
  await finishBackup(files, dir).finally(() => lock.release());
  return disk;
}

function finishedView(disk: Disk, dir: string, { streams }: Manifest): Disk {
  const atAnyName = async <T>(path: string, call: (path: string) => Promise<T>): Promise<T> => {
    const [top, stream, ...rest] = relative(dir, path).split(sep);
    const inStagedStream = top === STREAMS_FOLDER && stream ? [join(stagedPath(join(dir, top, stream)), ...rest)] : [];
    for (const staged of [...inStagedStream, stagedPath(path)]) {
      try {
        return await call(staged);
      } catch (error) {
        if (!isMissing(error)) throw error;
      }
    }
    return call(path);
  };

  const list = async (path: string): Promise<string[]> => {
    const [top, stream, subfolder] = relative(dir, path).split(sep);
    if (top !== STREAMS_FOLDER) return disk.list(path);
    if (stream === undefined) return [...streams.keys()];
    const paths = [...(streams.get(stream)?.files.keys() ?? [])].map((file) => file.split("/"));
    const names = paths.flatMap(([first, second]) => (!subfolder ? first : first === subfolder ? second : []));
    return [...new Set(names)];
  };

  return {
    openFilesBlockRenames: disk.openFilesBlockRenames,
    open: (path, mode) => (mode === "read" ? atAnyName(path, (each) => disk.open(each, mode)) : disk.open(path, mode)),
    stat: (path, followLink) => atAnyName(path, (each) => disk.stat(each, followLink)),
    list,
    rename: (from, to) => disk.rename(from, to),
    unlink: (path) => disk.unlink(path),
    makeFolder: (path, isPrivate) => disk.makeFolder(path, isPrivate),
    removeFolder: (path) => disk.removeFolder(path),
    syncFolder: (path) => disk.syncFolder(path),
    lock: (folder) => disk.lock(folder),
  };
}
