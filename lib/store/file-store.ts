// The public entry point. It chooses a back end when it opens, checks the arguments of each call, and passes it on.

import type { Bucket, BucketConfig } from "../api/bucket.js";
import type { StreamConfig } from "../api/config.js";
import type { BackupOptions, Encryption, MessageStore, Secret, StoreOptions, StoreStats } from "../api/store.js";
import type { Job, Stream } from "../api/stream.js";
import type { StoreUsage } from "../api/usage.js";
import { checkSecret } from "../crypto/secret.js";
import { Files } from "../disk/files.js";
import { MEMORY_FOLDER, MemoryDisk } from "../disk/memory-disk.js";
import { nodeDisk } from "../disk/node-disk.js";
import { Buckets, FULL_SUPPORT } from "../kv/buckets.js";
import type { SnapshotSource, StoreBackend, StoreSite } from "../local/backend.js";
import { LocalStore } from "../local/local-store.js";
import { StoreMeta } from "../local/meta/store-meta.js";
import { type Dependencies, noSuchStore } from "../local/open.js";
import { physicalUsage } from "../local/usage/usage.js";
import { quote, StoreError } from "../message/errors.js";
import { checkName } from "../message/names.js";
import { boolean, checkOptions } from "../message/options.js";
import { checkConfig } from "../policy/config.js";
import { checkJob, JOB_RULES } from "../util/job.js";
import { publicStream } from "./file-stream.js";
import { checkFolder, checkStoreOptions, isRemote } from "./options.js";

/** A folder of streams, which one process writes, for itself or with `shared` for others too, and any number read. */
export class FileStore implements MessageStore {
  readonly #buckets = new Buckets(
    {
      stream: (name, config) => this.stream(name, config),
      openOrCreate: async (name, config) =>
        publicStream(this.#backend, await this.#backend.stream(name, {}, checkConfig(config))),
    },
    FULL_SUPPORT,
  );
  readonly #backend: StoreBackend;

  private constructor(backend: StoreBackend) {
    this.#backend = backend;
  }

  /** Opens the store in a folder, creating it if need be, and recovers from any crash. */
  static open(dir: string, options?: StoreOptions): Promise<FileStore>;
  /** @internal */
  static open(dir: string, options: StoreOptions | undefined, dependencies: Dependencies): Promise<FileStore>;
  static async open(dir: string, given?: StoreOptions, dependencies: Dependencies = {}): Promise<FileStore> {
    const [folder, options] = [checkFolder(dir), checkStoreOptions(given)];
    if (!options.shared || options.readOnly) return new FileStore(await LocalStore.open(folder, options, dependencies));
    const { SharedStore } = await import("../shared/shared-store.js");
    return new FileStore(await SharedStore.open(folder, options, dependencies, publicStream));
  }

  /** The real store on a disk in memory, for tests. It is gone at `close`, but `backup` writes to a real folder. */
  static async memory(options?: StoreOptions): Promise<FileStore> {
    const checked = checkStoreOptions(options);
    if (checked.readOnly || checked.create === false) {
      const problem = "A store in memory starts empty, so it cannot be opened with readOnly: true or create: false";
      throw new StoreError("INVALID_ARGUMENT", `${problem}. Leave the option out.`);
    }
    return new FileStore(await LocalStore.open(MEMORY_FOLDER, checked, { disk: new MemoryDisk(nodeDisk) }));
  }

  /** The sizes of a store's files, which need no secret. Messages, logical sizes and codecs are left empty. */
  static async physicalUsage(dir: string): Promise<StoreUsage> {
    const [folder, files] = [checkFolder(dir), new Files(nodeDisk)];
    const storeMeta = new StoreMeta(files, folder);
    if (!(await storeMeta.load())) throw noSuchStore(folder);
    return { ...(await physicalUsage(files, folder)), maxDiskBytes: storeMeta.maxDiskBytes };
  }

  /** Opens the stream, creating it if need be, and applies the config fields given. */
  async stream(name: string, config?: StreamConfig): Promise<Stream> {
    checkName(name, "stream");
    return publicStream(this.#backend, await this.#backend.stream(name, checkConfig(config)));
  }

  /** Opens the bucket, creating it if need be, and applies the config fields given. It is the stream `KV_<name>`. */
  bucket(name: string, config?: BucketConfig): Promise<Bucket> {
    return this.#buckets.open(name, config);
  }

  /** The names of the streams, in sorted order. */
  streamNames(): Promise<string[]> {
    return this.#backend.streamNames();
  }

  /** Removes a stream with its messages and consumers. Returns whether there was one. */
  async deleteStream(name: string): Promise<boolean> {
    checkName(name, "stream");
    return this.#backend.deleteStream(name);
  }

  /** Counts since the writer opened the store, for metrics. It does no I/O. */
  stats(): Promise<StoreStats> {
    return this.#backend.stats();
  }

  /** Logical, file and allocated bytes, by stream and block. */
  usage(): Promise<StoreUsage> {
    return this.#backend.usage();
  }

  /** A consistent copy, taken while writes go on, that opens as a store with the same secret. */
  async backup(toDir: string, options?: BackupOptions): Promise<void> {
    checkOptions(options, { ...JOB_RULES, incremental: boolean }, "the options of backup");
    options?.signal?.throwIfAborted();
    if (isRemote(toDir)) {
      const problem = `${quote(toDir)} is not a folder, and a backup is written only to a folder on this machine`;
      const wayOut = 'For S3, use archive from "blkstore/archive", or run "blkstore archive"';
      throw new StoreError("INVALID_ARGUMENT", `${problem}. ${wayOut}. If this is a folder, put ./ in front.`);
    }
    return this.#backend.backup(checkFolder(toDir), options);
  }

  /** @internal */
  snapshots(): SnapshotSource {
    return this.#backend.snapshots();
  }

  /** @internal */
  site(): StoreSite {
    return this.#backend.site();
  }

  /** Wraps the store key anew; blocks are not rewritten. After a crash, exactly one of the two secrets opens the store. */
  async rotateKey(next: Secret): Promise<void> {
    return this.#backend.rotateKey(checkSecret(next));
  }

  /** Encrypts a plain store in place, while it is in use. After a crash, opening it with the secret resumes. */
  async encrypt(encryption: Encryption, options?: Job): Promise<void> {
    const secret = checkSecret(encryption);
    checkJob(options);
    return this.#backend.encrypt(secret, options);
  }

  /** Finishes pending appends and seals in progress, and lets go of the lock. */
  close(): Promise<void> {
    return this.#backend.close();
  }

  /** The same as `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
