import type { Job } from "./stream.js";

/** An `S3Client` of `@aws-sdk/client-s3`. It is described here so that these types do not need that package. */
export interface S3Client {
  send(command: never, options?: never): unknown;
}

/** A folder, `s3://bucket/prefix` with the AWS SDK's usual settings, or the same with a client of your own. */
export type ArchiveLocation = string | { url: string; client: S3Client };

/** The whole store at one instant. */
export interface Snapshot {
  /** By the store's clock. */
  time: number;
  /** The size of the store that it restores. */
  bytes: number;
}

/** Options of `archive`. Progress is counted in bytes, for each snapshot anew. */
export interface ArchiveOptions extends Job {
  /** Goes on until `signal` aborts, and then takes a last snapshot and resolves. */
  follow?: boolean | undefined;
  /** With `follow`, a snapshot is taken in each interval in which the store changed. Default 1,000. */
  intervalMs?: number | undefined;
  /** Older snapshots are dropped, except the newest. Default 30 days. */
  keepMs?: number | undefined;
  /** Is called once a snapshot is whole in the archive. */
  onSnapshot?: ((snapshot: Snapshot) => void) | undefined;
}

/** Options of `restore`. Progress is counted in bytes. */
export interface RestoreOptions extends Job {
  /** Takes the last snapshot no later than this, rather than the newest. */
  at?: number | Date | undefined;
  /** Does nothing if the folder holds a store, or the archive holds no snapshot. */
  ifMissing?: boolean | undefined;
}
