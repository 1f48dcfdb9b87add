// blkstore/archive: snapshots of a store in a folder or on S3, and a restore to any of them.

export type { ArchiveLocation, ArchiveOptions, RestoreOptions, Snapshot } from "../api/archive.js";
export { archive } from "./archive.js";
export { restore, snapshots } from "./restore.js";
