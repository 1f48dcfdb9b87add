import { nodeDisk } from "../../lib/disk/node-disk.js";

/** The real disk, counting what is done to files. */
export function watchedDisk() {
  const disk = {
    ...nodeDisk,
    openFiles: 0,
    mostOpenFiles: 0,
    counts: undefined,
    /** Bytes read, by path. */
    bytesRead: undefined,
    reset() {
      disk.counts = { read: 0, write: 0, sync: 0 };
      disk.bytesRead = new Map();
    },
    async open(path, mode) {
      const file = await nodeDisk.open(path, mode);
      disk.mostOpenFiles = Math.max(disk.mostOpenFiles, ++disk.openFiles);
      const counted =
        (call) =>
        async (...args) => {
          const result = await file[call](...args);
          disk.counts[call]++;
          if (call === "write" && mode === "writeThrough") disk.counts.sync++;
          if (call === "read") disk.bytesRead.set(path, (disk.bytesRead.get(path) ?? 0) + result);
          return result;
        };
      return {
        read: counted("read"),
        write: counted("write"),
        sync: counted("sync"),
        truncate: (length) => file.truncate(length),
        length: () => file.length(),
        lengthAt: (at) => file.lengthAt(at),
        close: () => file.close().finally(() => disk.openFiles--),
      };
    },
  };
  disk.reset();
  return disk;
}
