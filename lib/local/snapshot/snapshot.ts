// What a snapshot is, and what taking one asks of the store's writer.

/** One file of a store as it was at a snapshot's instant. */
export interface SnapshotFile {
  /** The path within the stream's folder, with forward slashes. */
  readonly path: string;
  /**
   * Of two files with one id, the shorter is the start of the longer. So the same length means that the file is
   * unchanged, and a greater one that it has only grown.
   */
  readonly id: string;
  /** It leaves out a zeroed tail, and any write that had not ended. */
  readonly length: number;
  /**
   * The file is a journal or a block of frames. Its id holds only among the snapshots of one `SnapshotSource`, because
   * two copies of a store may continue the file differently. Any other id holds in every process.
   */
  readonly grows: boolean;
}

export interface SnapshotStream {
  readonly name: string;
  /** It is empty if no file of the stream has a sound header. */
  readonly id: string;
  /** A checkpoint is among them, and a copy is whole without it. */
  readonly files: readonly SnapshotFile[];
  /** The stream's files could not be read, so none is listed. */
  readonly error?: Error;
}

/**
 * What a store holds at one instant. If a source gives this object or one of its streams again, nothing in it has
 * changed. It mostly does so for an idle one, and otherwise the ids and lengths of the files tell.
 */
export interface StoreContents {
  /** A store in format 1 has none. */
  readonly id: string | undefined;
  /** The text of `store.json`, and of its copy. */
  readonly storeJson: string;
  readonly streams: readonly SnapshotStream[];
}

/** The files of a store, byte for byte, as killing its writer at one instant would have left them. */
export interface Snapshot {
  readonly contents: StoreContents;
  /**
   * Reads a range of a file as it was at the instant. The writer never waits for a snapshot, so what the caller lacks
   * is held in memory, up to `MAX_HELD_BYTES`. Any other range comes from the disk, and is undefined if the writer has
   * replaced the file since. The caller then keeps what it has read, and takes another snapshot, which lacks less.
   */
  read(file: SnapshotFile, start?: number, end?: number): Promise<Buffer | undefined>;
  /** Lets go of the memory. */
  close(): void;
}

export interface SnapshotOptions {
  /** How many bytes of this file, from its start, the caller has already or does not want. */
  has?: (file: SnapshotFile, stream: SnapshotStream) => number;
  signal?: AbortSignal;
}

/** The writer, as far as a snapshot can reach it. Without it, a snapshot lacks what is only in the writer's memory. */
export interface SnapshotWriter {
  /** Has appends written before they are acknowledged, even with interval sync. Each call with true needs one with false. */
  stopWriteBehind?(isStopped: boolean): Promise<void> | void;
  /** Writes and syncs the appends that have been acknowledged, and rejects if it cannot. */
  flush?(): Promise<void>;
  /** Puts off changes to files for at most this long. With 0, it lets them go on. */
  pauseWrites?(limitMs: number): Promise<void> | void;
}
