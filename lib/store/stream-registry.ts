import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { StreamConfig } from "../api/config.js";
import { TEMP_SUFFIX } from "../disk/files.js";
import type { Environment } from "../log/environment.js";
import { BLOCKS_FOLDER } from "../log/filenames.js";
import { Log } from "../log/log.js";
import { closedError } from "../message/errors.js";
import { checkNameIsDistinct, isName } from "../message/names.js";
import { mergeConfig } from "../policy/config.js";
import { Semaphore } from "../util/semaphore.js";
import { type AppendTo, Clients } from "./clients.js";
import { FileStream } from "./file-stream.js";
import { newStreamId, noSuchStream, StreamMeta } from "./stream-meta.js";
import { type StreamDefaults, StreamRuntime } from "./stream-runtime.js";

/** One open stream. */
export interface OpenStream {
  stream: FileStream;
  runtime: StreamRuntime;
  clients: Clients;
  calls: Set<Promise<unknown>>;
}

/** The streams of a store: their folders, and the life of those that are open. */
export class StreamRegistry {
  /** Whoever holds this sees no stream opened, created or deleted. */
  readonly mutex = new Semaphore();
  readonly #env: Environment;
  readonly #folder: string;
  readonly #defaults: StreamDefaults;
  readonly #open = new Map<string, OpenStream>();
  readonly #deleting = new Map<string, Promise<unknown>>();
  #closed = false;

  constructor(env: Environment, folder: string, defaults: StreamDefaults) {
    this.#env = env;
    this.#folder = folder;
    this.#defaults = defaults;
  }

  async names(): Promise<string[]> {
    const { files } = this.#env;
    const names = (await files.list(this.#folder)).filter(isName);
    const stats = await Promise.all(names.map((name) => files.stat(join(this.#folder, name))));
    return names.filter((_, at) => stats[at]?.isFolder);
  }

  /** With a config, a stream that is missing is created with it. */
  async open(name: string, configIfNew?: StreamConfig): Promise<OpenStream> {
    while (this.#deleting.has(name)) await this.#deleting.get(name);
    const open = this.#env.readOnly ? undefined : this.#open.get(name);
    return open ?? this.mutex.run(() => this.#load(name, configIfNew));
  }

  /** Every stream that there is, except any that is deleted before its turn. */
  async openAll(): Promise<OpenStream[]> {
    const all: OpenStream[] = [];
    for (const name of await this.names()) {
      await this.open(name).then(
        (open) => all.push(open),
        (error) => (error.code === "NOT_FOUND" ? undefined : Promise.reject(error)),
      );
    }
    return all;
  }

  async delete(name: string): Promise<boolean> {
    while (this.#deleting.has(name)) await this.#deleting.get(name);
    const deletion = this.#delete(name).finally(() => this.#deleting.delete(name));
    this.#deleting.set(
      name,
      deletion.catch(() => {}),
    );
    return deletion;
  }

  /** Closes every stream, even if one fails to. */
  async close(): Promise<void> {
    for (const { runtime } of this.#open.values()) runtime.startClosing();
    await Promise.all(this.#deleting.values());
    await this.mutex.drained();
    // Consumers first, in all streams: a last dead letter may go to another, or open it.
    for (const open of this.#open.values()) await finishCalls(open);
    await this.mutex.run(() => {
      this.#closed = true;
    });
    const closings = [...this.#open.values()].map((open) => shut(open, false));
    await Promise.allSettled(closings);
    await Promise.all(closings);
  }

  readonly #appendTo: AppendTo = async (name, message) => {
    // Not `open`, which would wait for a deletion that may be waiting for this.
    if (this.#deleting.has(name)) throw closedError();
    const { clients, runtime } = await this.open(name, {});
    await clients.appendBatch([message]);
    await runtime.changes.exclusive(() => runtime.log.sync());
  };

  async #load(name: string, configIfNew: StreamConfig | undefined): Promise<OpenStream> {
    if (this.#closed) throw closedError();
    const env = this.#env;
    const known = this.#open.get(name);
    if (known && !env.readOnly) return known;
    // By listing, not by asking for the name: a file system may ignore case.
    const names = await env.files.list(this.#folder);
    const folder = join(this.#folder, name);
    if (!names.includes(name)) {
      if (!configIfNew) throw noSuchStream(name);
      checkNameIsDistinct(name, names, "stream");
      await this.#create(name, folder, mergeConfig(undefined, configIfNew, this.#defaults.compression));
    }
    if (!env.readOnly) await env.files.sweep(folder);
    const meta = new StreamMeta(env, name, folder);
    await meta.load();
    if (known?.stream.id === meta.id) return known;
    // Another process has deleted it and made it anew.
    if (known) await shut(known, true);

    const runtime = await StreamRuntime.open({ ...env, name, id: meta.id, folder }, meta, this.#defaults);
    const clients = await Clients.open(runtime, this.#appendTo).catch(async (error) => {
      await runtime.close(true);
      throw error;
    });
    const calls = new Set<Promise<unknown>>();
    const open = { stream: new FileStream(runtime, clients, calls), runtime, clients, calls };
    this.#open.set(name, open);
    return open;
  }

  /** A stream's folder is made under another name and renamed in, so it is there whole or not at all. */
  async #create(name: string, folder: string, config: StreamConfig): Promise<void> {
    const { files } = this.#env;
    const [temp, id] = [this.#tempFolder(), newStreamId()];
    try {
      await this.#env.reserve.restore();
      await files.makeFolder(join(temp, BLOCKS_FOLDER));
      await Log.create({ ...this.#env, name, id, folder: temp });
      await files.syncFolder(join(temp, BLOCKS_FOLDER));
      await new StreamMeta(this.#env, name, temp, id).save(config);
      await files.rename(temp, folder);
    } catch (error) {
      await files.remove(temp).catch(() => {});
      throw error;
    }
  }

  async #delete(name: string): Promise<boolean> {
    const { files, reserve, emit } = this.#env;
    await this.mutex.drained();
    // Outside the mutex, which a last dead letter may need.
    const before = this.#open.get(name);
    if (before) await finishCalls(before);
    return this.mutex.run(async () => {
      const open = this.#open.get(name);
      this.#open.delete(name);
      if (open) await shut(open, false).catch(() => {});
      const exists = (await files.list(this.#folder)).includes(name);
      const trash = this.#tempFolder();
      if (exists) await reserve.spend(() => files.rename(join(this.#folder, name), trash));
      await files.syncFolder(this.#folder);
      // It is deleted. What cannot be removed now goes when the store is next opened.
      await files.remove(trash).catch((error) => emit({ type: "error", stream: name, error }));
      return exists;
    });
  }

  #tempFolder(): string {
    return join(this.#folder, randomBytes(8).toString("hex") + TEMP_SUFFIX);
  }
}

async function finishCalls({ runtime, clients, calls }: OpenStream): Promise<void> {
  runtime.startClosing();
  await Promise.all([clients.close(), Promise.allSettled(calls)]);
}

async function shut(open: OpenStream, discard: boolean): Promise<void> {
  await finishCalls(open);
  await open.runtime.close(discard);
}
