// What stands behind a `FileStore`: the store's files themselves, or the process that holds them.

import type { StreamConfig } from "../api/config.js";
import type { BackupOptions, Encryption, MessageStore, Secret, StoreStats } from "../api/store.js";
import type { Job, Stream } from "../api/stream.js";
import type { StoreUsage } from "../api/usage.js";

/** The calls are described on `FileStore`. Each back end checks the arguments. */
export interface StoreBackend extends Omit<MessageStore, "bucket"> {
  stream(name: string, config?: StreamConfig): Promise<Stream>;
  stats(): Promise<StoreStats>;
  usage(): Promise<StoreUsage>;
  backup(toDir: string, options?: BackupOptions): Promise<void>;
  rotateKey(next: Secret): Promise<void>;
  encrypt(encryption: Encryption, options?: Job): Promise<void>;
}
