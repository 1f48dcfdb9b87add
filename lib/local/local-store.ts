// A store whose files this process reads and writes itself, and the calls that concern all of its streams.

import { join } from "node:path";
import type { StreamConfig } from "../api/config.js";
import type { BackupOptions, Encryption, Secret, StoreOptions, StoreStats } from "../api/store.js";
import type { Job } from "../api/stream.js";
import type { StoreUsage } from "../api/usage.js";
import type { WrappedKey } from "../crypto/secret.js";
import type { StoreKey } from "../crypto/store-key.js";
import { asStoreError, closedError, readOnlyError, StoreError } from "../message/errors.js";
import { KEY_MAP_BYTES } from "../policy/compaction.js";
import { Arena } from "../stream/write/arena.js";
import { Semaphore } from "../util/semaphore.js";
import type { LocalStreamBackend, StoreBackend, StoreSite } from "./backend.js";
import { backUp } from "./backup/backup.js";
import { finishEncrypting } from "./encrypt.js";
import { type Dependencies, type Opened, openFolder } from "./open.js";
import { ScheduledStreams } from "./scheduled-streams.js";
import { Scrubber } from "./scrubber.js";
import type { SnapshotWriter } from "./snapshot/snapshot.js";
import { SnapshotSource } from "./snapshot/source.js";
import { StoreSpace } from "./store-space.js";
import { STREAMS_FOLDER } from "./stream-folders.js";
import { type OpenStream, StreamRegistry } from "./stream-registry.js";
import { storeUsage } from "./usage/usage.js";

/** The calls are described on `FileStore`, which passes them on. */
export class LocalStore implements StoreBackend {
  readonly #dir: string;
  readonly #opened: Opened;
  readonly #streams: StreamRegistry;
  readonly #space: StoreSpace | undefined;
  readonly #scheduled: ScheduledStreams;
  readonly #mayCreate: boolean;
  /** Keeps backups and changes of key from overlapping. */
  readonly #wholeStoreJobs = new Semaphore();
  readonly #closing = new AbortController();
  #scrubber: Scrubber | undefined;
  #closed: Promise<void> | undefined;

  private constructor(dir: string, opened: Opened, options: StoreOptions, keyMapBytes: number) {
    this.#dir = dir;
    this.#opened = opened;
    const maxDiskBytes = options.readOnly ? opened.storeMeta.maxDiskBytes : options.maxDiskBytes || undefined;
    this.#space =
      maxDiskBytes && !options.readOnly ? new StoreSpace(opened.env, dir, maxDiskBytes, opened.storeMeta) : undefined;
    this.#scheduled = new ScheduledStreams(opened.env, opened.storeMeta);
    const compression = options.compression ?? "s2";
    const defaults = { compression, keyMapBytes, maxDiskBytes, space: this.#space, scheduled: this.#scheduled };
    this.#streams = new StreamRegistry(opened.env, join(dir, STREAMS_FOLDER), defaults, new Arena());
    this.#mayCreate = !options.readOnly && options.create !== false;
  }

  /** Takes a folder and options that have been checked. */
  static async open(folder: string, options: StoreOptions, dependencies: Dependencies): Promise<LocalStore> {
    const opened = await openFolder(folder, options, dependencies);
    const store = new LocalStore(folder, opened, options, dependencies.keyMapBytes ?? KEY_MAP_BYTES);
    if (!options.readOnly) {
      await store.#startBudget(options.maxDiskBytes || undefined).catch(async (error) => {
        await store.close().catch(() => {});
        throw error;
      });
    }
    if (opened.storeMeta.isConverting && !options.readOnly) {
      // The store is usable meanwhile, and a full disk or damage must not keep it shut.
      const { env, storeMeta } = opened;
      await finishEncrypting(env.files, folder, storeMeta, store.#streams, store.#closing.signal, undefined).catch(
        (error) => env.emit({ type: "error", error }),
      );
    }
    if (options.readOnly) return store;
    const [streams, closing] = [store.#streams, store.#closing.signal];
    store.#scrubber = new Scrubber(opened.env, opened.storeMeta, streams, closing);
    store.#scheduled.start(async (name) => (await streams.open(name)).config.meta.schedules.length > 0, closing);
    return store;
  }

  /** The store key, if the store is encrypted. */
  get key(): StoreKey | undefined {
    return this.#opened.storeMeta.protection.key;
  }

  async stream(name: string, fields?: StreamConfig, configIfNew = fields): Promise<LocalStreamBackend> {
    this.#checkOpen();
    const stream = await this.#streams.open(name, this.#mayCreate ? configIfNew : undefined);
    if (!fields || Object.keys(fields).length === 0) return stream;
    // A read-only store may be given the config that the stream has, so that one line of code opens both.
    if (!this.#opened.env.readOnly || stream.config.isChangedBy(fields)) await stream.update(fields);
    return stream;
  }

  async hasStream(name: string): Promise<boolean> {
    this.#checkOpen();
    return this.#streams.has(name);
  }

  async streamNames(): Promise<string[]> {
    this.#checkOpen();
    return this.#streams.names();
  }

  async deleteStream(name: string): Promise<boolean> {
    this.#checkWritable();
    return this.#streams.delete(name);
  }

  async stats(): Promise<StoreStats> {
    this.#checkOpen();
    const { bytes, hits, misses } = this.#opened.env.cache;
    const found: [string, StoreStats["streams"][string]][] = [];
    for (const stream of this.#streams.opened()) {
      // A stream may be deleted meanwhile.
      const stats = await stream.stats().catch((error) => (stream.closeReason ? undefined : Promise.reject(error)));
      if (stats) found.push([stream.name, stats]);
    }
    this.#checkOpen();
    // fromEntries defines properties rather than assigning them, so "__proto__" is only a stream's name.
    return { streams: Object.fromEntries(found), cache: { bytes, hits, misses } };
  }

  async usage(): Promise<StoreUsage> {
    this.#checkOpen();
    const usage = await storeUsage(this.#opened.env.files, this.#dir, await this.#streams.openAll());
    this.#checkOpen();
    return { ...usage, maxDiskBytes: this.#opened.storeMeta.maxDiskBytes };
  }

  /** A client of a shared store backs up through a read-only store, to which it passes its way to the `writer`. */
  async backup(toDir: string, options?: BackupOptions, writer?: SnapshotWriter): Promise<void> {
    const { disk, env, storeMeta } = this.#opened;
    const [snapshots, closing] = [this.snapshots(writer), this.#closing.signal];
    await this.#wholeStoreJobs.run(async () => {
      const streams = await this.#streams.openAll();
      const source = { dir: this.#dir, disk, env, storeId: storeMeta.id, snapshots, streams, closing };
      await backUp(source, toDir, options ?? {});
    });
  }

  snapshots(writer: SnapshotWriter | undefined = this.#opened.lock && this): SnapshotSource {
    this.#checkOpen();
    const { files, pacer } = this.#opened.env;
    return new SnapshotSource(files, this.#dir, pacer, writer ?? {}, this.#closing.signal);
  }

  site(): StoreSite {
    const { disk, env } = this.#opened;
    const closing = this.#closing.signal;
    return { dir: this.#dir, disk, clock: env.clock, closing, key: () => this.key, emit: env.emit };
  }

  /** See `SnapshotWriter`. */
  async flush(): Promise<void> {
    const { files, syncIntervalMs } = this.#opened.env;
    files.checkLock();
    const flush = async (stream: OpenStream): Promise<void> => {
      try {
        if (syncIntervalMs !== undefined) await stream.drain();
        await stream.log.sync();
      } catch (error) {
        // A stream that is closing syncs itself.
        if (!stream.closing.aborted) throw error;
      }
    };
    await Promise.all(this.#streams.opened().map(flush));
  }

  /** See `SnapshotWriter`. */
  stopWriteBehind(isStopped: boolean): void {
    this.#opened.env.backlog.writeBehindStops += isStopped ? 1 : -1;
  }

  /** See `SnapshotWriter`. */
  pauseWrites(limitMs: number): void {
    this.#opened.env.files.pauseWrites(limitMs);
  }

  async rotateKey(secret: Secret): Promise<void> {
    this.#checkWritable();
    await this.saveKey(() => this.#opened.storeMeta.wrap(secret));
  }

  /** Stores the store key as `wrap` wraps it, which for a client of a shared store has happened in its own process. */
  async saveKey(wrap: () => WrappedKey | Promise<WrappedKey>): Promise<void> {
    this.#checkWritable();
    const { env, storeMeta } = this.#opened;
    await this.#wholeStoreJobs.run(() => env.reserve.spend(async () => storeMeta.rewrap(await wrap())));
  }

  async encrypt(secret: Encryption, options?: Job): Promise<void> {
    this.#checkWritable();
    const { env, storeMeta } = this.#opened;
    await this.#wholeStoreJobs.run(async () => {
      // The registry's mutex is held, so that no stream is half created in clear.
      if (!storeMeta.isEncrypted) await this.#streams.mutex.run(() => storeMeta.startEncrypting(secret, true));
      else if (
        !(await storeMeta.opensWith(secret)) ||
        (secret.cipher && secret.cipher !== storeMeta.protection.key?.cipher)
      ) {
        throw new StoreError(
          "INVALID_ARGUMENT",
          "The store is already encrypted, under another secret or cipher. To change the secret, call rotateKey.",
        );
      }
      if (storeMeta.isConverting)
        await finishEncrypting(env.files, this.#dir, storeMeta, this.#streams, this.#closing.signal, options);
    });
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  /** A budget covers every stream, so under one they are all opened at once. */
  async #startBudget(maxDiskBytes: number | undefined): Promise<void> {
    const { env, storeMeta } = this.#opened;
    const isNew = (maxDiskBytes ?? 0) < (storeMeta.maxDiskBytes ?? Number.POSITIVE_INFINITY);
    await this.#space?.start(() => this.#streams.openAll().then(() => this.#streams.markDeadLetterStreams()), isNew);
    // A store must open on a full disk, so that something can be removed.
    await storeMeta.recordBudget(maxDiskBytes).catch((error) => env.emit({ type: "error", error }));
  }

  async #close(): Promise<void> {
    this.#closing.abort(closedError());
    const closing = this.#streams.close();
    await Promise.allSettled([closing, this.#scrubber?.stop(), this.#wholeStoreJobs.drained()]);
    await this.#scheduled.stop();
    await this.#opened.lock?.release().catch((error) => Promise.reject(asStoreError(error, "releasing the lock")));
    await closing;
  }

  #checkOpen(): void {
    if (this.#closing.signal.aborted) throw closedError();
  }

  #checkWritable(): void {
    this.#checkOpen();
    if (this.#opened.env.readOnly) throw readOnlyError();
  }
}
