// The back end of a store that was opened with `shared`. Every such opener is a client, and one is also the holder.

import { join } from "node:path";
import type { StreamConfig } from "../api/config.js";
import type { BackupOptions, Encryption, Secret, StoreEvent, StoreOptions, StoreStats } from "../api/store.js";
import type { Job } from "../api/stream.js";
import type { StoreUsage } from "../api/usage.js";
import { Files } from "../disk/files.js";
import {
  SnapshotSource,
  type SnapshotWriter,
  type StoreBackend,
  type StoreSite,
  type StreamBackend,
} from "../local/backend.js";
import { LocalStore } from "../local/local-store.js";
import type { Dependencies } from "../local/open.js";
import { closedError, codeOf, StoreError } from "../message/errors.js";
import { Pacer } from "../util/pacer.js";
import { Semaphore } from "../util/semaphore.js";
import { Calls } from "./client/calls.js";
import { Client } from "./client/client.js";
import { Connector } from "./client/connector.js";
import { SharedStream } from "./client/shared-stream.js";
import { type PublicStream, SharedEnv } from "./env.js";
import type { Channel } from "./wire/channel.js";
import type { Method, StreamDescription } from "./wire/protocol.js";

/** A close waits this long for the holder to release the opener's leases. A paused holder does so when it goes on. */
const LEAVE_MS = 1000;

/** The calls are described on `FileStore`, which passes them on. */
export class SharedStore implements StoreBackend {
  readonly #env: SharedEnv;
  readonly #options: StoreOptions;
  readonly #dependencies: Dependencies;
  readonly #connector: Connector;
  readonly #calls: Calls;
  readonly #client: Client;
  /** By name. */
  readonly #streams = new Map<string, SharedStream>();
  /** Deleting a stream takes two calls, and no other call that opens or lists streams may come between them. */
  readonly #streamChanges = new Semaphore();
  /** The read-only stores from which backups are being taken. */
  readonly #backups = new Set<Promise<LocalStore>>();
  #closed: Promise<void> | undefined;

  private constructor(
    env: SharedEnv,
    options: StoreOptions,
    dependencies: Dependencies,
    connector: Connector,
    channel: Channel,
  ) {
    this.#env = env;
    this.#options = options;
    this.#dependencies = dependencies;
    this.#connector = connector;
    this.#calls = new Calls(env, connector, channel, {
      event: this.#emit,
      changed: (name) => this.#refresh(name),
      removed: (name, removal) => {
        for (const stream of this.#streams.values()) if (name === stream.name) stream.removals.note(removal);
      },
      deleted: (name, seqs) => {
        for (const stream of this.#streams.values()) if (name === stream.name) stream.noteDeleted(new Set(seqs));
      },
      reconnected: () => {
        for (const stream of this.#streams.values()) stream.resumeLeases();
        this.#calls.tell(["store.leasesResumed", "", ""], () => {});
        this.#refresh(undefined);
      },
    });
    this.#client = new Client(this.#calls, env.clock, connector, dependencies.isGuest ?? false);
  }

  /** Takes a folder and options that have been checked. */
  static async open(
    folder: string,
    options: StoreOptions,
    dependencies: Dependencies,
    publicStream: PublicStream,
  ): Promise<SharedStore> {
    const env = new SharedEnv(folder, dependencies, publicStream, options.now);
    const connector = new Connector(env, options, dependencies);
    try {
      return new SharedStore(env, options, dependencies, connector, await connector.connect());
    } catch (error) {
      await connector.close().catch(() => {});
      throw error;
    }
  }

  async stream(name: string, fields?: StreamConfig, configIfNew = fields): Promise<StreamBackend> {
    this.#checkOpen();
    const ifNew = this.#options.create === false ? undefined : configIfNew;
    const method = Object.keys(fields ?? {}).length > 0 ? "store.configure" : "store.stream";
    return this.#streamChanges.run(async () => {
      const found = await this.#call<StreamDescription>(method, name, fields, ifNew);
      const known = this.#streams.get(name);
      const stream = known?.id === found.id ? known : new SharedStream(this.#client, found);
      this.#streams.set(name, stream);
      stream.setConfig(found);
      return stream;
    });
  }

  async streamNames(): Promise<string[]> {
    this.#checkOpen();
    return this.#streamChanges.run(() => this.#call("store.streamNames"));
  }

  async deleteStream(name: string): Promise<boolean> {
    this.#checkOpen();
    return this.#streamChanges.run(async () => {
      const id = await this.#call<string | undefined>("store.find", name);
      if (id === undefined) return false;
      await this.#streams.get(name)?.finish(false);
      const existed = await this.#call<boolean>("store.deleteStream", name, id);
      this.#streams.delete(name);
      return existed;
    });
  }

  usage(): Promise<StoreUsage> {
    return this.#client.call(["store.usage", "", ""]);
  }

  stats(): Promise<StoreStats> {
    return this.#client.call(["store.stats", "", ""]);
  }

  /** A client copies the files itself, so the copy is made with its paths and its rights, and outlasts the holder. */
  async backup(toDir: string, job?: BackupOptions): Promise<void> {
    this.#checkOpen();
    const { holder, key } = this.#connector;
    if (holder && !this.#dependencies.isGuest) return holder.hosted.store.backup(toDir, job);
    const options = { ...this.#options, readOnly: true, onEvent: undefined };
    const opening = LocalStore.open(this.#env.folder, options, { ...this.#dependencies, storeKey: key });
    this.#backups.add(opening);
    try {
      const store = await opening;
      await store.backup(toDir, job, this.#writer).finally(() => store.close());
    } finally {
      this.#backups.delete(opening);
    }
  }

  snapshots(): SnapshotSource {
    this.#checkOpen();
    const { disk, folder, clock } = this.#env;
    const pacer = new Pacer(() => clock.nextTurn());
    return new SnapshotSource(new Files(disk, true), folder, pacer, this.#writer, this.#client.closing);
  }

  site(): StoreSite {
    const { disk, files, folder, clock } = this.#env;
    const lock: StoreSite["lock"] = async (name) => {
      await files.makeSubfolder(join(folder, name));
      return disk.lock(join(folder, name));
    };
    const closing = this.#client.closing;
    return { dir: folder, disk, clock, closing, key: () => this.#connector.key, emit: this.#emit, lock };
  }

  /** A listener's failure is the application's own, and must not close the connection. */
  readonly #emit = (event: StoreEvent): void => void (async () => this.#options.onEvent?.(event))().catch(() => {});

  /** The holder may change while a source of snapshots is in use, so it is looked up at each call. */
  readonly #writer: SnapshotWriter = {
    flush: async () =>
      this.#connector.syncsAtIntervals
        ? this.#client.call(["store.flush", "", ""])
        : this.#connector.holder?.hosted.store.flush(),
    stopWriteBehind: (isStopped) =>
      this.#connector.syncsAtIntervals ? this.#switch("store.stopWriteBehind", isStopped) : undefined,
    pauseWrites: (limitMs) => this.#switch("store.pauseWrites", limitMs),
  };

  /** A failure is ignored, as a holder switches off by itself what a client that has gone left on. */
  async #switch(method: Method, setting: boolean | number): Promise<void> {
    const answer = this.#client.call([method, "", "", setting]).catch(() => {});
    if (setting) await answer;
  }

  /** The key is wrapped here, so that the new secret does not cross the socket. */
  async rotateKey(secret: Secret): Promise<void> {
    this.#checkOpen();
    const wrapped = await (await this.#connector.admit()).wrap(secret);
    await this.#client.call(["store.saveKey", "", "", wrapped]);
  }

  async encrypt(secret: Encryption, options?: Job): Promise<void> {
    this.#checkOpen();
    if (await this.#connector.holder?.encrypt(secret, options)) return;
    const meta = await this.#connector.admit();
    if (meta.isEncrypted && !meta.isConverting) {
      if (await meta.opensWith(secret)) return;
      const problem = "The store is already encrypted, under another secret";
      throw new StoreError("INVALID_ARGUMENT", `${problem}. To change the secret, call rotateKey.`);
    }
    const problem = "The store is open elsewhere too, and encrypting it would leave that opener without the secret";
    throw new StoreError("LOCKED", `${problem}. Close the others, encrypt it, and open them again with the secret.`);
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    const calls = this.#calls;
    this.#client.startClosing();
    await Promise.allSettled([...this.#backups].map(async (opening) => (await opening).close()));
    await this.#streamChanges.drained();
    const streams = [...this.#streams.values()];
    const finished = await Promise.allSettled(streams.map((stream) => stream.finish(this.#connector.syncsAtIntervals)));
    await calls.idle();
    for (const stream of streams) stream.abandonLeases();
    if (calls.isConnected) await this.#leave(streams.map(({ id }) => id));
    await calls.close();
    await this.#connector.close();
    // A stream that another opener has deleted has nothing to flush.
    for (const each of finished) if (each.status === "rejected" && codeOf(each.reason) !== "CLOSED") throw each.reason;
  }

  async #leave(streamIds: string[]): Promise<void> {
    const { result, cancel } = this.#calls.wait(["store.leave", "", "", streamIds]);
    await result.catch(() => {}).finally(this.#env.transport.after(LEAVE_MS, cancel));
  }

  #refresh(name: string | undefined): void {
    for (const stream of this.#streams.values()) if (name === undefined || name === stream.name) stream.refresh();
  }

  #call<T>(method: Method, ...args: unknown[]): Promise<T> {
    return this.#calls.call([method, "", "", ...args]);
  }

  #checkOpen(): void {
    if (this.#client.isClosing) throw closedError();
  }
}
